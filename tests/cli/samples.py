"""One small correct stream in each protocol: the text "Hello", then a call to `look` with {"q": 1}."""

import json


def chunk(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return {"id": "r1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}


def _chat():
    call = {"index": 0, "id": "c1", "type": "function", "function": {"name": "look", "arguments": ""}}
    return [
        chunk({"role": "assistant", "content": "Hello"}),
        chunk({"tool_calls": [call]}),
        chunk({"tool_calls": [{"index": 0, "function": {"arguments": '{"q":1}'}}]}),
        chunk({}, "tool_calls"),
        {**chunk({}), "choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 5, "total_tokens": 8}},
        "[DONE]",
    ]


def _responses():
    response = {"id": "r1", "object": "response", "created_at": 1, "model": "m", "output": [], "tools": []}
    response |= {"tool_choice": "auto", "parallel_tool_calls": True}
    usage = {"input_tokens": 3, "output_tokens": 5, "total_tokens": 8}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    part = {"type": "output_text", "text": "Hello", "annotations": []}
    message = {"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": [part]}
    call = {"type": "function_call", "id": "f1", "call_id": "c1", "name": "look", "arguments": '{"q":1}'}
    in_text = {"item_id": "m1", "output_index": 0, "content_index": 0}
    events = [
        ("created", {"response": response}),
        ("output_item.added", {"output_index": 0, "item": {**message, "status": "in_progress", "content": []}}),
        ("content_part.added", {**in_text, "part": {**part, "text": ""}}),
        ("output_text.delta", {**in_text, "delta": "Hello", "logprobs": []}),
        ("output_item.done", {"output_index": 0, "item": message}),
        ("output_item.added", {"output_index": 1, "item": {**call, "arguments": ""}}),
        ("function_call_arguments.delta", {"item_id": "f1", "output_index": 1, "delta": '{"q":1}'}),
        ("output_item.done", {"output_index": 1, "item": call}),
        ("completed", {"response": {**response, "status": "completed", "output": [message, call], "usage": usage}}),
    ]
    return [{"type": f"response.{name}", "sequence_number": at, **rest} for at, (name, rest) in enumerate(events)]


def _anthropic():
    message = {"id": "r1", "type": "message", "role": "assistant", "model": "m", "content": []}
    call = {"type": "tool_use", "id": "c1", "name": "look", "input": {}}
    return [
        {"type": "message_start", "message": {**message, "usage": {"input_tokens": 3, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "content_block_start", "index": 1, "content_block": call},
        {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": '{"q":1}'}},
        {"type": "content_block_stop", "index": 1},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]


def _gemini():
    call = {"functionCall": {"id": "c1", "name": "look", "args": {"q": 1}}}
    usage = {"promptTokenCount": 3, "candidatesTokenCount": 5, "totalTokenCount": 8}
    last = {"content": {"role": "model", "parts": [call]}, "finishReason": "STOP"}
    return [
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "Hello"}]}}], "responseId": "r1"},
        {"candidates": [last], "usageMetadata": usage, "responseId": "r1"},
    ]


_SAMPLES = {"chat": _chat, "responses": _responses, "anthropic": _anthropic, "gemini": _gemini}
PROTOCOLS = list(_SAMPLES)


def payloads(protocol):
    return json.loads(json.dumps(_SAMPLES[protocol]()))


def sse(frames):
    """A string is a frame's data as it is. An object with a type gets its `event:` line."""
    lines = []
    for frame in frames:
        if isinstance(frame, dict) and "type" in frame:
            lines.append(f"event: {frame['type']}\n")
        lines.append(f"data: {frame if isinstance(frame, str) else json.dumps(frame)}\n\n")
    return "".join(lines).encode()


def stream(protocol):
    return sse(payloads(protocol))

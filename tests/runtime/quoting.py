"""Answers that repeat their text wherever their protocol can: snapshots, logprobs, citations, signatures."""

import json

from tests.runtime.support import DONE, call, chunk, sse

SECRET = "hunter2"
PIECES = ["It is ", SECRET, "."]
SAID = "".join(PIECES)
ARGUMENT_PIECES = ['{"key":"', SECRET, '"}']
ARGUMENTS = "".join(ARGUMENT_PIECES)


def token(text):
    return {"token": text, "logprob": -0.5, "bytes": list(text.encode()), "top_logprobs": []}


def chat():
    thought = {"type": "reasoning.text", "index": 0}
    cited = {"type": "url_citation", "url_citation": {"title": SAID, "url": "u", "start_index": 0, "end_index": 3}}
    message = {"role": "assistant", "content": SAID, "reasoning": SAID}
    return [
        *(chunk({"reasoning": piece, "reasoning_details": [{**thought, "text": piece}]}) for piece in PIECES),
        chunk({"reasoning_details": [{**thought, "signature": "c2ln"}]}),
        *(chunk({"content": piece}, logprobs={"content": [token(piece)]}) for piece in PIECES),
        chunk({"annotations": [cited]}),
        *(chunk({"refusal": piece}, logprobs={"refusal": [token(piece)]}) for piece in PIECES),
        call("", "f"),
        *map(call, ARGUMENT_PIECES),
        chunk({}, "tool_calls", message=message),
        DONE,
    ]


def responses(stated=SAID, streamed_arguments=ARGUMENT_PIECES, at_item_end=ARGUMENTS, at_the_end=ARGUMENTS):
    def event(name, index=None, **fields):
        return sse({"type": f"response.{name}", **({} if index is None else {"output_index": index}), **fields})

    cited = {"type": "url_citation", "title": SAID, "url": "u", "start_index": 0, "end_index": 3}
    text = {"type": "output_text", "text": stated, "annotations": [cited], "logprobs": list(map(token, PIECES))}
    thought = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": stated}]}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}
    function = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "f", "arguments": at_item_end}
    output = [{**thought, "encrypted_content": "c2ln"}, message, {**function, "arguments": at_the_end}]
    return [
        event("created", response={"id": "r1", "model": "m"}),
        event("output_item.added", 0, item={**thought, "summary": []}),
        *(event("reasoning_summary_text.delta", 0, summary_index=0, delta=piece) for piece in PIECES),
        event("output_item.done", 0, item=thought),
        event("output_item.added", 1, item={**message, "content": []}),
        *(event("output_text.delta", 1, content_index=0, delta=piece, logprobs=[token(piece)]) for piece in PIECES),
        event("output_text.annotation.added", 1, content_index=0, annotation_index=0, annotation=cited),
        event("output_text.done", 1, content_index=0, text=stated),
        event("output_item.done", 1, item=message),
        event("output_item.added", 2, item={**function, "arguments": ""}),
        *(event("function_call_arguments.delta", 2, delta=piece) for piece in streamed_arguments),
        event("output_item.done", 2, item=function),
        event("completed", response={"id": "r1", "status": "completed", "output": output, "output_text": stated}),
    ]


def anthropic():
    def block(index, opening, *deltas):
        return [
            sse({"type": "content_block_start", "index": index, "content_block": opening}),
            *(sse({"type": "content_block_delta", "index": index, "delta": delta}) for delta in deltas),
            sse({"type": "content_block_stop", "index": index}),
        ]

    return [
        sse({"type": "message_start", "message": {"id": "m1", "model": "m", "content": []}}),
        *block(
            0,
            {"type": "thinking", "thinking": ""},
            *({"type": "thinking_delta", "thinking": piece} for piece in PIECES),
            {"type": "signature_delta", "signature": "c2ln"},
        ),
        *block(
            1,
            {"type": "text", "text": ""},
            {"type": "citations_delta", "citation": {"type": "char_location", "cited_text": SAID}},
            *({"type": "text_delta", "text": piece} for piece in PIECES),
        ),
        *block(
            2,
            {"type": "tool_use", "id": "toolu_1", "name": "f", "input": {}},
            *({"type": "input_json_delta", "partial_json": piece} for piece in ARGUMENT_PIECES),
        ),
        sse({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}}),
        sse({"type": "message_stop"}),
    ]


def gemini():
    def candidate(part, **fields):
        content = {"role": "model", "parts": [part]}
        return sse({"candidates": [{"content": content, **fields}], "responseId": "g1", "modelVersion": "m"})

    function = {"id": "call_1", "name": "f", "args": json.loads(ARGUMENTS)}
    return [
        *(candidate({"text": piece, "thought": True}) for piece in PIECES),
        *(candidate({"text": piece}, logprobsResult={"chosenCandidates": [{"token": piece}]}) for piece in PIECES),
        candidate(
            {"functionCall": function, "thoughtSignature": "c2ln"},
            groundingMetadata={"groundingSupports": [{"segment": {"text": SAID}}]},
            finishReason="STOP",
        ),
    ]


BODIES = {"chat": chat(), "responses": responses(), "anthropic": anthropic(), "gemini": gemini()}

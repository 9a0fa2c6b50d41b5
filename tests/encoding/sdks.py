"""The vendors' own SDKs as clients. They get their bytes from a mock transport, so no socket opens."""

import contextlib
import json
from dataclasses import dataclass
from functools import cache
from typing import Any

import anthropic
import httpx
import httpx2
import openai
from google import genai

API_ERRORS = (openai.APIError, anthropic.APIError, genai.errors.APIError)
_MESSAGES = [{"role": "user", "content": "?"}]


@dataclass
class Seen:
    """What a user of the SDK gets. `raw` is the SDK's own final object, or its chunks for Gemini."""

    text: str
    reasoning: str
    refusal: str
    calls: list
    finish: str
    raw: Any


class _Server:
    body = b""

    def client(self, http):
        respond = lambda request: http.Response(  # noqa: E731
            200,
            headers={"content-type": "application/json" if self.body.startswith(b"{") else "text/event-stream"},
            content=iter([self.body]),
        )
        return http.Client(transport=http.MockTransport(respond), trust_env=False)


_server = _Server()


@cache
def _sdk(vendor):
    if vendor is genai.Client:
        options = {"base_url": "http://127.0.0.1", "httpx_client": _server.client(httpx)}
        return genai.Client(api_key="none", vertexai=False, http_options=options)
    return vendor(api_key="none", base_url="http://127.0.0.1", max_retries=0, http_client=_server.client(httpx2))


def read(protocol, body):
    """Read a stream or a whole body, as its first byte says."""
    _server.body = body
    reader = {"chat": _chat, "responses": _responses, "anthropic": _anthropic, "gemini": _gemini}[protocol]
    return reader(not body.startswith(b"{"))


def _parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def _chat(streamed):
    api = _sdk(openai.OpenAI).chat.completions
    if streamed:
        with api.stream(model="m", messages=_MESSAGES) as stream:
            with contextlib.suppress(openai.LengthFinishReasonError, openai.ContentFilterFinishReasonError):
                stream.until_done()
            final = stream.current_completion_snapshot
    else:
        final = api.create(model="m", messages=_MESSAGES)
    (choice,) = final.choices
    message = choice.message.to_dict()
    calls = [
        (call["id"], call["custom"]["name"], call["custom"]["input"])
        if call["type"] == "custom"
        else (call["id"], call["function"]["name"], _parsed(call["function"]["arguments"]))
        for call in message.get("tool_calls") or ()
    ]
    texts = (message.get(field) or "" for field in ("content", "reasoning_content", "refusal"))
    return Seen(*texts, calls, choice.finish_reason, final)


def _responses(streamed):
    api = _sdk(openai.OpenAI).responses
    if streamed:
        with api.stream(model="m", input="?") as stream:
            final = list(stream)[-1].response
    else:
        final = api.create(model="m", input="?")
    reasoning = refusal = ""
    calls = []
    for item in final.output:
        if item.type == "reasoning":
            reasoning += "".join(part.text for part in [*item.summary, *(item.content or ())])
        elif item.type == "message":
            refusal += "".join(part.refusal for part in item.content if part.type == "refusal")
        elif item.type == "function_call":
            calls.append((item.call_id, item.name, _parsed(item.arguments)))
        elif item.type == "custom_tool_call":
            calls.append((item.call_id, item.name, item.input))
    finish = final.incomplete_details.reason if final.incomplete_details else final.status
    return Seen(final.output_text, reasoning, refusal, calls, finish, final)


def _anthropic(streamed):
    api, request = _sdk(anthropic.Anthropic).beta.messages, {"model": "m", "max_tokens": 1, "messages": _MESSAGES}
    if streamed:
        with api.stream(**request) as stream:
            final = stream.get_final_message()
    else:
        final = api.create(**request)
    texts = ("".join(getattr(b, kind) for b in final.content if b.type == kind) for kind in ("text", "thinking"))
    calls = [(block.id, block.name, block.input) for block in final.content if block.type == "tool_use"]
    return Seen(*texts, "", calls, final.stop_reason, final)


def _gemini(streamed):
    api, request = _sdk(genai.Client).models, {"model": "m", "contents": "?"}
    chunks = list(api.generate_content_stream(**request)) if streamed else [api.generate_content(**request)]
    parts = [part for chunk in chunks for part in chunk.parts or ()]
    texts = ("".join(p.text or "" for p in parts if bool(p.thought) is thought) for thought in (False, True))
    calls = [(call.id, call.name, call.args) for part in parts if (call := part.function_call)]
    finish = chunks[-1].candidates[0].finish_reason.name if chunks[-1].candidates else "SAFETY"
    return Seen(*texts, "", calls, finish, chunks)


FINISH_WORDS = {
    reason: dict(zip(("chat", "responses", "anthropic", "gemini"), words.split(), strict=True))
    for reason, words in {
        "stop": "stop completed end_turn STOP",
        "tool_calls": "tool_calls completed tool_use STOP",
        "length": "length max_output_tokens max_tokens MAX_TOKENS",
        "content_filter": "content_filter content_filter refusal SAFETY",
        "pause": "stop completed pause_turn STOP",
    }.items()
}

"""Chat payloads. A field is typed only as far as decoding depends on it, since servers differ in the rest."""

from typing import Any

import msgspec
from msgspec import Struct

from pipeline.jsontext import Object
from pipeline.protocols import lenient
from pipeline.protocols.policy import event_table
from pipeline.protocols.schema import Schema

# Chat events have no types, so the table classes their fields. Fields that it lacks are padding or metrics.
ITEM_FIELDS = ("audio", "images", "executed_tools")
CHUNK_FIELDS = ("citations", "search_results", "moderation")
TABLE = event_table(
    converted="""content refusal reasoning reasoning_content reasoning_details reasoning_text thinking
        tool_calls function_call extra_content logprobs finish_reason usage x_groq error""",
    status="role obfuscation content_filter_results prompt_filter_results",
    value=" ".join(["annotations", *ITEM_FIELDS, *CHUNK_FIELDS]),
)


class Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None
    input: str | None = None


class CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    type: str | None = None
    function: Function | None = None
    custom: Function | None = None
    extra_content: Object | None = None
    # Some servers leave out the `function` wrapper.
    name: str | None = None
    arguments: Any = None


class Delta(Struct, gc=False):
    content: str | list[Object | str] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    reasoning_text: Any = None
    thinking: Any = None
    reasoning_details: list[Object] | None = None
    tool_calls: list[CallDelta] | None = None
    function_call: Function | None = None
    extra_content: Object | None = None
    annotations: list[Any] | None = None
    audio: Object | None = None
    images: list[Any] | None = None
    executed_tools: list[Any] | None = None


class Choice(Struct, gc=False):
    index: int | None = None
    delta: Delta | None = None
    logprobs: Object | None = None
    finish_reason: str | None = None
    message: Delta | None = None
    error: Any = None
    text: Any = None
    usage: Object | None = None


class Chunk(Struct, gc=False):
    choices: list[Choice]
    id: Any = None
    created: Any = None
    model: Any = None
    service_tier: Any = None
    system_fingerprint: Any = None
    usage: Object | None = None
    x_groq: Object | None = None
    error: Any = None
    citations: Any = None
    search_results: Any = None
    moderation: Any = None


def _claims(value: Object) -> bool:
    return "choices" in value or str(value.get("object")).startswith("chat.completion")


def _convert(value: Object, event_name: str) -> Any:
    if "choices" not in value and not any(value.get(key) for key in ("usage", "x_groq", *CHUNK_FIELDS)):
        return None
    return lenient.convert({**value, "choices": value.get("choices") or []}, Chunk)


SCHEMA = Schema(msgspec.json.Decoder(Chunk).decode, _convert, _claims)

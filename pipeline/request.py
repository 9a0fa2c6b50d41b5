"""One request for every protocol."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr, replace

from pipeline.errors import RequestError
from pipeline.jsontext import Object, dumps
from pipeline.parts import Native, Part, ProviderItem, Reasoning, Text, ToolCall
from pipeline.result import CUT_OFF, Result

Role = Literal["system", "user", "assistant"]
ToolChoice = Literal["auto", "none", "required"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

_ROLES = get_args(Role)
# Each format's marks, by their offset in the file.
_MAGIC = {
    "image/png": {0: b"\x89PNG\r\n\x1a\n"},
    "image/jpeg": {0: b"\xff\xd8\xff"},
    "image/gif": {0: b"GIF8", 5: b"a"},
    "image/webp": {0: b"RIFF", 8: b"WEBP"},
    "image/heic": {4: b"ftypheic"},
    "image/avif": {4: b"ftypavif"},
    "audio/wav": {0: b"RIFF", 8: b"WAVE"},
    "application/pdf": {0: b"%PDF-"},
}


def sniff_media_type(data: bytes) -> str | None:
    """The media type that a file's first bytes show, if they show one."""
    for media_type, marks in _MAGIC.items():
        if all(data.startswith(mark, offset) for offset, mark in marks.items()):
            return media_type
    return None


class Media(Struct, frozen=True, omit_defaults=True, kw_only=True, tag_field="type", tag="media"):
    """An image, a document, audio or video: inline as base64 `data`, or at a `url`."""

    media_type: str
    """`image/*` stands for an image, and `application/*` for a document, whose format is not known."""
    data: str | None = None
    url: str | None = None
    name: str | None = None
    detail: str | None = None
    """How closely to look at an image, in OpenAI's terms."""
    native: Native | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.url if self.data is None else self.data, str) or None not in (self.data, self.url):
            raise RequestError("give either a URL or base64 text; for bytes use Media.from_bytes", "data")

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str | None = None, *, name: str | None = None) -> Self:
        """The media type may be left out for PDF, WAV and the usual image formats."""
        media_type = media_type or sniff_media_type(data)
        if media_type is None:
            raise RequestError("the bytes do not show their format, so it must be given", "media_type")
        return cls(media_type=media_type, data=base64.b64encode(data).decode(), name=name)

    @classmethod
    def from_url(cls, url: str, media_type: str | None = None) -> Self:
        """With no media type, it is a PDF if the path ends in `.pdf`, else an image."""
        is_pdf = url.partition("?")[0].partition("#")[0].lower().endswith(".pdf")
        return cls(media_type=media_type or ("application/pdf" if is_pdf else "image/*"), url=url)


class CachePoint(Struct, frozen=True, omit_defaults=True, tag_field="type", tag="cache_point"):
    """Asks the provider to cache the prompt up to here, for about `ttl` seconds."""

    ttl: int | None = None


class ToolResult(Struct, frozen=True, omit_defaults=True, tag_field="type", tag="tool_result"):
    """What a call gave. It goes in a user message. Plain strings in `parts` become `Text`."""

    call_id: str
    parts: list[Text | Media | ProviderItem]
    is_error: bool = False
    native: Native | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "parts", _as_parts(self.parts, Text | Media | ProviderItem))


MessagePart = Part | Media | ToolResult | CachePoint


class Message(Struct, frozen=True, omit_defaults=True):
    """One turn. `parts` may be given as one string or part, and plain strings in it become `Text`."""

    role: Role
    parts: list[MessagePart]
    native: Native | None = None

    def __post_init__(self) -> None:
        if self.role not in _ROLES:
            raise RequestError('must be "system", "user" or "assistant"', "role")
        force_setattr(self, "parts", _as_parts(self.parts, MessagePart))


class Tool(Struct, frozen=True, omit_defaults=True):
    """A function that the model may call. `parameters` is a JSON schema."""

    name: str
    description: str | None = None
    parameters: Object | None = None
    strict: bool | None = None
    custom: bool = False
    """It takes free text, not JSON."""
    grammar: Object | None = None
    """The `syntax` and `definition` that a custom tool's text must follow."""
    hosted: bool = False
    """The provider defines it. `native.fields` is then its whole definition, and no other protocol takes it."""
    cache: CachePoint | None = None
    native: Native | None = None


class OutputFormat(Struct, frozen=True, omit_defaults=True):
    """Asks for JSON: any object, or one that follows `schema`."""

    schema: Object | None = None
    name: str | None = None
    description: str | None = None
    strict: bool | None = None


class Request(Struct, frozen=True, omit_defaults=True, tag_field="type", tag="request"):
    """What to ask a model. A setting that is None is left to the provider."""

    messages: list[Message]
    model: str | None = None
    tools: list[Tool] = []
    tool_choice: ToolChoice | None = None
    allowed_tools: list[str] | None = None
    """The names that the model may pick from. One name with `tool_choice="required"` forces that tool."""
    parallel_tool_calls: bool | None = None
    output_format: OutputFormat | None = None
    max_output_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    stop: list[str] | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    top_logprobs: int | None = None
    """Asks for log probabilities, with this many alternatives for each token."""
    reasoning_effort: Effort | None = None
    reasoning_budget: int | None = None
    """In tokens. 0 turns reasoning off, and -1 lets the model decide."""
    reasoning_summary: bool | None = None
    """Whether to show the reasoning, where the provider hides it by default."""
    cache: CachePoint | None = None
    """Asks to cache the whole prompt."""
    cache_key: str | None = None
    user: str | None = None
    stream: bool = False
    """Whether the parsed body asked for a stream."""
    native: Native | None = None
    """The body that this was parsed from. Toward its protocol, only what differs from it is written anew."""

    def __post_init__(self) -> None:
        force_setattr(self, "messages", _list_of(self.messages, Message, "messages"))
        force_setattr(self, "tools", _list_of(self.tools, Tool, "tools"))
        for field in ("stop", "allowed_tools"):
            if (value := getattr(self, field)) is not None:
                force_setattr(self, field, _list_of(value, str, field))
        for field, choices in (("tool_choice", ToolChoice), ("reasoning_effort", Effort)):
            if (value := getattr(self, field)) is not None and value not in get_args(choices):
                raise RequestError(f"must be one of {', '.join(get_args(choices))}", field)

    @classmethod
    def from_prompt(cls, *prompt: str | MessagePart, system: str | None = None, **fields: Any) -> Self:
        """A request of one user message, made of texts and media."""
        opening = [Message("system", [Text(text=system)])] if system else []
        return cls([*opening, Message("user", _as_parts(prompt, MessagePart))], **fields)

    def with_message(self, *content: str | MessagePart, role: Role = "user") -> Self:
        """A copy with one more message."""
        return replace(self, messages=[*self.messages, Message(role, _as_parts(content, MessagePart))])

    def with_result(self, result: Result, outputs: Mapping[str, Any] | None = None) -> Self:
        """A copy with the answer, signatures included, and then its calls' outputs.

        `outputs` maps each call's id to a string, a JSON value, `Media` or a `ToolResult`. A call that is not
        `runnable` needs none, and is then left out.
        """
        outputs = outputs or {}
        calls = {call.id: call for call in result.tool_calls}
        if unknown := [key for key in outputs if key not in calls]:
            raise RequestError(f"the result has no call with the id {unknown[0]!r}", "outputs")
        if missing := [call for call in calls.values() if call.runnable and call.id not in outputs]:
            raise RequestError(f"the call {missing[0].id!r} to {missing[0].name!r} has no output", "outputs")
        answer: list[MessagePart] = [p for p in result.parts if not isinstance(p, ToolCall) or p.id in outputs]
        if result.finish_reason in (None, *CUT_OFF):
            # Providers refuse reasoning that leads to nothing.
            while answer and isinstance(answer[-1], Reasoning):
                answer.pop()
        results: list[MessagePart] = [_as_result(key, outputs[key]) for key in calls if key in outputs]
        turns = [Message("assistant", answer), Message("user", results)]
        return replace(self, messages=[*self.messages, *(turn for turn in turns if turn.parts)])

    def without_tools(self) -> Self:
        """A copy that offers no tools, hosted ones included. Calls in the history stay."""
        return replace(self, tools=[], tool_choice=None, allowed_tools=None, parallel_tool_calls=None)


def _list_of(value: Any, kind: Any, field: str) -> list[Any]:
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes | dict) else [value]
    for item in items:
        if not isinstance(item, kind):
            names = ", ".join(each.__name__ for each in get_args(kind) or [kind])
            raise RequestError(f"takes {names}, not {type(item).__name__}", field)
    return items


def _as_parts(value: Any, kind: Any) -> list[Any]:
    if type(value) is list and all(isinstance(part, kind) for part in value):
        return value
    return [Text(text=part) if isinstance(part, str) else part for part in _list_of(value, str | kind, "parts")]


def _as_result(call_id: str, output: Any) -> ToolResult:
    if isinstance(output, ToolResult):
        return replace(output, call_id=call_id)
    items = output if isinstance(output, list | tuple) else [output]
    if isinstance(output, str) or any(isinstance(item, Text | Media) for item in items):
        return ToolResult(call_id, _as_parts(output, Text | Media))
    try:
        return ToolResult(call_id, [Text(text=dumps(output).decode())])
    except (TypeError, RecursionError, msgspec.EncodeError) as error:
        raise RequestError(f"the output of {call_id!r} is not a JSON value: {error}", "outputs") from None

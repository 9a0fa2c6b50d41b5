"""What every protocol's event policy has in common."""

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, ClassVar

from msgspec import Struct

from pipeline.config import Config
from pipeline.errors import ErrorKind, StreamError
from pipeline.events import Started, UsageUpdated
from pipeline.jsontext import Object, dumps
from pipeline.parts import Native, PartKind, Signature
from pipeline.protocols.fragments import Aside, Close, Fragment, Gap, Open, Piece
from pipeline.result import CUT_OFF, FinishReason, Notice, Usage


class EventClass(Enum):
    CONVERTED = "converted"
    STATUS = "status marker"
    VALUE = "value-bearing"


def event_table(*, converted: str = "", status: str = "", value: str = "") -> dict[str, EventClass]:
    """A policy table from three lists of names, each separated by white space."""
    classes = zip((converted, status, value), EventClass, strict=True)
    return {name: event_class for names, event_class in classes for name in names.split()}


class Untyped(Struct, gc=False):
    """A payload with no struct of its own: a status marker, a value-bearing event, or an unknown one."""

    type: str
    data: Object


class Terminal(Exception):
    """Raised by a policy at the protocol's terminal marker."""


class Policy:
    """Turns one stream's payloads into fragments. A failure is raised as a StreamError."""

    name: ClassVar[str]
    table: ClassVar[Mapping[str, EventClass]] = {}
    handlers: ClassVar[Mapping[type, Callable[[Any, Any], None]]] = {}
    finish_reasons: ClassVar[Mapping[str, FinishReason]] = {}

    def __init__(self, config: Config) -> None:
        self.config = config
        self.out: list[Fragment] = []
        self.frame = 0
        self.started = False
        self.id: str | None = None
        self.model: str | None = None
        self.reason: FinishReason | None = None
        self.provider_reason: str | None = None
        self.usage: Usage | None = None
        self.fields: Object = {}
        self.quotes: Object = {}
        self.calls_rejected = False
        self._keys = 0

    def value_event(self, event: Untyped) -> None:
        self.out.append(Aside(self.name, event.data))

    def done_marker(self) -> None:
        """`[DONE]` came. Relays add it to every protocol, so by default it proves nothing."""

    def whole_body(self) -> None:
        """The last payload was a JSON body of its own, not an event."""

    def closed_unfinished(self) -> None:
        """The body ended cleanly, with no finish reason and no terminal marker."""
        raise StreamError(ErrorKind.TRUNCATED, "the stream ended with no finish reason and no terminal marker")

    def flush(self) -> None:
        """Give up whatever is held back: the stream is ending, well or badly."""

    def start(self, response_id: Any = None, model: Any = None, usage: Usage | None = None) -> None:
        self.identify(response_id, model)
        if not self.started:
            self.started = True
            self.out.append(Started(self.id, self.model, usage, Native(self.name, dict(self.fields))))

    def identify(self, response_id: Any, model: Any) -> None:
        if response_id and isinstance(response_id, str | int):
            self.id = str(response_id)
        if model and isinstance(model, str):
            self.model = model

    def open(
        self,
        kind: PartKind,
        native: Native | None = None,
        call_id: str | None = None,
        name: str | None = None,
        custom: bool = False,
        signature: Signature | None = None,
    ) -> int:
        self.start()
        self._keys += 1
        self.out.append(
            Open(self._keys, kind, self.frame, native or Native(self.name), call_id, name, custom, signature)
        )
        return self._keys

    def name_call(self, key: int, call_id: str | None, name: str | None) -> None:
        """Supply what an open call lacked when it was opened."""
        self.out.append(Open(key, "tool_call", self.frame, Native(self.name), call_id, name))

    def sign(self, key: int, signature: Signature) -> None:
        self.out.append(Open(key, "tool_call", self.frame, Native(self.name), signature=signature))

    def write(self, key: int, text: str | None) -> None:
        if text:
            self.out.append(Piece(key, text))

    def close(self, key: int, signature: Signature | None = None, native: Native | None = None) -> None:
        self.out.append(Close(key, self.frame, signature, native))

    def count(self, usage: Usage) -> None:
        if usage != self.usage:
            self.usage = usage
            self.out.append(UsageUpdated(usage))

    def finish(self, provider_reason: str) -> None:
        reason = self.finish_reasons.get(provider_reason.lower())
        if reason is None:
            self.notice("unknown_finish_reason", f"the finish reason {provider_reason[:80]!r} was taken as stop")
        if self.reason not in CUT_OFF:
            self.reason, self.provider_reason = reason or FinishReason.STOP, provider_reason

    def notice(self, code: str, message: str) -> None:
        self.out.append(Notice(code, message, self.frame))

    def unknown(self, event_type: str) -> None:
        message = f"unknown event type {event_type[:80]!r}"
        if self.config.decoding.unknown_event == "fail":
            raise StreamError(ErrorKind.MALFORMED, f"frame {self.frame}: {message}")
        self.notice("unknown_event", f"skipped an {message}")

    def malformed(self, problem: str) -> None:
        if self.config.decoding.malformed_frame == "fail":
            raise StreamError(ErrorKind.MALFORMED, f"frame {self.frame} {problem}")
        self.notice("malformed_frame", f"skipped a frame that {problem}")
        self.out.append(Gap())

    def check_index(self, index: int | None) -> None:
        limit = self.config.limits.parts
        if index is not None and index >= limit:
            raise StreamError(ErrorKind.LIMIT, f"frame {self.frame} has an index past limits.parts ({limit})")


def as_text(arguments: Any) -> str:
    """A call's arguments as text, whether they came as text or as a JSON value."""
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return dumps(arguments).decode()


def count_in(report: Any, *paths: str) -> int | None:
    """The count at the first of these dotted paths that has one. A zero yields to a later count."""
    found = None
    for path in paths:
        value = report
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str) and value.isdecimal() and len(value) < 16:
            value = int(value)
        if type(value) in (int, float) and 0 <= value < 2**53:
            if value:
                return int(value)
            found = 0
    return found

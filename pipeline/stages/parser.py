"""Stage 3: frames to typed payloads, one for each frame, by the protocol's schema."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from pipeline.errors import ErrorKind, StreamError
from pipeline.jsontext import nested_deeper
from pipeline.protocols.failures import provider_error
from pipeline.protocols.protocol import Protocol
from pipeline.stages.messages import BARE, WHOLE, End

_NOT_JSON = object()
_SPECIAL_NAMES = frozenset([WHOLE, BARE, b"error"])
_HEARTBEATS = frozenset(["ping", "keepalive", "keep-alive", "heartbeat"])


class Unreadable(Struct):
    problem: str
    invalid_json: bool = False


class Unknown(Struct):
    """A frame that names a type, in a protocol that has none."""

    type: str


class DoneMarker(Struct):
    """`data: [DONE]`"""


class Bundle(Struct):
    """A frame that needs more said of it than its payload."""

    payloads: list[Any]
    protocol: Protocol | None = None
    """Set on the frame that told the protocol."""
    whole: bool = False
    repair: tuple[str, str] | None = None


class Parser:
    __slots__ = ("_decode", "_depth", "_known", "_protocol", "_recognised")

    def __init__(self, protocol: Protocol | None, known: Sequence[Protocol], json_depth: int) -> None:
        self._protocol = protocol
        self._known = known
        self._depth = json_depth
        self._recognised = False
        self._decode = protocol.schema.decode if protocol else _undecided

    def feed(self, frames: list[Any]) -> list[Any]:
        end = frames.pop() if type(frames[-1]) is End else None
        payloads: list[Any] = []
        depth = self._depth
        try:
            for name, data in frames:
                # Nesting takes two bytes a level, so a short frame needs no look.
                if len(data) > 2 * depth and nested_deeper(data, depth):
                    raise StreamError(ErrorKind.LIMIT, f"a frame is nested deeper than limits.json_depth ({depth})")
                if name and name in _SPECIAL_NAMES:
                    payloads.append(self._special(name, data))
                    continue
                try:
                    payloads.append(self._decode(data))
                    self._recognised = True
                except (ValueError, RecursionError):
                    payloads.append(self._recover(name.decode(errors="replace"), data))
        except StreamError as error:
            return [*payloads, End(error)]
        if end:
            if end.unterminated and type(payloads[-1]) is Unreadable and payloads[-1].invalid_json:
                payloads.pop()
                if not end.foreign:
                    end.error = end.error or StreamError(
                        ErrorKind.TRUNCATED, "the stream ended in the middle of a frame"
                    )
            payloads.append(end)
        return payloads

    def _special(self, name: bytes, data: bytes) -> Any:
        if name == b"error":
            value = _lenient_loads(data)
            raise provider_error(data.decode(errors="replace") if value is _NOT_JSON else value)
        payload = self._recover("", data)
        if type(payload) is Unreadable:
            return payload
        bundle = payload if type(payload) is Bundle else Bundle([payload])
        if name is WHOLE:
            bundle.whole = True
        else:
            bundle.repair = ("missing_data_prefix", "read JSON that had no `data:` before it")
        return bundle

    def _recover(self, name: str, data: bytes) -> Any:
        """The slow way, for a frame that the schema's decoder did not take."""
        if data.strip() == b"[DONE]":
            return DoneMarker() if self._protocol else self._choose(self._known[0], DoneMarker())
        value = _lenient_loads(data)
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if isinstance(value, dict):
            return self._typed(name, value, data)
        if name in _HEARTBEATS or data.isspace():
            return Bundle([])
        if value is not _NOT_JSON:
            return Unreadable("is not a JSON object")
        lines = data.split(b"\n")
        if len(lines) > 1 and isinstance(_lenient_loads(lines[0]), dict):
            repair = ("missing_blank_line", "split events that had no blank line between them")
            return Bundle([self._recover_line(line) for line in lines], repair=repair)
        return Unreadable("is not valid JSON", invalid_json=True)

    def _recover_line(self, line: bytes) -> Any:
        try:
            return self._recover("", line)
        except StreamError as error:
            # The lines before it still count.
            return End(error)

    def _typed(self, name: str, value: dict[str, Any], data: bytes) -> Any:
        if not self._recognised and (claimant := self._claimant(name, value)):
            self._recognised = True
            if self._protocol is None:
                self._protocol = claimant
                return self._choose(claimant, self._typed(name, value, data))
            if not self._protocol.schema.claims({"type": name, **value}):
                start = data[:120].decode(errors="replace")
                problem = f"the body looks like {claimant.name}, not {self._protocol.name}; it starts with {start!r}"
                raise StreamError(ErrorKind.MALFORMED, problem)
        try:
            payload = self._protocol.schema.convert(value, name) if self._protocol else None
        except (msgspec.ValidationError, UnicodeError) as error:
            payload = Unreadable(f"does not fit the protocol: {error}")
        if payload is not None and type(payload) is not Unreadable:
            return payload
        event_type = value.get("type") or name
        if value.get("error") or "error" in (event_type, value.get("object")):
            raise provider_error(value)
        if payload is None and event_type and isinstance(event_type, str):
            return Bundle([]) if event_type in _HEARTBEATS else Unknown(event_type)
        return payload or Unreadable("lacks the protocol's required fields")

    def _claimant(self, name: str, value: dict[str, Any]) -> Protocol | None:
        return next((each for each in self._known if each.schema.claims({"type": name, **value})), None)

    def _choose(self, protocol: Protocol, payload: Any) -> Bundle:
        self._protocol, self._decode = protocol, protocol.schema.decode
        return Bundle([payload], protocol)


def _undecided(data: bytes) -> Any:
    raise ValueError


def _lenient_loads(data: bytes) -> Any:
    """Unlike msgspec, the standard parser takes half a surrogate pair, and the `-Infinity` of some logprobs."""
    try:
        return json.loads(data.decode(errors="replace"), parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return _NOT_JSON

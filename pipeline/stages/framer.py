"""Stage 2: bytes to frames. A body is an event stream, a JSON object or a JSON array, by its first byte."""

import codecs
import re
from itertools import repeat
from typing import Any

from pipeline.config import DEFAULT_CONFIG
from pipeline.errors import ErrorKind, StreamError
from pipeline.jsontext import UNTIL_BRACKET
from pipeline.stages.failures import cut_in_frame, too_deep
from pipeline.stages.messages import BARE, WHOLE, End, Frame

_HEAD_BYTES = 160
# The grammar says to ignore unknown fields, but this much of them is a download or a web page without end.
_FOREIGN_BYTES = 4 * 1024 * 1024
_BURST_BYTES = 1024
_CR, _LF = b"\r\n"
_STRING_BODY = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_BETWEEN_VALUES = re.compile(rb"[\s,]*+")


def _too_large(limit: int) -> StreamError:
    return StreamError(ErrorKind.LIMIT, f"a frame is larger than limits.frame_bytes ({limit})")


class _NotEvents(Exception):
    pass


class Framer:
    __slots__ = ("_between_events", "_depth", "_format", "_head", "_limit", "_undecided")

    def __init__(self, frame_bytes: int, json_depth: int = DEFAULT_CONFIG.limits.json_depth) -> None:
        self._limit, self._depth = frame_bytes, json_depth
        self._format: _EventStream | _JsonBody | None = None
        self._head = b""
        self._undecided = b""
        self._between_events: _EventStream | None = None
        """The event stream, while it is in no event."""

    @property
    def held(self) -> int:
        return self._format.held if self._format else 0

    def feed(self, data: bytes | list[End]) -> list[Any]:
        # Live traffic is mostly one event a read, named like the last. This takes it at half the cost.
        if (last := self._between_events) and type(data) is bytes and _CR not in data:
            after_lead = data.removeprefix(last.lead)
            line, _, rest = after_lead.partition(b"\n")
            if rest == b"\n" and line and len(after_lead) < len(data) <= self._limit:
                return [(last.lead_name, line)]
        frames: list[Any] = []
        try:
            if isinstance(data, list):
                self._end(data[0], frames)
            elif len(self._head) == _HEAD_BYTES and self._format:
                self._format.split(data, frames)
                self._between_events = self._format.between_events
            else:
                self._begin(data, frames)
        except StreamError as error:
            frames.append(End(error, self._head))
        except _NotEvents:
            problem = f"the body is not an event stream; it starts with {self._head.decode(errors='replace')!r}"
            frames.append(End(StreamError(ErrorKind.MALFORMED, problem)))
        return frames

    def _begin(self, data: bytes, frames: list[Frame]) -> None:
        if self._format is None:
            data = self._undecided + data
            if len(data) < len(codecs.BOM_UTF8) and codecs.BOM_UTF8.startswith(data):
                self._undecided = data
                return
            data = data.removeprefix(codecs.BOM_UTF8).lstrip()
            # A space stands for what was skipped, so that a later BOM is not taken for the first.
            self._undecided = b" "
            if not data:
                return
            self._format = _JsonBody(self._limit, self._depth) if data[0] in b"{[" else _EventStream(self._limit)
        self._head += data[: _HEAD_BYTES - len(self._head)]
        self._format.split(data, frames)

    def _end(self, end: End, frames: list[Any]) -> None:
        end.head = self._head
        if self._format:
            self._format.end(end, frames)
        frames.append(end)


class _EventStream:
    """The WHATWG event-stream grammar. `bytes.splitlines` breaks at LF, CRLF and CR, and nowhere else."""

    __slots__ = ("_after_cr", "_data", "_foreign", "_limit", "_line", "_name", "lead", "lead_name")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = bytearray()
        self._after_cr = False
        self._name = b""
        self._data: bytes | bytearray | None = None
        self.lead_name, self.lead = b"", b"data: "
        """The last event's name, and what stands before the data of one more like it."""
        self._foreign = 0
        """Bytes of lines that are no SSE field."""

    @property
    def held(self) -> int:
        return len(self._line) + len(self._data or b"")

    @property
    def between_events(self) -> "_EventStream | None":
        return self if self._data is None and not (self._line or self._name or self._after_cr) else None

    def split(self, read: bytes, frames: list[Frame]) -> None:
        # A burst of one-line events, all named like the last, is cut in one call at half the cost of going by line.
        between = b"\n\n" + self.lead
        if _BURST_BYTES < len(read) <= self._limit and read.find(between, 0, _BURST_BYTES) >= 0 and _CR not in read:
            first, *whole, last = read.split(between)
            if all(whole) and _LF not in b"".join(whole):
                self._split_lines(first + b"\n\n", frames)
                frames += zip(repeat(self.lead_name), whole)
                read = self.lead + last
        self._split_lines(read, frames)
        if frames and (name := frames[-1][0]) != self.lead_name and _LF not in name and len(name) < _BURST_BYTES:
            self.lead_name, self.lead = name, b"event: %b\ndata: " % name if name else b"data: "

    def _split_lines(self, read: bytes, frames: list[Frame]) -> None:
        lines = read.splitlines()
        if self._line or self._after_cr or read[-1:] != b"\n":
            self._join_edges(read, lines)
        data, limit = self._data, self._limit
        for line in lines:
            if not line:
                if data:
                    frames.append((self._name, data if type(data) is bytes else bytes(data)))
                data = None
                self._name = b""
            elif len(line) > limit:
                raise _too_large(limit)
            elif data is None and line[:6] == b"data: ":
                data = line[6:]
            elif data is None and line[:7] == b"event: ":
                self._name = line[7:]
            else:
                data = self._field(line, data, frames)
        self._data = data
        if len(self._line) > limit:
            raise _too_large(limit)

    def _join_edges(self, read: bytes, lines: list[bytes]) -> None:
        """Finish the line that the last read left open, and keep the one that this read leaves open."""
        if not read:
            return
        tail = b"" if read[-1] in b"\r\n" else lines.pop()
        if self._after_cr and read[:1] == b"\n":
            del lines[0]
        elif self._line and lines:
            self._line += lines[0]
            lines[0] = bytes(self._line)
            self._line.clear()
        self._line += tail
        self._after_cr = read[-1:] == b"\r"

    def _field(self, line: bytes, data: bytes | bytearray | None, frames: list[Frame]) -> bytes | bytearray | None:
        field, _, value = line.partition(b":")
        if self._name is BARE:
            if field not in (b"data", b"event"):
                return self._extend(data, line)
            frames.append((BARE, bytes(data or b"")))
            self._name, data = b"", None
        if field == b"data":
            return self._extend(data, value.removeprefix(b" "))
        if data and data.endswith(b"}") and (field == b"error" or line.startswith(b"{")):
            # A failure can be written straight after an event, before its blank line.
            frames.append((self._name, bytes(data)))
            data = None
        if field == b"event":
            self._name = value.removeprefix(b" ")
        elif field == b"error" and data is None:
            # Older llama.cpp servers report a failure in a field of this name.
            self._name = b"error"
            return value.strip()
        elif data is None and line.startswith((b"{", b"[{")):
            self._name = BARE
            return line
        elif field not in (b"", b"id", b"retry") and not line.isspace():
            self._foreign += len(line)
            if self._foreign > _FOREIGN_BYTES:
                raise _NotEvents
        return data

    def _extend(self, data: bytes | bytearray | None, line: bytes) -> bytes | bytearray:
        if data is None:
            return line
        grown = data if isinstance(data, bytearray) else bytearray(data)
        grown += b"\n" + line
        if len(grown) > self._limit:
            raise _too_large(self._limit)
        return grown

    def end(self, end: End, frames: list[Frame]) -> None:
        data = self._data
        line = bytes(self._line)
        if line and not any(field.startswith(line) for field in (b"data", b"event", b"id", b"retry")):
            data = self._field(line, data, frames)
        if data:
            frames.append((self._name, bytes(data)))
            end.unterminated = True
        elif line and not self._foreign and line[:1] != b":" and line.strip() and end.error is None:
            end.error = cut_in_frame()
        end.foreign = self._foreign > 0


class _JsonBody:
    """Cuts out each top-level object, or each object of a top-level array, looking at every byte once."""

    __slots__ = ("_at", "_buffer", "_depth", "_in_array", "_in_string", "_limit", "_max_depth", "_name", "_stray")
    between_events = None

    def __init__(self, limit: int, max_depth: int) -> None:
        self._limit, self._max_depth = limit, max_depth
        self._buffer = bytearray()
        self._at = 0
        self._depth = 0
        self._in_string = False
        self._in_array = False
        self._name = WHOLE
        self._stray: _EventStream | None = None

    @property
    def held(self) -> int:
        return self._stray.held if self._stray else len(self._buffer)

    def split(self, read: bytes, frames: list[Frame]) -> None:
        if self._stray:
            self._stray.split(read, frames)
            return
        buffer = self._buffer
        buffer += read
        while (self._depth or self._seek_value(frames)) and self._scan_value():
            if self._at > self._limit:
                raise _too_large(self._limit)
            frames.append((self._name, bytes(buffer[: self._at])))
            del buffer[: self._at]
            self._at, self._name = 0, b""
        if len(buffer) > self._limit:
            raise _too_large(self._limit)

    def _seek_value(self, frames: list[Frame]) -> bool:
        buffer = self._buffer
        while True:
            del buffer[: _match_end(_BETWEEN_VALUES, buffer, 0)]
            if not buffer or buffer[0] == ord("{"):
                return bool(buffer)
            if buffer[0] != ord("]" if self._in_array else "["):
                # Not JSON after all. It may be events, as when an error precedes `data: [DONE]`.
                self._stray = _EventStream(self._limit)
                self._stray.split(bytes(buffer), frames)
                buffer.clear()
                return False
            self._in_array, self._name = not self._in_array, b""
            del buffer[0]

    def _scan_value(self) -> bool:
        buffer, at = self._buffer, self._at
        while True:
            at = _match_end(_STRING_BODY if self._in_string else UNTIL_BRACKET, buffer, at)
            if at == len(buffer) or buffer[at] == ord("\\"):
                self._at = at
                return False
            byte = buffer[at]
            at += 1
            if byte == ord('"'):
                self._in_string = not self._in_string
                continue
            self._depth += 1 if byte in b"{[" else -1
            if self._depth > self._max_depth:
                raise too_deep(self._max_depth)
            if not self._depth:
                self._at = at
                return True

    def end(self, end: End, frames: list[Frame]) -> None:
        if self._stray:
            self._stray.end(end, frames)
        if (self._depth or self._in_array) and not end.foreign and end.error is None:
            end.error = StreamError(ErrorKind.TRUNCATED, "the body ended in the middle of its JSON")


def _match_end(pattern: re.Pattern[bytes], buffer: bytearray, at: int) -> int:
    found = pattern.match(buffer, at)
    return found.end() if found else at

"""Stage 6: folds the events into the result as they pass, then gives exactly one ending."""

from typing import Any

from msgspec.structs import replace

from pipeline.events import (
    KIND_OF_DELTA,
    Completed,
    PartEnded,
    PartStarted,
    Started,
    TextDelta,
    UsageUpdated,
    unfinished_part,
)
from pipeline.jsontext import Object
from pipeline.parts import Part, ProviderItem, ToolCall, streamed_text
from pipeline.result import FinishReason, Notice, Result, Usage
from pipeline.stages.messages import DeltaRun, End

_MESSAGES_PER_CODE = 8
_MAX_NOTICES = 256
_NO_USAGE = Usage()


def add_notice(notices: list[Notice], notice: Notice) -> bool:
    """Add a notice, or count it on an earlier one of its kind. Returns whether it was added."""
    alike = [at for at, other in enumerate(notices) if other.code == notice.code]
    same = [at for at in alike if notices[at].message == notice.message]
    if not same and len(alike) < _MESSAGES_PER_CODE and len(notices) < _MAX_NOTICES:
        notices.append(notice)
        return True
    at = (same or alike or [-1])[-1]
    notices[at] = replace(notices[at], count=notices[at].count + notice.count)
    return False


class Finalizer:
    """Takes well-formed events, whose indexes count up from 0."""

    __slots__ = ("_logprobs", "_notices", "_parts", "_start", "_texts", "_usage", "result")

    def __init__(self) -> None:
        self._start: Started | None = None
        self._parts: list[PartStarted | Part] = []
        self._texts: dict[int, bytearray] = {}
        self._logprobs: dict[int, list[Object]] = {}
        self._notices: list[Notice] = []
        self._usage = _NO_USAGE
        self.result: Result | None = None
        """Set at the ending. After a failure it is the partial result."""

    @property
    def started(self) -> bool:
        return self._start is not None

    @property
    def usage(self) -> Usage:
        return self._usage

    def feed(self, events: list[Any]) -> list[Any]:
        if type(events) is DeltaRun:
            self._texts[events[0].index] += events.data
            return events
        out: list[Any] = []
        for event in events:
            kind = type(event)
            if kind is TextDelta:
                if event.logprobs:
                    self._logprobs.setdefault(event.index, []).extend(event.logprobs)
            elif kind not in KIND_OF_DELTA:
                self._fold(event, out)
                continue
            self._texts[event.index] += event.text.encode()
            out.append(event)
        return out

    def _fold(self, event: Any, out: list[Any]) -> None:
        match event:
            case Notice():
                # Before the start a notice waits, since the start comes first.
                if not add_notice(self._notices, event) or self._start is None:
                    return
            case Started():
                self._start = event
                self._usage = event.usage or self._usage
                out += (event, *self._notices)
                return
            case PartStarted():
                self._parts.append(event)
                self._texts[event.index] = bytearray()
            case PartEnded():
                self._parts[event.index] = event.part
                del self._texts[event.index]
                self._logprobs.pop(event.index, None)
            case UsageUpdated():
                self._usage = event.usage
                if self._start is None:
                    return
            case End():
                self._end(event, out)
        out.append(event)

    def partial(self) -> Result:
        if self.result is not None:
            return self.result
        parts = [
            unfinished_part(part, self._texts[at].decode(), list(self._logprobs.get(at, ())) or None)
            if isinstance(part, PartStarted)
            else part
            for at, part in enumerate(self._parts)
        ]
        start = self._start or Started()
        return Result(parts, None, self._usage, start.id, start.model, None, list(self._notices), [], start.native)

    def _end(self, end: End, out: list[Any]) -> None:
        for index, part in end.revised.items():
            self._parts[index] = part
        if end.error is None and not any(map(_says_something, self._parts)):
            self._fold(Notice("empty_answer", "the answer has no content"), out)
        so_far = self.partial()
        parts = so_far.parts
        if end.calls_rejected:
            parts = [replace(part, runnable=False) if isinstance(part, ToolCall) else part for part in parts]
        self.result = replace(
            so_far,
            parts=parts,
            finish_reason=None if end.error else _finish_reason(end.reason, parts),
            provider_finish_reason=end.provider_reason,
            id=end.id or so_far.id,
            model=end.model or so_far.model,
            native=end.native or so_far.native,
        )
        self._texts.clear()
        if end.error:
            end.error.partial = self.result
        else:
            out.append(Completed(self.result))


def _says_something(part: PartStarted | Part) -> bool:
    return isinstance(part, PartStarted | ToolCall | ProviderItem) or bool(streamed_text(part))


def _finish_reason(stated: FinishReason | None, parts: list[Part]) -> FinishReason:
    if stated not in (None, FinishReason.STOP, FinishReason.TOOL_CALLS):
        return stated
    return FinishReason.TOOL_CALLS if any(isinstance(part, ToolCall) for part in parts) else FinishReason.STOP

"""A user's own stage. What it changes is changed in the result, and no raw copy brings it back."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from typing import Any

from msgspec.structs import replace

from pipeline.config import Limits
from pipeline.errors import ErrorKind, StreamError
from pipeline.events import KIND_OF_DELTA, Event, PartEnded, PartStarted, ProviderEvent, Started, TextDelta
from pipeline.parts import Native, Part, Text, ToolCall, streamed_text
from pipeline.result import CUT_OFF
from pipeline.stages.mender import Mender, with_text
from pipeline.stages.messages import End
from pipeline.stages.reader import describe

Passed = Event | Iterable[Event]
Stage = Callable[[], Callable[[Event], Passed | Awaitable[Passed] | AsyncIterable[Event]]]
"""Called once a stream. What it makes is called with each event, and gives the events to pass on."""


def stage_failure(error: BaseException) -> StreamError:
    failure = StreamError(ErrorKind.STAGE, describe(error))
    failure.__cause__ = error
    return failure


def _unquoted(native: Native | None) -> Native | None:
    return replace(native, quotes={}) if native and native.quotes else native


class UserStage:
    def __init__(self, stage: Stage, limits: Limits) -> None:
        self._make = stage
        self._process: Callable[[Event], Any] | None = None
        self._mender = Mender(limits)
        self._given: dict[int, Part] = {}
        """Each part as the stage was told that it ended."""
        self._items: set[int] = set()
        self._touched: set[int] = set()
        """The parts whose deltas did not pass as they came."""
        self._changed: dict[int, Part] = {}

    async def feed(self, events: list[Any]) -> list[Any]:
        out = self._mender.out = []
        try:
            if self._process is None:
                self._process = self._make()
            for event in events:
                if isinstance(event, End):
                    self._end(event)
                else:
                    self._take(event, await self._run(self._process, event))
        except _PastLimit as past:
            out.append(End(past.args[0]))
        except Exception as error:
            out.append(End(stage_failure(error)))
        return out

    async def _run(self, process: Callable[[Event], Any], event: Event) -> list[Any]:
        passed = process(event)
        if isinstance(passed, Awaitable):
            passed = await passed
        if isinstance(passed, AsyncIterable):
            return [each async for each in passed]
        if passed is None:
            raise TypeError("a stage must give the events to pass on, or [] for none")
        return list(passed) if isinstance(passed, Iterable) else [passed]

    def _take(self, given: Any, passed: list[Any]) -> None:
        if isinstance(given, PartEnded):
            self._given[given.index] = given.part
        elif isinstance(given, PartStarted) and given.kind == "provider_item":
            self._items.add(given.index)
        elif type(given) in KIND_OF_DELTA and given not in passed:
            self._touched.add(given.index)
        try:
            for event in passed:
                if (event := self._scrubbed(event, given)) is not None:
                    self._mender.add(event)
        except StreamError as error:
            raise _PastLimit(error) from None

    def _scrubbed(self, event: Any, given: Any) -> Any:
        """The event less anything that quotes text which the stage has changed or is holding back."""
        if isinstance(event, TextDelta) and event.logprobs and event != given:
            return replace(event, logprobs=None)
        if isinstance(event, ProviderEvent) and self._touched and event.index not in self._items:
            return None
        if isinstance(event, PartEnded) and event.index in self._given:
            return PartEnded(event.index, self._settled(event.index, event.part))
        return event

    def _settled(self, index: int, part: Part) -> Part:
        original, opened = self._given[index], self._mender.open.get(index)
        text = streamed_text(part)
        sent = opened.text.decode() if opened else ""
        # Unless the stage wrote the part's text itself, the text is what the stage's deltas add up to.
        if (
            text == streamed_text(original)
            and text != sent
            and (index in self._touched or not isinstance(part, ToolCall))
        ):
            part = with_text(part, sent)
        if streamed_text(part) != streamed_text(original):
            self._touched.add(index)
            part = replace(part, native=_unquoted(part.native))
            if isinstance(part, Text):
                part = replace(part, logprobs=None)
        if part != original:
            self._changed[index] = part
        return part

    def _end(self, end: End) -> None:
        mender = self._mender
        if end.error is None:
            if not mender.started:
                mender.add(Started())
            mender.end_parts(end.reason in CUT_OFF)
        revised = {}
        for index, part in end.revised.items():
            # A revision never passed through the stage, so it may bring no text that did not.
            passed = self._changed.get(index) or self._given.get(index)
            if index not in mender.places or index in mender.open or passed is None:
                continue
            if streamed_text(part) == streamed_text(passed) and index not in self._changed:
                revised[mender.places[index]] = part
            elif isinstance(passed, ToolCall) and isinstance(part, ToolCall):
                same = part.arguments == streamed_text(self._given[index])
                revised[mender.places[index]] = replace(passed, runnable=passed.runnable and part.runnable and same)
            else:
                revised[mender.places[index]] = replace(passed, signature=passed.signature or part.signature)
        end.revised = revised
        if self._touched or len(mender.places) < len(self._given):
            end.native = _unquoted(end.native)
        mender.out.append(end)


class _PastLimit(Exception):
    """Tells the library's own error from a StreamError that the stage raised."""

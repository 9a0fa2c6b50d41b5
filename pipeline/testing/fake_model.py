"""A model that answers from a script, with no socket."""

import asyncio
import copy
import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from msgspec.structs import replace

from pipeline.errors import ConfigError, StreamError
from pipeline.events import Completed, Event, PartEnded, Started, TextDelta, start_of
from pipeline.models.call import Call
from pipeline.models.model import Model
from pipeline.parts import Part
from pipeline.request import Request
from pipeline.result import Result
from pipeline.runtime.stream import Stream

Beat = str | float | Part | Event | Result | Exception
Turn = Beat | Sequence[Beat]


class FakeModel(Model):
    """Each call gets the next turn, and the last turn repeats.

    A turn is text (a word a delta), a part such as a `ToolCall`, a `Result`, an exception to fail with, or a list
    of those, of events and of seconds to wait. It may also be a function, async or not, that makes one from the
    request.
    """

    def __init__(
        self, *turns: Turn | Callable[[Request], Turn | Awaitable[Turn]], name: str = "fake", record: bool = True
    ) -> None:
        if not turns:
            raise ConfigError("needs at least one turn", "turns")
        self.name = name
        self.requests: list[Request] = []
        """Every request, in order; empty with `record=False`."""
        self._turns, self._record, self._played = turns, record, 0

    def answer(self, request: Request, call: Call) -> Stream:
        if self._record:
            self.requests.append(request)
        turn = self._turns[min(self._played, len(self._turns) - 1)]
        self._played += 1
        return Stream.from_events(self._play(turn, request))

    async def _play(
        self, turn: Turn | Callable[[Request], Turn | Awaitable[Turn]], request: Request
    ) -> AsyncIterator[Event]:
        made = turn(request) if callable(turn) else turn
        ready = await made if inspect.isawaitable(made) else made
        beats = ready if isinstance(ready, Sequence) and not isinstance(ready, str) else [ready]
        ending = next((beat for beat in beats if isinstance(beat, Result)), Result())
        if not any(isinstance(beat, Started) for beat in beats):
            yield Started(ending.id, ending.model or self.name, native=ending.native)
        for beat in beats:
            if isinstance(beat, Exception):
                # Each failure is its own object, since a stream writes its partial result on it.
                raise copy.copy(beat) if isinstance(beat, StreamError) else beat
            if isinstance(beat, str):
                for word in re.findall(r"\s*\S+|\s+", beat):
                    yield TextDelta(0, word)
            elif isinstance(beat, int | float):
                await asyncio.sleep(beat)
            elif isinstance(beat, Part | Result):
                for notice in beat.notices if isinstance(beat, Result) else []:
                    yield notice
                for part in beat.parts if isinstance(beat, Result) else [beat]:
                    # Starting a part at an index in use ends the one that was there.
                    yield start_of(0, part)
                    yield PartEnded(0, part)
            else:
                yield beat
        yield Completed(replace(ending, parts=[], notices=[]))

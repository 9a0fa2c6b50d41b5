"""Reads many streams as one."""

import asyncio
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, Self

from pipeline.config import Count, check_setting
from pipeline.errors import PipelineError
from pipeline.events import Event
from pipeline.models.fan_in import fan_in
from pipeline.runtime.stream import Stream

_QUEUED_BATCHES = 64


def merge(
    streams: Mapping[Any, Stream] | Iterable[Stream], *, limit: int | None = None, return_errors: bool = False
) -> "Merged":
    """Use in `async with`, and iterate for `(origin, event)`. The origin is a stream's key or position.

    At most `limit` streams are open at once. A stream's error is raised after its events and ends all
    the others, or with `return_errors` is given as that stream's last item. Leaving the block closes them all.
    """
    check_setting("limit", limit, Count | None)
    return Merged(list(streams.items() if isinstance(streams, Mapping) else enumerate(streams)), limit, return_errors)


class Merged:
    def __init__(self, streams: list[tuple[Hashable, Stream]], limit: int | None, return_errors: bool) -> None:
        self._streams, self._limit, self._return_errors = streams, limit, return_errors
        self._queue: asyncio.Queue[tuple[Hashable, list[Any]] | Exception | None] = asyncio.Queue(_QUEUED_BATCHES)
        self._pending: Iterator[tuple[Hashable, Event | PipelineError]] = iter(())
        self._task: asyncio.Task[None] | None = None
        self._ended = False

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._ended = True
        tasks = [asyncio.create_task(stream.aclose()) for _, stream in self._streams]
        if self._task:
            self._task.cancel()
            tasks.append(self._task)
        if tasks:
            await asyncio.wait(tasks)

    async def _run(self) -> None:
        # Streams write to one queue, since aiostream's own merging costs time for every stream on every event.
        try:
            await fan_in(self._streams, self._pump, lambda _: False, self._limit)
        except Exception as error:
            await self._queue.put(error)
        else:
            await self._queue.put(None)

    async def _pump(self, tagged: tuple[Hashable, Stream]) -> None:
        origin, stream = tagged
        try:
            async with stream:
                async for batch in stream.batches():
                    await self._queue.put((origin, batch))
        except PipelineError as error:
            if not self._return_errors:
                raise
            await self._queue.put((origin, [error]))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[Any, Event | PipelineError]:
        if self._task is None:
            raise PipelineError("a merge must be entered first: use `async with`")
        while not self._ended:
            for item in self._pending:
                return item
            message = await self._queue.get()
            if not isinstance(message, tuple):
                self._ended = True
                if message:
                    raise message
            else:
                origin, batch = message
                self._pending = ((origin, event) for event in batch)
        raise StopAsyncIteration

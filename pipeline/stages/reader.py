"""Stage 1: the only one that does I/O. It owns the source, and translates its exceptions."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from functools import partial
from typing import Any, Protocol

from pipeline.errors import ErrorKind, StreamError
from pipeline.stages.messages import End

CLOSE_SECONDS = 5.0


class Source:
    """Where a stream comes from. This one is an async iterable of bytes."""

    reusable = False
    """Reading it to its end lets a connection be used again."""
    keeps_cause = True

    def __init__(self, reads: Any) -> None:
        self._reads = reads
        self._iterator: AsyncIterator[Any] | None = None

    async def open(self) -> AsyncIterable[Any]:
        iterator: AsyncIterator[Any] = aiter(self._reads)
        self._iterator = iterator
        return iterator

    def tap(self, offer: Callable[[bytes], bool]) -> None:
        """A source may offer a read here, in place of giving it, while the reader waits. `offer` may refuse it."""

    def cut(self, read: Any, size: int) -> Iterable[Any]:
        """The batches for a read that is not simply up to `size` bytes."""
        if not isinstance(read, bytes | bytearray | memoryview):
            raise StreamError(ErrorKind.MALFORMED, f"the source must give bytes, not {type(read).__name__}")
        return (bytes(read[at : at + size]) for at in range(0, len(read), size))

    def translate(self, error: Exception) -> StreamError:
        # By name, since httpx, httpx2 and aiohttp each have their own classes and may not be loaded.
        names = {kind.__name__ for kind in type(error).__mro__}
        kind = ErrorKind.NETWORK
        if names & {"TimeoutError", "TimeoutException"}:
            kind = ErrorKind.TIMEOUT
        elif "DecodingError" in names:
            kind = ErrorKind.MALFORMED
        return StreamError(kind, describe(error))

    async def close(self) -> None:
        iterator, reads, self._iterator, self._reads = self._iterator, self._reads, None, None
        try:
            await close_if_closable(iterator)
        finally:
            if reads is not iterator:
                await close_if_closable(reads)


async def close_if_closable(closable: Any) -> None:
    if close := getattr(closable, "aclose", None):
        await close()


def describe(error: BaseException) -> str:
    text = str(error)[:500]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def stage_failure(error: BaseException) -> StreamError:
    if isinstance(error, StreamError) and error.kind is ErrorKind.STAGE:
        failure = StreamError(error.kind, error.message, status=error.status, code=error.code, retryable=False)
    else:
        # Even another StreamError is not the upstream's failure, and must not be retried as one.
        failure = StreamError(ErrorKind.STAGE, describe(error))
    failure.__cause__ = error
    return failure


class Sink(Protocol):
    def deliver(self, batch: Any) -> bool:
        """Take a batch. Returns whether the reader must `pause` before the next."""

    def offer(self, read: bytes) -> bool:
        """Take a read if it can go all the way to the consumer at once. Returns whether it was taken."""

    async def pause(self) -> None: ...


class Reader:
    __slots__ = ("_clock", "_draining", "_read_bytes", "_task", "source", "stopped", "waiting_since")

    def __init__(self, source: Source, read_bytes: int, clock: Callable[[], float]) -> None:
        self.source = source
        self.stopped = False
        self._draining: asyncio.TimerHandle | None = None
        self.waiting_since: float | None = None
        """When it began to wait for the source. None while it is the consumer that holds things up."""
        self._read_bytes = read_bytes
        self._clock = clock
        self._task: asyncio.Task[Any] | None = None
        """Set while the task may be cancelled: once it has started, and until it closes the source."""

    def stop(self) -> None:
        """End the reading at once, and pass nothing more on."""
        self.stopped = True
        self._end_drain()
        task = self._task
        if task is not None and task is not asyncio.current_task():
            self._task = None
            task.cancel()

    def drain(self, seconds: float) -> None:
        """Pass nothing more on, but give the body this long to end, so that its connection can be used again."""
        self.stopped = True
        if self._task is not None:
            self._draining = self._task.get_loop().call_later(seconds, self.stop)

    def _end_drain(self) -> None:
        if self._draining:
            self._draining.cancel()
            self._draining = None

    async def run(self, sink: Sink) -> None:
        try:
            if not self.stopped:
                self._task = asyncio.current_task()
                await self._read(sink)
            end = End()
        except asyncio.CancelledError:
            end = End(StreamError(ErrorKind.NETWORK, "the source was cancelled"))
        except StreamError as error:
            end = End(error)
        except Exception as error:
            failure = self.source.translate(error)
            if self.source.keeps_cause:
                failure.__cause__ = error
            else:
                # The transport keeps its exception, whose frames would keep this whole pipeline.
                error.__traceback__ = None
            end = End(failure)
        self._task = self.waiting_since = None
        self._end_drain()
        if not self.stopped:
            self.stopped = True
            sink.deliver([end])
        del end
        # The stream has its ending already, and a source that will not close cannot change it.
        with contextlib.suppress(Exception):
            async with asyncio.timeout(CLOSE_SECONDS):
                await self.source.close()

    async def _read(self, sink: Sink) -> None:
        clock, size, deliver = self._clock, self._read_bytes, sink.deliver
        self.waiting_since = clock()
        reads = await self.source.open()
        self.source.tap(partial(self._offer, sink))
        async for read in reads:
            if self.stopped:
                # Draining: a source that never waits must still let the timer end it.
                await asyncio.sleep(0)
            elif type(read) is bytes and 0 < len(read) <= size:
                if deliver(read):
                    await self._pause(sink)
                self.waiting_since = clock()
            else:
                await self._deliver_in_pieces(read, sink)
            if self.stopped and not self._draining:
                return
            read = None

    def _offer(self, sink: Sink, read: bytes) -> bool:
        if self.stopped or not 0 < len(read) <= self._read_bytes or not sink.offer(read):
            return False
        self.waiting_since = self._clock()
        return True

    async def _deliver_in_pieces(self, read: Any, sink: Sink) -> None:
        empty = True
        for batch in self.source.cut(read, self._read_bytes):
            empty = False
            if sink.deliver(batch):
                await self._pause(sink)
            if self.stopped:
                break
        if empty:
            # It is no sign of life, and an endless run of them must not starve the loop.
            await asyncio.sleep(0)
        else:
            self.waiting_since = self._clock()

    async def _pause(self, sink: Sink) -> None:
        self.waiting_since = None
        await sink.pause()

"""The connection to one client: writes, heartbeats, and noticing that the client has gone."""

import asyncio
from collections.abc import Callable

from starlette.types import Message, Receive, Send

from pipeline.config import Server

_PIECE_BYTES = 64 * 1024


class Downstream:
    """Use in `async with`. One timer and one listening task serve it, so a write costs no more than the write."""

    __slots__ = (
        "_aside",
        "_finishing",
        "_heartbeat",
        "_listener",
        "_loop",
        "_on_gone",
        "_receive",
        "_send",
        "_settings",
        "_since",
        "_start",
        "_timer",
        "_writing",
        "committed",
        "gone",
    )

    def __init__(
        self,
        receive: Receive,
        send: Send,
        start: Message,
        heartbeat: bytes | None,
        settings: Server,
        on_gone: Callable[[], None],
    ) -> None:
        """`start` goes out before the first write. With no `heartbeat`, nothing is sent unasked."""
        self._receive, self._send, self._start, self._heartbeat = receive, send, start, heartbeat
        self._settings = settings
        self._on_gone: Callable[[], None] | None = on_gone
        self._loop = asyncio.get_running_loop()
        self._since = self._loop.time()
        """When the last write began."""
        self._writing = self._finishing = False
        self._aside: asyncio.Task[None] | None = None
        """A heartbeat or a long write, in a task of its own."""
        self._timer: asyncio.TimerHandle | None = None
        self.committed = False
        self.gone: str | None = None
        """`disconnected` or `stalled`, once the client is."""

    async def __aenter__(self) -> "Downstream":
        self._listener = self._loop.create_task(self._listen())
        self._tick()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._on_gone = None
        if self._timer:
            self._timer.cancel()
        tasks = [task for task in (self._listener, self._aside) if task and task.cancel()]
        # A cancelled task keeps its frame, which points back here.
        del self._listener
        if tasks:
            await asyncio.wait(tasks)

    async def _listen(self) -> None:
        # `send` does not raise after a disconnect, so this is the only way to learn of one.
        while (await self._receive())["type"] != "http.disconnect":
            await asyncio.sleep(0)
        # The server reports a finished response as a disconnect too.
        if not self._finishing:
            self._lose("disconnected")

    def _lose(self, how: str) -> None:
        if self._on_gone and not self.gone:
            self.gone = how
            self._on_gone()

    def _tick(self) -> None:
        settings, waited = self._settings, self._loop.time() - self._since
        if self._writing:
            allowed = settings.stalled_client
            if waited >= allowed:
                self._lose("stalled")
        elif self._heartbeat is None:
            allowed, waited = settings.stalled_client, 0
        else:
            allowed = settings.heartbeat if self.committed else settings.first_content_wait
            if waited >= allowed and self._aside is None:
                self._aside = self._loop.create_task(self._write_aside(self._heartbeat))
                allowed, waited = settings.heartbeat, 0
        if not self.gone:
            delay = min(allowed - waited, settings.heartbeat, settings.stalled_client, 3600)
            self._timer = self._loop.call_later(max(delay, 0.001), self._tick)

    async def _write_aside(self, data: bytes, last: bool = False, start: Message | None = None) -> None:
        """In pieces, so that a client that is slow to read a long frame is not taken for one that has stopped."""
        try:
            for at in range(0, len(data), _PIECE_BYTES):
                end = at + _PIECE_BYTES
                await self.write(data[at:end], last and end >= len(data), start)
        finally:
            self._aside = None

    async def settle(self) -> None:
        """Send no more heartbeats. Afterwards `committed` can be relied on."""
        self._heartbeat = None
        if self._aside:
            await asyncio.wait([self._aside])

    async def write(self, data: bytes, last: bool = False, start: Message | None = None) -> None:
        if self._aside and self._aside is not asyncio.current_task():
            await asyncio.wait([self._aside])
        if self.gone:
            return
        if len(data) > _PIECE_BYTES:
            # Shielded, so that the error frame of an interruption does not land inside another frame.
            self._aside = self._loop.create_task(self._write_aside(data, last, start))
            await asyncio.shield(self._aside)
            return
        self._writing, self._finishing, self._since = True, last, self._loop.time()
        try:
            if not self.committed:
                self.committed = True
                await self._send(start or self._start)
            await self._send({"type": "http.response.body", "body": data, "more_body": not last})
            if last:
                self._on_gone = self._heartbeat = None
        except OSError:
            self._lose("disconnected")
        finally:
            self._writing = False

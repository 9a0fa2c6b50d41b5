"""The connection to one client: writes, heartbeats, and noticing that the client has gone."""

import asyncio
from collections.abc import Callable

from starlette.types import Message, Receive, Send

from pipeline.config import Server


class Downstream:
    """Use in `async with`. One timer and one listening task serve it, so a write costs no more than the write."""

    __slots__ = (
        "_beat",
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
        self._writing = False
        self._beat: asyncio.Task[None] | None = None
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
        tasks = [task for task in (self._listener, self._beat) if task and task.cancel()]
        if tasks:
            await asyncio.wait(tasks)

    async def _listen(self) -> None:
        # `send` does not raise after a disconnect, so this is the only way to learn of one.
        while (await self._receive())["type"] != "http.disconnect":
            await asyncio.sleep(0)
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
            if waited >= allowed and self._beat is None:
                self._beat = self._loop.create_task(self._send_heartbeat(self._heartbeat))
                allowed, waited = settings.heartbeat, 0
        if not self.gone:
            delay = min(allowed - waited, settings.heartbeat, settings.stalled_client, 3600)
            self._timer = self._loop.call_later(max(delay, 0.001), self._tick)

    async def _send_heartbeat(self, heartbeat: bytes) -> None:
        try:
            await self.write(heartbeat)
        finally:
            self._beat = None

    async def settle(self) -> None:
        """Send no more heartbeats. Afterwards `committed` can be relied on."""
        self._heartbeat = None
        if self._beat:
            await asyncio.wait([self._beat])

    async def write(self, data: bytes, last: bool = False, start: Message | None = None) -> None:
        if self._beat and self._beat is not asyncio.current_task():
            await asyncio.wait([self._beat])
        if self.gone:
            return
        self._writing, self._since = True, self._loop.time()
        try:
            if not self.committed:
                self.committed = True
                await self._send(start or self._start)
            await self._send({"type": "http.response.body", "body": data, "more_body": not last})
            if last:
                # The server reports a finished response as a disconnect.
                self._on_gone = self._heartbeat = None
        except OSError:
            self._lose("disconnected")
        finally:
            self._writing = False

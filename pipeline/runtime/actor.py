"""A stage with a bounded mailbox and a task, and the channel that leads to the consumer."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from pipeline.stages.messages import End, Step
from pipeline.stages.reader import stage_failure

if TYPE_CHECKING:
    from pipeline.runtime.supervisor import Supervisor


def wake(waiter: asyncio.Future[None] | None) -> None:
    if waiter is not None and not waiter.done():
        waiter.set_result(None)


class Receiver:
    """Has one sender, which waits for `room` before it makes its next batch."""

    __slots__ = ("_capacity", "_room", "full", "idle")

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._room: asyncio.Future[None] | None = None
        self.full = False
        self.idle = False
        """The sender may run this receiver's stage in place."""

    async def room(self) -> None:
        while self.full:
            self._room = asyncio.get_running_loop().create_future()
            await self._room

    def freed(self) -> None:
        if self.full:
            self.full = False
            wake(self._room)


class Actor(Receiver):
    """The mailbox and the task are made when a batch first has to wait."""

    __slots__ = ("_direct", "_mailbox", "feed", "next", "task")

    def __init__(self, stage: Step, successor: "Actor | Outbox", capacity: int, direct: bool) -> None:
        super().__init__(capacity)
        self.feed = stage.feed
        self.next = successor
        self.idle = self._direct = direct
        self.task: asyncio.Task[None] | None = None
        self._mailbox: asyncio.Queue[Any] | None = None

    def put(self, batch: Any, supervisor: "Supervisor") -> None:
        if self._mailbox is None:
            # The one place more is for an ending, which cannot wait for room.
            self._mailbox = asyncio.Queue(self._capacity + 1)
            self.task = asyncio.create_task(self._run(self._mailbox, supervisor))
        self._mailbox.put_nowait(batch)
        supervisor.queued += 1
        self.idle, self.full = False, self._mailbox.qsize() >= self._capacity

    async def _run(self, mailbox: asyncio.Queue[Any], supervisor: "Supervisor") -> None:
        try:
            while not supervisor.ended:
                batch = await mailbox.get()
                self.freed()
                if self.next.full:
                    await self.next.room()
                try:
                    batch = self.feed(batch)
                except Exception as error:
                    batch = [End(stage_failure(error))]
                if not isinstance(batch, list):
                    await self._hand_each(batch, supervisor)
                elif batch:
                    supervisor.hand(self.next, batch)
                batch = None
                supervisor.queued -= 1
                if mailbox.empty():
                    self.idle = self._direct
                    supervisor.progressed()
        except (Exception, asyncio.CancelledError) as error:
            supervisor.crashed(error)

    async def _hand_each(self, batches: AsyncGenerator[list[Any], None], supervisor: "Supervisor") -> None:
        async with aclosing(batches):
            async for batch in batches:
                if batch and self.next.full and type(batch[-1]) is not End and not supervisor.ended:
                    await self.next.room()
                # A user's stage may have swallowed its cancellation.
                if supervisor.ended:
                    return
                if batch:
                    supervisor.hand(self.next, batch)


class Outbox(Receiver):
    """The last hop. It is lighter than a queue, and hands over all that has piled up as one batch."""

    __slots__ = ("_batches", "events", "waiter")

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self.events: list[Any] | None = None
        self.waiter: asyncio.Future[None] | None = None
        self._batches = 0

    def put(self, batch: list[Any], supervisor: "Supervisor") -> None:
        if self.events is None:
            self.events, self._batches = batch, 1
            waiter, self.waiter = self.waiter, None
            if waiter is not None and not waiter.done():
                waiter.set_result(None)
        else:
            self.events += batch
            self._batches += 1
        self.full = self._batches >= self._capacity

    def take(self) -> list[Any]:
        events, self.events = self.events, None
        if self.full:
            self.freed()
        return events or []

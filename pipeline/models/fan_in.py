"""The one module that uses aiostream, which is GPL-3.0. It is loaded when something first fans in."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


async def fan_in(
    items: Iterable[T], work: Callable[[T], Awaitable[R]], enough: Callable[[R], bool], limit: int | None = None
) -> None:
    """Run `work` on the items, `limit` at a time, and pass each outcome to `enough` as it comes.

    When that returns True or raises, or this is cancelled, the work still running is cancelled and awaited.
    """
    from aiostream import stream

    async def run(item: T, *_: object) -> R:
        return await work(item)

    caller = asyncio.current_task()
    assert caller is not None
    cancels = caller.cancelling()
    async with stream.amap(stream.iterate(items), run, ordered=False, task_limit=limit).stream() as outcomes:
        async for outcome in outcomes:
            if enough(outcome):
                break
    if caller.cancelling() > cancels:
        # aiostream swallows a cancellation that arrives while it cleans up.
        raise asyncio.CancelledError

"""Waits for tasks so that none outlives its owner."""

import asyncio
from collections.abc import Collection
from typing import Any


async def wait_out(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Wait for tasks that are ending. A cancellation does not cut their clean-up short: it is raised afterwards."""
    cancelled: asyncio.CancelledError | None = None
    while running := [task for task in tasks if not task.done()]:
        try:
            await asyncio.wait(running)
        except asyncio.CancelledError as error:
            cancelled = error
    for task in tasks:
        if not task.cancelled():
            task.exception()  # Marks it as seen. An owner that cares asks for the result.
    if cancelled:
        raise cancelled

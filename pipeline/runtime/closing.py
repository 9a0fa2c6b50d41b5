"""Waits for a stream's tasks to end, through any cancellation of the task that waits."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any


async def outlast(tasks: list[asyncio.Task[None]], patience: float, hurry: Callable[[], None]) -> None:
    """Tasks still there after `patience` seconds are cancelled again, and after as long again are given up.

    A cancellation of the caller calls `hurry`, and is raised at the end.
    """
    clock = asyncio.get_running_loop().time
    cancelled: asyncio.CancelledError | None = None
    for _ in range(2):
        deadline = clock() + patience
        while not all(task.done() for task in tasks) and (left := deadline - clock()) > 0:
            try:
                with _anyio_shield() if cancelled else nullcontext():
                    await asyncio.wait(tasks, timeout=max(left, 0.001))
            except asyncio.CancelledError as error:
                cancelled = error
                hurry()
        for task in tasks:
            task.cancel()
    if cancelled:
        try:
            raise cancelled
        finally:
            # Its traceback holds this frame.
            cancelled = None


def _anyio_shield() -> AbstractContextManager[Any]:
    """A cancelled anyio scope, such as Starlette's, cancels again on every turn of the loop: waiting would spin."""
    anyio = sys.modules.get("anyio")
    return anyio.CancelScope(shield=True) if anyio else nullcontext()

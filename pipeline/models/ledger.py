"""The record of every request that one call makes."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from pipeline.errors import PipelineError
from pipeline.result import Attempt, Result, Usage
from pipeline.runtime.supervisor import Supervisor
from pipeline.translate import Resources


class Entry:
    """An attempt while it may still be running."""

    __slots__ = (
        "error",
        "first_content",
        "headers",
        "model",
        "number",
        "resend",
        "status",
        "step",
        "stopped",
        "supervisor",
    )

    def __init__(self, model: str, step: str, number: int) -> None:
        self.model, self.step, self.number = model, step, number
        self.resend = False
        """It follows a try whose reused connection had been closed."""
        self.status: int | None = None
        self.headers: Callable[[], dict[str, str]] = dict
        self.first_content: float | None = None
        self.supervisor: Supervisor | None = None
        self.error: PipelineError | None = None
        self.stopped = False
        """It was given up: by a hedge, a deadline or the caller."""

    def attempt(self) -> Attempt:
        supervisor = self.supervisor
        result = supervisor.finalizer.result if supervisor else None
        error = self.error or (supervisor.error if supervisor else None)
        ended = self.stopped or (supervisor is not None and supervisor.ended)
        finished = result and result.finish_reason and not self.stopped
        return Attempt(
            self.model,
            "failed" if error else "completed" if finished else "cancelled" if ended else "running",
            self.step,
            self.number,
            str(error) if error else None,
            self.status or getattr(error, "status", None),
            self.headers(),
            self.first_content,
            supervisor.finalizer.usage if supervisor else Usage(),
        )


class Ledger:
    __slots__ = ("_fetching", "answered", "entries", "fetched")

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.answered = False
        """Some model's stream has become the caller's."""
        self.fetched: dict[str, tuple[str, bytes]] = {}
        """What was read from URLs, so that a fallback does not read it again."""
        self._fetching: asyncio.Lock | None = None

    async def read_once(self, resources: Resources, url: str) -> tuple[str, bytes]:
        self._fetching = self._fetching or asyncio.Lock()
        async with self._fetching:
            if url not in self.fetched:
                self.fetched[url] = await resources(url)
            return self.fetched[url]

    def begin(self, model: str, step: str) -> Entry:
        entry = Entry(model, step, 1 + sum(other.step == step for other in self.entries))
        self.entries.append(entry)
        return entry

    def answerer(self, step: str) -> str | None:
        """The model that gave a step its answer: under a router, the one that was picked."""
        within = (entry for entry in reversed(self.entries) if f"{entry.step}/".startswith(f"{step}/"))
        return next(
            (entry.model for entry in within if entry.first_content is not None and not (entry.error or entry.stopped)),
            None,
        )

    def sign(self, result: Result) -> Result:
        attempts = [entry.attempt() for entry in self.entries]
        usage = result.usage
        if not self.answered:
            # What a mixture's references used is spent, even if no answer came of it.
            usage = sum((each.usage for each in attempts if each.outcome == "completed"), Usage()) + usage
        return replace(result, attempts=attempts, usage=usage)

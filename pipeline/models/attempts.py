"""Tries one model until it gives content, under the call's retry policy."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from pipeline.config import RetrySettings
from pipeline.errors import ErrorKind, PipelineError, RequestError, StreamError
from pipeline.events import Event
from pipeline.models.call import Call
from pipeline.models.ledger import Entry
from pipeline.runtime.stream import Stream


class StaleConnection(StreamError):
    """A reused connection closed before any byte of the answer, so the server cannot have been working on it."""


class Opener:
    """What entering a model's stream runs."""

    __slots__ = ("call", "open")

    def __init__(self, open: Callable[[Call], Awaitable[Stream]], call: Call) -> None:
        self.open, self.call = open, call

    async def __call__(self) -> Stream:
        ledger = self.call._ledger
        try:
            stream = await self.open(self.call)
        finally:
            ledger.fetched.clear()
        ledger.answered = True
        return stream


async def first_answer(name: str, make: Callable[[Entry], Stream], call: Call) -> Stream:
    """An entered stream that has its first content or, for a whole call, all of it."""
    failures, resend = 0, False
    while True:
        entry = call._ledger.begin(name, call._step)
        entry.resend = resend
        try:
            stream = make(entry)
            if isinstance(opener := stream._opener, Opener):
                break
            return await _try(stream, entry, call)
        except StreamError as error:
            entry.error = error
            if error.kind is ErrorKind.STAGE and isinstance(error.__cause__, RequestError):
                # A model that is a generator has no other way to refuse a request.
                entry.error = error.__cause__
                raise entry.error from entry.error.__cause__
            if resend := isinstance(error, StaleConnection) and not resend:
                continue
            failures += 1
            wait = _wait_before_retry(error, failures, call._retry)
            if wait is None:
                raise
        except PipelineError as error:
            entry.error = error
            raise
        except BaseException:
            entry.stopped = True
            raise
        await asyncio.sleep(wait)
    # A user's model handed the request on. The other model makes the tries, so that they do not multiply.
    call._ledger.entries.remove(entry)
    return await opener.open(opener.call._as_part_of(call))


def _wait_before_retry(error: StreamError, failures: int, policy: RetrySettings | None) -> float | None:
    if policy is None or failures >= policy.attempts or not error.retryable:
        return None
    if error.retry_after is not None:
        # Coming back sooner than asked would only fail again.
        return error.retry_after if error.retry_after <= policy.max_retry_after else None
    return min(policy.backoff * 2.0 ** min(failures - 1, 32), policy.max_backoff) * random.uniform(0.5, 1)


async def _try(stream: Stream, entry: Entry, call: Call) -> Stream:
    clock = asyncio.get_running_loop().time
    began = clock()
    if stream._supervisor is None or stream._supervisor.running:
        # Its stages are fixed, so the call's own go in a pipeline after it.
        stream = Stream.from_events(_relayed(stream))
    entry.supervisor = supervisor = stream._supervisor
    assert supervisor is not None
    try:
        supervisor.configure(call.stages, call.timeouts, call.budget)
        supervisor.start()
        await stream._first_content()
        entry.first_content = clock() - began
        if call.whole:
            await stream._complete()
    except BaseException:
        await stream.aclose()
        raise
    return stream


async def _relayed(stream: Stream) -> AsyncIterator[Event]:
    async with stream:
        async for event in stream:
            yield event


def all_failed(what: str, failures: Sequence[tuple[str, PipelineError]]) -> PipelineError:
    """One error for all. It has the kind and status of the last failure, and is worth a retry if any was."""
    errors = [error for _, error in failures if isinstance(error, StreamError)]
    if not errors:
        return failures[0][1]
    last = errors[-1]
    hints = [error.retry_after for error in errors if error.retry_after is not None]
    combined = StreamError(
        last.kind,
        f"{what}: " + "; ".join(f"{name}: {error}" for name, error in failures),
        status=last.status,
        code=last.code,
        retryable=any(error.retryable for error in errors),
        retry_after=min(hints, default=None),
        partial=last.partial,
        causes=[error for _, error in failures],
    )
    combined.__cause__ = last.__cause__ if last.kind is ErrorKind.STAGE else last
    return combined

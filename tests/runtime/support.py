"""Bodies, sources and checks that the runtime's tests share."""

import asyncio
import json
from contextlib import asynccontextmanager, contextmanager

import pytest

import pipeline
from pipeline import Config, Limits, Runtime, StreamError, TextDelta, Timeouts

PROTOCOLS = ("chat", "responses", "anthropic", "gemini")
WIRINGS = {
    "direct": {},
    "queued": {"direct_handoff": False},
    "direct-tiny": {"mailbox_size": 1},
    "queued-tiny": {"direct_handoff": False, "mailbox_size": 1},
}
every_wiring = pytest.mark.parametrize("wiring", WIRINGS.values(), ids=WIRINGS)


def configured(wiring=None, limits=None, **timeouts):
    return Config(runtime=Runtime(**wiring or {}), limits=Limits(**limits or {}), timeouts=Timeouts(**timeouts))


def sse(value):
    return b"data: %b\n\n" % json.dumps(value).encode()


def chunk(delta, finish=None, **choice):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish, **choice}]
    return sse({"id": "c1", "object": "chat.completion.chunk", "model": "m", "choices": choices})


def say(*texts):
    return [chunk({"content": text}) for text in texts]


def call(arguments, name=None, index=0):
    opening = {"id": f"call_{index}", "type": "function"} if name else {}
    function = {"arguments": arguments, **({"name": name} if name else {})}
    return chunk({"tool_calls": [{"index": index, **opening, "function": function}]})


DONE = b"data: [DONE]\n\n"
ENDING = [chunk({}, "stop"), DONE]
FAILURE = sse({"error": {"message": "it broke", "type": "server_error"}})
WORDS = [f"w{number} " for number in range(40)]
FOREVER = object()


class Source:
    """Gives bytes, sleeps for a number, raises an exception, and hangs at FOREVER."""

    def __init__(self, steps, closing_takes=0, closing_raises=None):
        self._steps = iter(steps)
        self._closing_takes, self._closing_raises = closing_takes, closing_raises
        self.reads = self.bytes = self.closes = 0

    def __aiter__(self):
        return self

    async def __anext__(self):
        for step in self._steps:
            if step is FOREVER:
                await asyncio.Future()
            elif isinstance(step, BaseException):
                raise step
            elif isinstance(step, int | float):
                await asyncio.sleep(step)
            else:
                self.reads += 1
                self.bytes += len(step)
                return step
        raise StopAsyncIteration

    async def aclose(self):
        await turns(self._closing_takes)
        self.closes += 1
        if self._closing_raises:
            raise self._closing_raises


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def until_still(measure, quiet=200):
    """The value, once it has stayed the same for many turns of the loop."""
    for _ in range(200):
        before = measure()
        await turns(quiet)
        if measure() == before:
            return before
    pytest.fail("it never came to rest")


async def read_all(stream):
    """The events, and the error if there is one."""
    events = []
    try:
        async for event in stream:
            events.append(event)
    except StreamError as error:
        return events, error
    return events, None


async def decoded(steps, protocol="chat", **options):
    async with pipeline.decode(Source(steps), protocol, **options) as stream:
        return await read_all(stream)


async def result_of(steps, protocol="chat", **options):
    async with pipeline.decode(Source(steps), protocol, **options) as stream:
        return await stream.result()


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, TextDelta))


def unchanged():
    return lambda event: event


def unhurried():
    async def process(event):
        await asyncio.sleep(0)
        return event

    return process


@contextmanager
def _recorded_complaints(loop):
    complaints, before = [], loop.get_exception_handler()
    loop.set_exception_handler(lambda _, context: complaints.append(context))
    try:
        yield complaints
    finally:
        loop.set_exception_handler(before)


@asynccontextmanager
async def nothing_left():
    """No task or timer outlives the block, and nothing is reported to the loop. uvloop does not show its timers."""
    loop = asyncio.get_running_loop()

    def timers():
        return {id(timer) for timer in getattr(loop, "_scheduled", ()) if not timer.cancelled()}

    tasks_before, timers_before = asyncio.all_tasks(), timers()
    with _recorded_complaints(loop) as complaints:
        yield
    assert asyncio.all_tasks() <= tasks_before
    assert timers() <= timers_before
    assert complaints == []

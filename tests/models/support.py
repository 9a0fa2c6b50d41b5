import asyncio

import pytest

import pipeline
from pipeline import Completed, Request, Result, Started, Stream, StreamError, Text, TextDelta, Usage
from pipeline.testing import FakeModel

PROTOCOLS = ["chat", "responses", "anthropic", "gemini"]
ASK = Request.from_prompt("Hi")
ON_SOCKETS = [pytest.mark.usefixtures("nothing_left")]
ON_A_VIRTUAL_CLOCK = [*ON_SOCKETS, pytest.mark.looptime]


def endpoint(upstream, protocol="chat", **options):
    return pipeline.Endpoint(**{"protocol": protocol, "base_url": upstream.base_url(protocol), "model": "m", **options})


def refusal(status=503, message="down", **options):
    return StreamError("provider", message, status=status, **options)


def answer(text, *counts):
    return Result([Text(text)], usage=Usage(*counts))


def now():
    return asyncio.get_running_loop().time()


def tries(result):
    return [(attempt.step, attempt.number, attempt.model, attempt.outcome) for attempt in result.attempts]


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, TextDelta))


def last_prompt(model):
    return model.requests[-1].messages[-1].parts[0].text


async def streamed(model, request=ASK, **options):
    """The result of a streamed call, whose events are checked against it."""
    async with model.stream(request, **options) as stream:
        events = [event async for event in stream]
    assert [at for at, event in enumerate(events) if isinstance(event, Started)] == [0]
    assert [event for event in events if isinstance(event, Completed)] == [events[-1]] == [Completed(stream.partial)]
    assert text_of(events) == stream.partial.text
    return stream.partial


async def generated(model, request=ASK, **options):
    return await model.generate(request, **options)


both_ways = pytest.mark.parametrize("ask", [streamed, generated])


async def failure(awaitable, kind=StreamError):
    with pytest.raises(kind) as caught:
        await awaitable
    return caught.value


async def until_failure(model, request=ASK, **options):
    """The events of a stream that fails after its first content, and its error."""
    events = []
    async with model.stream(request, **options) as stream:
        with pytest.raises(StreamError) as caught:
            async for event in stream:
                events.append(event)
    return events, caught.value


class Watched(FakeModel):
    """Notes when each of its answers began, and when each was closed. Closing takes `linger` seconds."""

    def __init__(self, *turns, linger=0, **options):
        super().__init__(*turns, **options)
        self.began, self.closed, self.linger = [], [], linger

    def answer(self, request, call):
        self.began.append(now())
        return Stream.from_events(_Closing(self, super().answer(request, call)))


class _Closing:
    def __init__(self, model, stream):
        self.model, self.stream = model, stream

    def __aiter__(self):
        return self

    async def __anext__(self):
        return await anext(await self.stream.__aenter__())

    async def aclose(self):
        await self.stream.aclose()
        await asyncio.sleep(self.model.linger)
        self.model.closed.append(now())

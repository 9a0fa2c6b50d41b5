"""The three timeouts, on a virtual clock."""

import asyncio
import itertools
import math

import pytest

import pipeline
from tests.runtime.support import (
    ENDING,
    FOREVER,
    Source,
    configured,
    decoded,
    every_wiring,
    nothing_left,
    read_all,
    say,
    text_of,
)

PING = b": ping\n\n"
LIMITS = {"first_event": 30, "idle": 10, "total": 100}


def every(seconds, read):
    return [seconds, read] * 200


@every_wiring
@pytest.mark.looptime
@pytest.mark.parametrize(
    ("steps", "key", "at", "text"),
    [
        ([FOREVER], "first_event", 30, ""),
        (every(4, PING), "first_event", 30, ""),
        ([b"data: {", *every(4, b" ")], "first_event", 30, ""),
        ([1, *say("a"), FOREVER], "idle", 11, "a"),
        ([25, *say("a"), 9, *say("b"), FOREVER], "idle", 44, "ab"),
        ([*say("a"), *every(3, b"")], "idle", 10, "a"),
        ([*say("a"), *every(9, PING)], "total", 100, "a"),
        (every(9, say("a")[0]), "total", 100, "a" * 11),
    ],
)
async def test_each_timeout_fires_on_time_and_names_its_setting(wiring, steps, key, at, text):
    clock, source = asyncio.get_running_loop().time, Source(steps)
    began = clock()
    async with nothing_left(), pipeline.decode(source, "chat", config=configured(wiring, **LIMITS)) as stream:
        events, error = await read_all(stream)
        assert clock() - began == pytest.approx(at, abs=0.01)
    assert (error.kind, error.retryable, source.closes) == ("timeout", True, 1)
    assert f"timeouts.{key} ({LIMITS[key]} s)" in str(error)
    assert text_of(events) == error.partial.text == text


@every_wiring
@pytest.mark.looptime
@pytest.mark.parametrize("count", [3, 500])
async def test_a_slow_consumer_is_not_an_idle_upstream(wiring, count):
    source = Source([*say(*"x" * count), *ENDING])
    async with pipeline.decode(source, "chat", config=configured(wiring, **LIMITS)) as stream:
        await asyncio.sleep(90)
        events, error = await read_all(stream)
    assert (text_of(events), error) == ("x" * count, None)


@every_wiring
@pytest.mark.looptime
async def test_a_slow_stage_is_not_an_idle_upstream(wiring):
    async def slow(event):
        await asyncio.sleep(40)
        return event

    config = configured(wiring, first_event=30, idle=10)
    events, error = await decoded([*say(*"abcdefghijkl"), *ENDING], config=config, stages=[lambda: slow])
    assert (text_of(events), error) == ("abcdefghijkl", None)


@every_wiring
@pytest.mark.looptime
async def test_an_idle_timeout_waits_behind_the_events_of_a_stalled_consumer(wiring):
    source = Source([*say("a", "b"), FOREVER])
    async with pipeline.decode(source, "chat", config=configured(wiring, **LIMITS)) as stream:
        await asyncio.sleep(11)
        assert source.closes == 1
        events, error = await read_all(stream)
    assert (text_of(events), error.kind) == ("ab", "timeout")


@every_wiring
@pytest.mark.looptime
async def test_the_total_timeout_skips_the_queues_and_a_stuck_stage(wiring):
    async def stuck(event):
        if getattr(event, "text", "") == "b":
            await asyncio.Future()
        return event

    source = Source([*say("a", *"b" * 500), FOREVER])
    config = configured(wiring, **LIMITS)
    async with nothing_left(), pipeline.decode(source, "chat", config=config, stages=[lambda: stuck]) as stream:
        while await anext(stream) != pipeline.TextDelta(0, "a"):
            pass
        await asyncio.sleep(101)
        assert source.closes == 1
        events, error = await read_all(stream)
    assert events == []
    assert "timeouts.total" in str(error)
    assert error.partial.text == "a"


@pytest.mark.looptime
async def test_a_timeout_does_not_wait_for_the_source_to_clean_up():
    async def source():
        try:
            yield say("a")[0]
            await asyncio.Future()
        finally:
            await asyncio.sleep(3)

    async with pipeline.decode(source(), config=configured(**LIMITS)) as stream, asyncio.timeout(11):
        _, error = await read_all(stream)
    assert "timeouts.idle" in str(error)


@pytest.mark.looptime
async def test_infinite_timeouts_never_fire():
    config = configured(first_event=math.inf, idle=math.inf, total=math.inf)
    events, error = await decoded([5000, *say("a"), 5000, *ENDING], config=config)
    assert (text_of(events), error) == ("a", None)


@every_wiring
@pytest.mark.parametrize(
    ("start", "read", "key"),
    [([], b"", "first_event"), ([], PING, "first_event"), (say("a"), b"", "idle"), (say("a"), PING, "total")],
)
async def test_a_source_that_never_waits_does_not_defeat_a_timeout(wiring, start, read, key):
    config = configured(wiring, **{"total": 20, key: 0.02})
    _, error = await decoded(itertools.chain(start, itertools.repeat(read)), config=config)
    assert f"timeouts.{key}" in str(error)

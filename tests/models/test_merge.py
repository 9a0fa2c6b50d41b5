import asyncio
from collections import defaultdict
from contextlib import suppress

import pytest

import pipeline
from pipeline import Completed, ConfigError, PipelineError, Result, Stream, StreamError, TextDelta, merge
from pipeline.testing import FakeModel
from tests.models.support import ASK, ON_A_VIRTUAL_CLOCK, Watched, failure, now, refusal, text_of

pytestmark = ON_A_VIRTUAL_CLOCK


def texts(items):
    return [(origin, event.text) for origin, event in items if isinstance(event, TextDelta)]


async def read(streams, **options):
    async with merge(streams, **options) as merged:
        return [item async for item in merged]


async def test_events_come_as_they_arrive_tagged_by_key_or_position():
    a, b = FakeModel([1, "a1", 2, "a3"]), FakeModel([2, "b2"])
    assert texts(await read({"a": a.stream(ASK), "b": b.stream(ASK)})) == [("a", "a1"), ("b", "b2"), ("a", "a3")]
    assert texts(await read(model.stream(ASK) for model in (a, b))) == [(0, "a1"), (1, "b2"), (0, "a3")]
    assert await read([]) == []


@pytest.mark.parametrize("limit", [None, 1, 40])
async def test_each_of_many_streams_arrives_whole_and_in_order(limit):
    streams = [FakeModel([f"{at} one", at % 3, " two"]).stream(ASK) for at in range(300)]
    events = defaultdict(list)
    for origin, event in await read(streams, limit=limit):
        events[origin].append(event)
    assert [text_of(events[at]) for at in range(300)] == [f"{at} one two" for at in range(300)]
    assert [events[at][-1] for at in range(300)] == [Completed(stream.partial) for stream in streams]


@pytest.mark.parametrize(
    ("limit", "starts"), [(1, [0, 5, 6, 7]), (2, [0, 0, 1, 2]), (9, [0, 0, 0, 0]), (None, [0, 0, 0, 0])]
)
async def test_a_stream_starts_as_soon_as_the_limit_has_room(limit, starts):
    model, began = Watched([5, "slow"], [1, "quick"]), now()
    await read([model.stream(ASK) for _ in range(4)], limit=limit)
    assert [at - began for at in model.began] == pytest.approx(starts)


class Flood:
    """Events that never wait and never end."""

    sent = 0
    closed = False

    def __aiter__(self):
        return self

    async def __anext__(self):
        self.sent += 1
        return TextDelta(0, "x")

    async def aclose(self):
        self.closed = True


async def test_a_flood_is_held_back_by_a_stalled_consumer_and_does_not_crowd_out_the_others():
    flood = Flood()
    small = pipeline.Config(runtime=pipeline.Runtime(read_ahead_bytes=50))
    streams = {"flood": Stream.from_events(flood, config=small), "quiet": FakeModel([1, "here"]).stream(ASK)}
    async with merge(streams) as merged:
        await asyncio.sleep(2)
        assert flood.sent < 200
        first = [await anext(merged) for _ in range(100)]
    assert ("quiet", "here") in texts(first)


async def test_an_error_is_raised_after_its_events_and_ends_the_others():
    other, waiting, began, seen = Watched([60, "late"]), FakeModel("never"), now(), []
    streams = [FakeModel(["half", 1, refusal()]).stream(ASK), other.stream(ASK), waiting.stream(ASK)]
    async with merge(streams, limit=2) as merged:
        with pytest.raises(StreamError) as caught:
            async for item in merged:
                seen.append(item)
        assert other.closed == pytest.approx([began + 1])
        assert [item async for item in merged] == []
    assert (texts(seen), caught.value.partial.text, waiting.requests) == ([(0, "half")], "half", [])


async def test_of_errors_that_come_together_one_is_raised_and_no_group():
    assert (await failure(read([FakeModel([1, refusal()]).stream(ASK) for _ in range(40)]))).status == 503


async def test_with_return_errors_an_error_is_its_streams_last_item():
    turns = {"early": refusal(429), "late": ["half", refusal(500)], "fine": [5, "ok"]}
    last = dict(await read({key: FakeModel(turn).stream(ASK) for key, turn in turns.items()}, return_errors=True))
    assert (last["early"].status, last["late"].status, last["fine"].result.text) == (429, 500, "ok")


@pytest.mark.parametrize("how", ["break", "raise", "timeout"])
async def test_leaving_early_closes_every_stream_even_those_that_never_had_a_turn(how):
    running, entering, unread = Watched(["a", 60], linger=1), Watched([60], linger=1), Flood()
    streams, began = [running.stream(ASK), entering.stream(ASK), Stream.from_events(unread)], now()
    with suppress(KeyError, TimeoutError):
        async with asyncio.timeout(0.5), merge(streams, limit=2) as merged:
            async for _ in merged:
                if how == "break":
                    break
                if how == "raise":
                    raise KeyError
    assert running.closed == entering.closed == pytest.approx([now()])
    assert now() - began == pytest.approx(1.5 if how == "timeout" else 1)
    assert (unread.closed, unread.sent, streams[0].partial.text) == (True, 0, "a")


async def test_a_cancelled_wait_for_the_next_item_loses_nothing():
    async with merge([FakeModel([5, "late"]).stream(ASK)]) as merged:
        await failure(asyncio.wait_for(anext(merged), 1), TimeoutError)
        assert texts([item async for item in merged]) == [(0, "late")]


async def test_misuse_is_told():
    stream = Stream.from_events(Result())
    for streams, options in [([stream], {"limit": 0}), (stream, {}), ([FakeModel("x")], {}), ([stream, stream], {})]:
        with pytest.raises(ConfigError):
            merge(streams, **options)
    assert "async with" in str(await failure(anext(merge([stream])), PipelineError))

"""Events flow the same way through every wiring, and only as fast as they are taken."""

import asyncio
import itertools

import pytest
import uvloop
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeline
from pipeline import (
    ArgumentsDelta,
    Completed,
    ConfigError,
    PartEnded,
    PartStarted,
    PipelineError,
    ReasoningDelta,
    Started,
    TextDelta,
)
from tests.runtime.support import (
    DONE,
    ENDING,
    FAILURE,
    FOREVER,
    WIRINGS,
    WORDS,
    Source,
    call,
    chunk,
    configured,
    decoded,
    every_wiring,
    nothing_left,
    read_all,
    say,
    text_of,
    turns,
    unchanged,
    unhurried,
    until_still,
)

BODY = b"".join(
    [
        chunk({"reasoning_content": "Hm"}),
        *say("Grüß ", "dich 🙂"),
        call('{"a"', "f"),
        call(": 1}"),
        chunk({}, "tool_calls"),
        DONE,
    ]
)


async def test_a_stream_is_a_start_then_parts_then_one_completion():
    events, error = await decoded([BODY])
    assert error is None
    assert [type(event) for event in events] == [
        Started,
        *(PartStarted, ReasoningDelta, PartEnded),
        *(PartStarted, TextDelta, TextDelta, PartEnded),
        *(PartStarted, ArgumentsDelta, ArgumentsDelta, PartEnded),
        Completed,
    ]
    result = events[-1].result
    assert (result.reasoning, result.text, result.finish_reason) == ("Hm", "Grüß dich 🙂", "tool_calls")
    assert result.tool_calls[0].input == {"a": 1}


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    length=st.just(len(BODY)) | st.integers(0, len(BODY)),
    cuts=st.lists(st.integers(0, len(BODY)), max_size=30),
    wiring=st.sampled_from(list(WIRINGS.values())),
    sizes=st.fixed_dictionaries(
        {}, optional={"read_bytes": st.integers(1, 50), "read_ahead_bytes": st.integers(1, 400)}
    ),
    stages=st.lists(st.sampled_from([unchanged, unhurried]), max_size=2),
    source_waits=st.booleans(),
    consumer_turns=st.sampled_from([0, 1, 40]),
)
def test_any_wiring_split_pace_and_cut_give_the_same_events_and_ending(
    run, length, cuts, wiring, sizes, stages, source_waits, consumer_turns
):
    body = BODY[:length]
    pieces = [body[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), len(BODY)])]
    steps = [step for piece in pieces for step in ([0, piece] if source_waits else [piece])]

    async def main():
        expected, failure = await decoded([body])
        events = []
        config = configured(wiring | sizes, total=20)
        async with nothing_left(), pipeline.decode(Source(steps), "chat", config=config, stages=stages) as stream:
            try:
                async for event in stream:
                    events.append(event)
                    await turns(consumer_turns)
            except pipeline.StreamError:
                pass
        assert events == expected
        assert str(stream.error) == str(failure)
        assert stream.partial == (failure.partial if failure else expected[-1].result)
        assert failure or stream.partial.tool_calls[0].input == {"a": 1}

    run(main())


@every_wiring
@pytest.mark.parametrize("stages", [[], [unhurried]])
async def test_an_event_arrives_before_the_next_read_is_offered(wiring, stages):
    seen = asyncio.Queue()

    async def source():
        for word in WORDS:
            yield say(word)[0]
            assert await seen.get() == word
        yield b"".join(ENDING)

    async with pipeline.decode(source(), "chat", config=configured(wiring, total=20), stages=stages) as stream:
        async for event in stream:
            if isinstance(event, TextDelta):
                seen.put_nowait(event.text)
    assert stream.partial.text == "".join(WORDS)


@every_wiring
@pytest.mark.parametrize("stages", [[], [unhurried, unchanged]])
@pytest.mark.parametrize("word", ["x", "x" * 10_000])
async def test_a_stalled_consumer_stops_the_reading_until_it_returns(wiring, stages, word):
    frame = say(word)[0]
    source = Source([frame] * 600 + ENDING)
    config = configured({**wiring, "read_ahead_bytes": 20_000})
    async with pipeline.decode(source, "chat", config=config, stages=stages) as stream:
        assert 0 < await until_still(lambda: source.bytes) <= 20_000 + len(frame)
        events, error = await read_all(stream)
    assert (text_of(events), error) == (word * 600, None)


@every_wiring
async def test_a_stalled_stage_stops_the_reading_though_the_consumer_waits(wiring):
    gate = asyncio.Event()

    async def gated(event):
        await gate.wait()
        return event

    frame = say("x" * 1000)[0]
    source = Source([frame] * 200 + ENDING)
    config = configured({**wiring, "read_ahead_bytes": 20_000})
    async with pipeline.decode(source, "chat", config=config, stages=[lambda: gated]) as stream:
        waiting = asyncio.create_task(stream.result())
        assert 0 < await until_still(lambda: source.bytes) <= 20_000 + len(frame)
        gate.set()
        assert (await waiting).text == "x" * 200_000


@every_wiring
async def test_reading_stays_near_a_slow_consumer(wiring):
    frame = say("x" * 1000)[0]
    source, taken = Source([frame] * 150 + ENDING), 0
    async with pipeline.decode(source, "chat", config=configured({**wiring, "read_ahead_bytes": 10_000})) as stream:
        async for event in stream:
            taken += isinstance(event, TextDelta) * len(frame)
            await turns(20)
            # One read-ahead is in the consumer's hands, and one more in the pipeline.
            assert source.bytes - taken <= 2 * (10_000 + len(frame))
    assert taken == 150 * len(frame)


@every_wiring
async def test_a_frame_larger_than_the_read_ahead_passes(wiring):
    events, error = await decoded([*say("a", "b" * 700_000, "c"), *ENDING], config=configured(wiring))
    assert (text_of(events), error) == ("a" + "b" * 700_000 + "c", None)


@every_wiring
@pytest.mark.parametrize("read", [b"", b": ping\n\n", b"\n", chunk({}), say("x")[0]])
async def test_a_source_that_never_waits_lets_other_tasks_run(wiring, read):
    source = Source(itertools.repeat(read, 100_000))
    async with pipeline.decode(source, "chat", config=configured(wiring)) as stream:
        waiting = asyncio.create_task(read_all(stream))
        await turns(10)
        assert 0 < source.reads < 1000
    await waiting


@every_wiring
@pytest.mark.parametrize(("last", "kind"), [(FAILURE, "provider"), (OSError("cut"), "network")])
async def test_a_failure_closes_the_source_at_once_and_comes_after_the_earlier_events(wiring, last, kind):
    source = Source([*say("a", "b"), last, FOREVER])
    async with nothing_left(), pipeline.decode(source, "chat", config=configured(wiring)) as stream:
        assert await until_still(lambda: source.closes) == 1
        events, error = await read_all(stream)
    assert (text_of(events), error.kind, error.partial.text) == ("ab", kind, "ab")
    assert error.partial.finish_reason is None
    assert stream.error is error


@every_wiring
@pytest.mark.parametrize(
    ("steps", "kind", "words"),
    [
        ([], "truncated", "empty"),
        ([b"<html>\n<body>Bad gateway</body>\n"], "malformed", "<html>"),
        (["text"], "malformed", "must give bytes, not str"),
        ([TimeoutError()], "timeout", "TimeoutError"),
        ([asyncio.CancelledError()], "network", "cancelled"),
        ([b"data: ", *[b"x" * 1000] * 20, FOREVER], "limit", "frame_bytes"),
        ([*(call("{}", "f", index) for index in range(9)), FOREVER], "limit", "limits.parts"),
        ([b"data: " + b"[" * 900 + b"\n\n", FOREVER], "limit", "json_depth"),
    ],
)
async def test_bad_input_ends_in_one_clear_error(wiring, steps, kind, words):
    source = Source(steps)
    config = configured(wiring, {"frame_bytes": 5000, "parts": 5})
    async with nothing_left(), pipeline.decode(source, "chat", config=config) as stream:
        events, error = await read_all(stream)
        assert (await read_all(stream)) == ([], error)
    assert (error.kind, source.closes) == (kind, 1)
    assert words in str(error)
    assert Completed not in map(type, events)


@every_wiring
async def test_an_exception_inside_a_built_in_stage_comes_after_the_earlier_events(wiring):
    def random_id():
        raise RuntimeError("no entropy")

    anonymous = chunk({"tool_calls": [{"index": 0, "function": {"name": "f"}}]})
    events, error = await decoded([*say("a"), anonymous, *ENDING], config=configured(wiring), random_id=random_id)
    assert (text_of(events), error.partial.text, type(error.__cause__)) == ("a", "a", RuntimeError)


async def test_a_source_may_reuse_its_buffer():
    async def source():
        buffer = bytearray()
        for frame in [*say("a", "b"), *ENDING]:
            buffer[:] = frame
            yield buffer

    async with pipeline.decode(source(), config=configured(WIRINGS["queued"])) as stream:
        assert (await stream.result()).text == "ab"


async def test_events_batches_and_result_can_be_mixed():
    expected, _ = await decoded([BODY])
    async with pipeline.decode(Source([BODY])) as stream:
        events = [await anext(stream), *[event async for batch in stream.batches() for event in batch]]
        assert events == expected
        assert await stream.result() == await stream.result() == expected[-1].result


async def test_misuse_is_named():
    with pytest.raises(ConfigError, match="async iterable of bytes"):
        pipeline.decode(BODY)
    with pytest.raises(ConfigError, match="is not one of"):
        pipeline.decode(Source([]), "soap")
    stream = pipeline.decode(Source([FOREVER]))
    with pytest.raises(PipelineError, match="async with"):
        await anext(stream)
    async with stream:
        waiting = asyncio.create_task(read_all(stream))
        await turns(1)
        with pytest.raises(PipelineError, match="one consumer"):
            await anext(stream)
    assert "closed before its end" in str((await waiting)[1])

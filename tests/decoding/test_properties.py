import asyncio
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeline
from pipeline.parts import streamed_text
from tests.decoding.cases import CASES
from tests.wire import PROTOCOLS, cut_every, decoded, payloads, relayed, saying, sse

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)
QUEUED = pipeline.Config(runtime=pipeline.Runtime(direct_handoff=False, mailbox_size=1))
ODD_VALUES = [None, "", "x", "\ud83d", 0, -1, 1.5, 10**30, True, [], [None], [{}], ["x"], {}, {"a": 1}]

# Drawing a position keeps the cases out of hypothesis's labels, which are slow to make for large values.
cases = st.integers(0, len(CASES) - 1).map(CASES.__getitem__)


def summary(outcome):
    return outcome.events, outcome.result, str(outcome.error)


@seeded
@given(cases, st.lists(st.floats(0, 1), max_size=12), st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_any_split_and_any_line_end_give_the_same_result(named, places, line_end):
    protocol, case = named
    body = case.body.replace(b"\n", line_end)
    cuts = [0, *sorted(int(place * len(body)) for place in places), len(body)]
    pieces = [body[start:end] for start, end in itertools.pairwise(cuts)]
    assert summary(decoded(pieces, protocol)) == summary(decoded(case.body, protocol))


@seeded
@given(cases, st.integers(1, 300))
def test_both_hand_off_modes_agree(named, size):
    protocol, case = named
    pieces = cut_every(size, case.body)
    assert summary(decoded(pieces, protocol, QUEUED)) == summary(decoded(pieces, protocol))


@settings(seeded, max_examples=40)
@given(st.sampled_from(PROTOCOLS), st.lists(st.text("aé🐢", min_size=1), min_size=1, max_size=5), st.booleans())
def test_an_event_arrives_without_waiting_for_the_next_read(protocol, texts, direct):
    texts = [f"#{text}" for text in texts]

    async def run():
        arrived = asyncio.Queue()

        async def source():
            for frame in saying(protocol, *texts).split(b"\n\n")[:-1]:
                yield frame + b"\n\n"
                if b"#" in frame and b"output_item.done" not in frame:
                    # If the delta needs another read, this wait ends as a timeout of the stream.
                    await arrived.get()

        config = pipeline.Config(runtime=pipeline.Runtime(direct_handoff=direct), timeouts=pipeline.Timeouts(idle=10))
        async with pipeline.decode(source(), protocol, config=config) as stream:
            async for event in stream:
                if isinstance(event, pipeline.TextDelta):
                    arrived.put_nowait(event)
            return await stream.result()

    assert asyncio.run(run()).text == "".join(texts)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_cut_at_any_byte_gives_an_error_with_the_text_so_far_or_the_whole_text(protocol):
    body = saying(protocol, "Aé", "B")
    for end in range(len(body)):
        outcome = decoded(body[:end], protocol)
        assert outcome.result.text in (("", "Aé", "AéB") if outcome.error else ("AéB",))
        assert outcome.error is None or outcome.error.kind == "truncated", body[:end]


@seeded
@given(cases, st.sampled_from(PROTOCOLS), st.floats(0.5, 1))
def test_any_truncation_of_a_well_formed_stream_gives_an_error_or_the_whole_content(named, target, share):
    body = relayed(named[1].body, target, named[0])
    cut = decoded(body[: int(share * len(body))], target)
    content = lambda outcome: list(map(streamed_text, outcome.result.parts))  # noqa: E731
    assert cut.error or content(cut) == content(decoded(body, target))


def places_in(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


@seeded
@given(cases, st.randoms(use_true_random=False), st.sampled_from(PROTOCOLS))
def test_damaged_frames_crash_neither_decoding_nor_encoding(named, random, target):
    protocol, case = named
    frames = payloads(relayed(case.body, protocol, protocol, created=1, random_id=lambda: "r"))
    frames.insert(random.randrange(len(frames)), random.choice(frames))
    del frames[random.randrange(len(frames))]
    for holder, key in random.choices([place for frame in frames for place in places_in(frame)], k=3):
        holder[key] = random.choice(ODD_VALUES)
    body = sse(
        *({key: value for key, value in frame.items() if (key, value) != ("type", "\ud83d")} for frame in frames)
    )
    outcome, again = decoded(body, protocol), decoded(relayed(body, target, protocol), target)
    assert again.error or not outcome.error

import asyncio
import gc

import looptime
import psutil
import pytest
import uvloop
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeline
from pipeline import Budget, Hedge, Mixture, Retry, Router, StreamError, Usage
from pipeline.testing import Reply, ScriptedUpstream
from tests.models.servers import port_of
from tests.models.support import ASK, Watched, answer, endpoint, refusal

TURNS = [[answer("ok", 1)], [1, answer("ok", 1)], ["word " * 30, 1, "more"], [refusal()], [1, "a", refusal()], [9]]
shapes = st.recursive(
    st.tuples(st.just("leaf"), st.sampled_from(TURNS), st.integers(0, 1)),
    lambda inner: st.tuples(
        st.sampled_from(["retry", "router", "hedge", "mixture", "fail_fast", "quorum", "deadline"]),
        st.lists(inner, min_size=2, max_size=3),
    ),
    max_leaves=7,
)


def build(shape, leaves):
    if shape[0] == "leaf":
        leaves.append(Watched(shape[1], linger=shape[2]))
        return leaves[-1]
    first, *rest = children = [build(child, leaves) for child in shape[1]]
    return {
        "retry": lambda: Retry(first, attempts=2, backoff=0),
        "router": lambda: Router(children),
        "hedge": lambda: Hedge(children, delay=1),
        "mixture": lambda: Mixture(rest, first),
        "fail_fast": lambda: Mixture(children, first, on_failure="fail_fast"),
        "quorum": lambda: Mixture(children, first, quorum=1),
        "deadline": lambda: Mixture(children, first, deadline=1),
    }[shape[0]]()


async def consume(stream, merged=False):
    """Reads to the end, and then waits, so that only a cancellation can end it."""
    if merged:
        async with pipeline.merge([stream], return_errors=True) as items:
            async for _ in items:
                pass
    else:
        try:
            async with stream:
                await stream.result()
        except StreamError:
            pass
    await asyncio.Future()


async def cancel_after(coroutine, *gaps):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    for seconds, turns in gaps:
        await asyncio.sleep(seconds)
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
    await asyncio.wait([task], timeout=100)
    assert task.cancelled()


def run_quietly(coroutine, make_loop):
    """Fails if the loop is told of an exception that nobody saw, or of something unclosed."""
    complaints = []
    with asyncio.Runner(loop_factory=make_loop) as runner:
        runner.get_loop().set_exception_handler(lambda loop, context: complaints.append(context))
        runner.run(coroutine)
        gc.collect(1)
    assert complaints == []


def virtual_loop():
    return looptime.patch_event_loop(asyncio.new_event_loop(), noop_cycles=0)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    shapes,
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 25)), min_size=1, max_size=2),
    st.booleans(),
    st.booleans(),
)
def test_cancelling_any_nesting_at_any_point_leaves_no_task_source_or_budget(shape, gaps, whole, merged):
    async def check():
        leaves, budget = [], Budget()
        stream = build(shape, leaves).stream(ASK, whole=whole, budget=budget)
        await cancel_after(consume(stream, merged), *gaps)
        # If it was closing the stream that was cancelled, this finishes the wait.
        await stream.aclose()
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert [len(leaf.closed) for leaf in leaves] == [len(leaf.began) for leaf in leaves]
        assert budget.used == 0
        attempts = stream.partial.attempts
        assert len(attempts) == sum(len(leaf.began) for leaf in leaves)
        assert "running" not in [each.outcome for each in attempts]
        spent = sum((each.usage for each in attempts), Usage())
        assert (stream.partial.usage.input_tokens or 0) <= (spent.input_tokens or 0)

    run_quietly(check(), virtual_loop)


@pytest.mark.parametrize("make_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
@pytest.mark.parametrize("opened", [False, True])
def test_cancelling_at_each_turn_of_the_loop_leaves_no_socket(make_loop, opened):
    def sockets_to(upstream):
        return [each for each in psutil.Process().net_connections() if each.raddr[1:] == (port_of(upstream),)]

    async def check():
        budget, outcomes = Budget(), set()
        async with ScriptedUpstream(lambda got: Reply("a b c d", fault="stall" if got.stream else None)) as upstream:
            leaf = endpoint(upstream)
            model = Mixture([leaf, Hedge([leaf, leaf], delay=0)], Retry(Router([leaf])))

            async def use(stream):
                if opened:
                    async with model:
                        await consume(stream)
                else:
                    await consume(stream)

            for turns in range(120):
                stream = model.stream(ASK, budget=budget)
                await cancel_after(use(stream), (0, turns))
                outcomes.add(bool(stream.partial.text))
            await asyncio.wait_for(upstream.idle(), 10)
            await asyncio.sleep(0.05)
            assert sockets_to(upstream) == []
        await asyncio.sleep(0.05)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert (budget.used, outcomes) == (0, {False, True})

    run_quietly(check(), make_loop)

import asyncio

import pytest

from pipeline import Hedge, Mixture, Usage, UsageUpdated
from pipeline.testing import FakeModel, Reply, ScriptedUpstream
from tests.models.support import (
    ASK,
    ON_SOCKETS,
    Watched,
    answer,
    both_ways,
    endpoint,
    failure,
    now,
    refusal,
    streamed,
    tries,
    until_failure,
)

pytestmark = ON_SOCKETS
virtual = pytest.mark.looptime


@virtual
async def test_content_within_the_delay_starts_no_other_model():
    spare = FakeModel("B")
    assert (await streamed(Hedge([FakeModel([1.9, "A", 10, " more"]), spare], delay=2))).text == "A more"
    assert spare.requests == []


@virtual
@both_ways
async def test_the_first_with_content_wins_and_the_losers_show_only_in_the_attempts(ask):
    a = Watched([UsageUpdated(Usage(50)), 60, "A"], name="a")
    b, c = Watched([3, answer("B", 1, 2)], name="b"), Watched([60, "C"], name="c")
    result = await ask(Hedge([a, b, c], delay=2))
    began = a.began[0]
    assert [at - began for at in b.began + c.began + a.closed + c.closed] == pytest.approx([2, 4, 5, 5])
    assert (result.text, result.usage) == ("B", Usage(1, 2))
    assert tries(result) == [
        ("hedge 1", 1, "a", "cancelled"),
        ("hedge 2", 1, "b", "completed"),
        ("hedge 3", 1, "c", "cancelled"),
    ]
    assert [each.usage for each in result.attempts] == [Usage(50), Usage(1, 2), Usage()]
    assert [each.time_to_first_content for each in result.attempts] == [None, pytest.approx(3), None]


@virtual
async def test_the_first_model_can_still_win_after_the_next_has_started():
    result = await streamed(Hedge([FakeModel([3, "A"]), FakeModel([2, "B"])], delay=2))
    assert (result.text, [each.outcome for each in result.attempts]) == ("A", ["completed", "cancelled"])


@virtual
async def test_a_failure_starts_the_next_model_at_once():
    began = now()
    assert (await streamed(Hedge([FakeModel([1, refusal()]), FakeModel("B")], delay=60))).text == "B"
    assert now() - began == pytest.approx(1)


@virtual
async def test_a_tie_has_one_winner_and_the_other_is_closed_before_the_consumer_sees_it():
    models = [Watched([2, "A", 9], linger=1), Watched([1, "B", 9], linger=1)]
    async with Hedge(models, delay=1).stream(ASK) as stream:
        assert sorted(each.outcome for each in stream.partial.attempts) == ["cancelled", "running"]
        assert sorted(len(model.closed) for model in models) == [0, 1]


@virtual
async def test_a_loser_that_is_busy_with_a_deadline_of_its_own_is_cancelled_too():
    aggregator = FakeModel("M")
    mixture = Mixture([FakeModel("quick"), Watched([60], linger=1)], aggregator, deadline=2)
    assert (await streamed(Hedge([mixture, FakeModel([1.5, "B"])], delay=1))).text == "B"
    assert aggregator.requests == []


@virtual
async def test_the_winners_later_failure_is_the_streams():
    _, error = await until_failure(Hedge([FakeModel([5, "A"]), FakeModel(["B", 1, refusal()])], delay=1))
    assert (error.partial.text, [each.outcome for each in error.attempts]) == ("B", ["cancelled", "failed"])


@virtual
async def test_when_all_fail_the_error_holds_every_attempt():
    error = await failure(streamed(Hedge([FakeModel([5, refusal(500)]), FakeModel(refusal(429))], delay=1)))
    assert [(each.status, each.outcome) for each in error.attempts] == [(500, "failed"), (429, "failed")]
    assert sorted(cause.status for cause in error.causes) == [429, 500]


@pytest.mark.parametrize("slow_reply", [Reply("A", delay=60), Reply("A", fault="stall", at=1)])
async def test_the_losers_connection_is_closed(slow_reply):
    async def once_the_other_is_waiting(request):
        while not slow.requests:
            await asyncio.sleep(0.005)
        return Reply("B B B B", fault="stall")

    async with (
        ScriptedUpstream(slow_reply) as slow,
        ScriptedUpstream(once_the_other_is_waiting) as quick,
        Hedge([endpoint(slow), endpoint(quick)], delay=0.01) as hedge,
        hedge.stream(ASK),
    ):
        await asyncio.wait_for(slow.idle(), 10)
        assert (len(slow.requests), quick.open_streams) == (1, 1)

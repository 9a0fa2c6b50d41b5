import asyncio
import json

import pytest
from msgspec.structs import replace

import pipeline
from pipeline import (
    FinishReason,
    Message,
    Mixture,
    Notice,
    ProviderItem,
    Reasoning,
    Request,
    Result,
    Retry,
    Router,
    Text,
    TextDelta,
    Tool,
    ToolCall,
    Usage,
    UsageUpdated,
)
from pipeline.testing import FakeModel, Reply, ScriptedUpstream
from tests.models.support import (
    ASK,
    ON_SOCKETS,
    PROTOCOLS,
    Watched,
    answer,
    both_ways,
    endpoint,
    failure,
    last_prompt,
    now,
    refusal,
    streamed,
    tries,
    until_failure,
)

pytestmark = ON_SOCKETS
virtual = pytest.mark.looptime
WITH_TOOLS = Request.from_prompt("Hi", system="Be brief.", tools=[Tool("f")], tool_choice="required", temperature=0.5)


@virtual
@both_ways
async def test_references_run_at_once_and_their_texts_go_in_configured_order_into_one_message(ask):
    references = [FakeModel([3, "Slow."], name="a"), FakeModel([1, Reasoning("Private."), "Quick."], name="b")]
    aggregator, began = FakeModel("Final answer.", name="z"), now()
    result = await ask(Mixture(references, aggregator, instruction="Combine:"))
    assert now() - began == pytest.approx(3)
    assert aggregator.requests == [ASK.with_message("Combine:\n\n## a\n\nSlow.\n\n## b\n\nQuick.")]
    assert (result.text, result.model, result.notices) == ("Final answer.", "z", [])
    assert tries(result) == [
        ("reference 1", 1, "a", "completed"),
        ("reference 2", 1, "b", "completed"),
        ("aggregator", 1, "z", "completed"),
    ]


@both_ways
async def test_only_the_aggregator_is_asked_to_stream(ask):
    async with ScriptedUpstream("ok") as upstream:
        await ask(Mixture([endpoint(upstream, each) for each in PROTOCOLS], endpoint(upstream)))
    assert [each.stream for each in upstream.requests] == [False] * 4 + [ask is streamed]


async def test_references_get_no_tools_unless_asked_and_the_callers_request_is_unchanged():
    reference, aggregator, before = FakeModel("R"), FakeModel("A"), pipeline.to_json(WITH_TOOLS)
    await Mixture([reference], aggregator).generate(WITH_TOOLS)
    await Mixture([reference], aggregator, reference_tools=True).generate(WITH_TOOLS)
    assert reference.requests == [replace(WITH_TOOLS, tools=[], tool_choice=None), WITH_TOOLS]
    assert aggregator.requests[0] == WITH_TOOLS.with_message(last_prompt(aggregator))
    assert pipeline.to_json(WITH_TOOLS) == before


async def test_a_parsed_request_keeps_its_unknown_fields_and_loses_its_tools_on_the_wire():
    tools = {"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "auto"}
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "x_vendor": 1}
    request = pipeline.parse_request(body | tools, "chat")
    async with ScriptedUpstream("R", "A") as upstream:
        await Mixture([endpoint(upstream)], endpoint(upstream), instruction="Use:").generate(request)
    asked, final = ({key: value for key, value in each.json.items() if key != "stream"} for each in upstream.requests)
    assert asked == body
    assert final == body | tools | {"messages": [*body["messages"], {"role": "user", "content": "Use:\n\n## m\n\nR"}]}
    assert request.native.fields == body | tools


async def test_with_no_references_the_aggregator_gets_the_request_as_it_was():
    aggregator = FakeModel("A")
    assert (await streamed(Mixture([], aggregator), WITH_TOOLS)).text == "A"
    assert aggregator.requests[0] is WITH_TOOLS


async def test_a_failed_reference_is_dropped_with_a_notice_at_the_start():
    aggregator = FakeModel("A")
    mixture = Mixture([FakeModel(["half", refusal()], name="bad"), FakeModel("R", name="good")], aggregator)
    async with mixture.stream(ASK) as stream:
        events = [event async for event in stream]
    notice = Notice("reference_failed", "dropped reference 1 (bad): provider (503): down")
    assert events[1] == notice
    assert [event for event in events if isinstance(event, Notice)] == events[-1].result.notices == [notice]
    assert last_prompt(aggregator).endswith("drafts.\n\n## good\n\nR")
    assert (await mixture.generate(ASK)).notices == [notice]


async def test_an_empty_or_cut_off_reference_gets_a_notice():
    aggregator = FakeModel("A")
    references = [FakeModel(ToolCall("c1", "f")), FakeModel(Result([Text("Half")], FinishReason.LENGTH), name="cut")]
    result = await Mixture(references, aggregator, instruction="Use:").generate(ASK)
    assert [notice.code for notice in result.notices] == ["reference_empty", "reference_cut_off"]
    assert (last_prompt(aggregator), result.tool_calls) == ("Use:\n\n## cut\n\nHalf", [])


@virtual
@both_ways
async def test_fail_fast_raises_the_first_failure_and_cancels_the_rest_together(ask):
    slow = [Watched([60, "S"], linger=1) for _ in range(3)]
    aggregator, began = FakeModel("A"), now()
    references = [*slow, FakeModel([2, refusal(429)]), FakeModel(answer("R", 7))]
    error = await failure(ask(Mixture(references, aggregator, on_failure="fail_fast")))
    assert [model.closed[0] - began for model in slow] == pytest.approx([3] * 3)
    assert (error.status, error.partial.usage, aggregator.requests) == (429, Usage(7), [])
    assert [each.outcome for each in error.attempts] == ["cancelled"] * 3 + ["failed", "completed"]


@virtual
async def test_a_cancellation_that_comes_while_fail_fast_cleans_up_is_not_lost():
    spare = FakeModel("spare")
    mixture = Mixture([FakeModel([1, refusal()]), Watched([60], linger=2)], FakeModel("A"), on_failure="fail_fast")
    await failure(asyncio.wait_for(Router([mixture, spare]).generate(ASK), 2), TimeoutError)
    assert spare.requests == []


async def test_if_all_references_fail_the_error_has_their_causes():
    aggregator = FakeModel("A")
    error = await failure(streamed(Mixture([FakeModel(refusal(500)), FakeModel(refusal(429))], aggregator)))
    assert "every reference failed" in str(error)
    assert ([cause.status for cause in error.causes], len(error.attempts), aggregator.requests) == ([500, 429], 2, [])


@virtual
@pytest.mark.parametrize(("options", "seconds"), [({"deadline": 5}, 5), ({"quorum": 2}, 3)])
async def test_a_deadline_or_a_quorum_keeps_a_slow_reference_from_holding_the_answer(options, seconds):
    references = [FakeModel(turn, name=name) for name, turn in zip("abc", ([60, "S"], [3, "B"], "C"), strict=True)]
    aggregator, began = FakeModel("A"), now()
    result = await streamed(Mixture([*references, FakeModel(refusal())], aggregator, instruction="Use:", **options))
    assert now() - began == pytest.approx(seconds)
    assert last_prompt(aggregator) == "Use:\n\n## b\n\nB\n\n## c\n\nC"
    assert [notice.code for notice in result.notices] == ["reference_late", "reference_failed"]
    assert [each.outcome for each in result.attempts] == ["cancelled", "completed", "completed", "failed", "completed"]


@virtual
async def test_the_deadline_does_not_bound_the_aggregator_and_with_no_answer_by_then_is_a_timeout():
    assert (await streamed(Mixture([FakeModel("R")], FakeModel([60, "A"]), deadline=1))).text == "A"
    error = await failure(streamed(Mixture([FakeModel([60, "R"])], FakeModel("A"), deadline=1)))
    assert (error.kind, tries(error)) == ("timeout", [("reference 1", 1, "fake", "cancelled")])


async def test_a_quorum_that_failures_put_out_of_reach_goes_on_with_those_that_answered():
    assert (await streamed(Mixture([FakeModel(refusal()), FakeModel("R")], FakeModel("A"), quorum=2))).text == "A"


@virtual
@both_ways
async def test_usage_is_summed_field_by_field_without_failed_tries(ask):
    one = FakeModel([UsageUpdated(Usage(1000)), refusal()], answer("R", 1, 2, 3, 4))
    two = FakeModel(answer("R", 10, 20, 30, None, None, 5))
    result = await ask(Retry(Mixture([one, two], FakeModel(answer("A", 100, 200, 300, 40)))))
    assert result.usage == Usage(111, 222, 333, 44, None, 5)
    assert result.attempts[-1].usage == Usage(100, 200, 300, 40)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_client_of_any_protocol_is_told_the_summed_usage(protocol):
    async with ScriptedUpstream(answer("A", 100, 200, 300)) as upstream:
        mixture = Mixture([FakeModel(answer("R", 1, 2, 3))], endpoint(upstream, "anthropic"))
        async with mixture.stream(ASK) as stream, pipeline.decode(pipeline.encode(stream, protocol)) as relayed:
            usage = (await relayed.result()).usage
    assert (usage.input_tokens, usage.output_tokens) == (101, 202)


@virtual
@pytest.mark.parametrize(
    ("turn", "used"),
    [
        ([refusal()], 7),
        ([60], 7),
        ([UsageUpdated(Usage(10)), "half", refusal()], 17),
        ([UsageUpdated(Usage(10)), "half", 60], 17),
    ],
)
async def test_what_the_references_used_is_counted_once_however_the_aggregator_ends(turn, used):
    stream = Mixture([FakeModel(answer("R", 7))], FakeModel(turn)).stream(ASK)
    with pytest.raises((pipeline.StreamError, TimeoutError)):
        async with asyncio.timeout(1), stream:
            await stream.result()
    assert stream.partial.usage == Usage(used)
    assert [each.outcome for each in stream.partial.attempts] == ["completed", "cancelled" if 60 in turn else "failed"]


@virtual
@both_ways
async def test_each_model_is_retried_on_its_own_and_the_fan_out_never_runs_twice(ask):
    steady, shaky, aggregator = FakeModel("R"), FakeModel(refusal(), "R"), FakeModel(refusal())
    error = await failure(ask(Retry(Retry(Mixture([steady, shaky], aggregator)))))
    assert [(each.step, each.number) for each in error.attempts] == [
        ("reference 1", 1),
        ("reference 2", 1),
        ("reference 2", 2),
        ("aggregator", 1),
        ("aggregator", 2),
        ("aggregator", 3),
    ]
    assert [len(model.requests) for model in (steady, shaky, aggregator)] == [1, 2, 3]


@both_ways
async def test_the_aggregators_calls_reasoning_and_provider_items_pass_through(ask):
    parts = [Reasoning("Hm."), ProviderItem("responses", {"type": "web_search_call"}), ToolCall("c1", "f", '{"a":1}')]
    aggregator = FakeModel(parts)
    result = await ask(Mixture([FakeModel("R")], aggregator), WITH_TOOLS)
    assert (result.parts, result.finish_reason, len(aggregator.requests)) == (parts, "tool_calls", 1)


async def test_a_bad_frame_is_a_notice_and_the_stream_goes_on():
    async with ScriptedUpstream(Reply("a b c d", fault="bad_frame")) as upstream:
        result = await streamed(Mixture([FakeModel("R")], endpoint(upstream)))
    assert (result.text, [notice.code for notice in result.notices]) == ("a b c d", ["malformed_frame"])


async def test_a_transport_error_ends_the_stream_and_nothing_follows():
    async with ScriptedUpstream(Reply("a b c d", fault="close", at=2)) as upstream:
        events, error = await until_failure(Retry(Mixture([FakeModel("R")], endpoint(upstream))))
    assert (error.kind, type(events[-1]), len(upstream.requests)) == ("network", TextDelta, 1)


async def test_a_router_works_as_a_reference_under_the_name_of_the_model_that_answered():
    aggregator = FakeModel("A")
    router = Router([FakeModel(refusal(), name="down"), FakeModel("R", name="up")])
    result = await streamed(Mixture([router], aggregator, instruction="Use:"))
    assert last_prompt(aggregator) == "Use:\n\n## up\n\nR"
    assert [each.step for each in result.attempts] == ["reference 1/route 1", "reference 1/route 2", "aggregator"]


async def test_a_calls_stages_see_only_the_answer():
    seen = []

    def log():
        return lambda event: seen.append(event) or event

    await streamed(Mixture([FakeModel("draft")], FakeModel("final")), stages=[log])
    assert [event.text for event in seen if isinstance(event, TextDelta)] == ["final"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_mixture_continues_a_tool_conversation(protocol):
    history = [Message("user", "Hi"), Message("assistant", ToolCall("c1", "f"))]
    request = Request([*history, Message("user", pipeline.ToolResult("c1", ["42"]))], tools=[Tool("f")])
    async with ScriptedUpstream("draft", "final") as upstream:
        model = endpoint(upstream, protocol)
        assert (await streamed(Mixture([model], model), request)).text == "final"
    asked, final = (json.dumps(each.json) for each in upstream.requests)
    assert "42" in asked
    assert final.index("42") < final.index("draft")

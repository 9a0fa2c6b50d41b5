import asyncio

import anthropic
import openai
import pytest
from google import genai

import pipeline
from pipeline import Reasoning, Result, Signature, Text, ToolCall, ToolResult, Usage
from pipeline.server import Gateway
from pipeline.testing import FakeModel, Reply, ScriptedUpstream
from tests.server.harness import PROTOCOLS, config, endpoint, serving
from tests.server.sdk_clients import CONVERSATIONS, KEY, genai_client

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:Inheritance class")
SIGNED = "c2lnbmVkL3RpZGU+"
THOUGHT = "Two ports, so two calls."
RAISED = (openai.APIError, anthropic.APIError, genai.errors.APIError)


@pytest.fixture(autouse=True)
def client_key(monkeypatch):
    monkeypatch.setenv("PIPELINE_API_KEYS", f"other,{KEY}")


def call_ids(protocol):
    return ("toolu_1", "toolu_2") if protocol == "anthropic" else ("a.b", "a_b")


def first_turn(protocol):
    details = {"chat": {"type": "reasoning.text"}, "responses": {"id": "rs_1"}}.get(protocol, {})
    signature = Signature(SIGNED, protocol, details=details)
    on_call = protocol == "gemini"
    one, two = call_ids(protocol)
    parts = [
        Reasoning(THOUGHT, signature=None if on_call else signature),
        Text("Let me look."),
        ToolCall(one, "tide", '{"port":"Oban"}', signature=signature if on_call else None),
        ToolCall(two, "tide", '{"port":"Vigo"}'),
    ]
    return Result(parts, pipeline.FinishReason.TOOL_CALLS, Usage(9, 7, 16))


@pytest.mark.parametrize("upstream_protocol", PROTOCOLS)
@pytest.mark.parametrize("sdk", PROTOCOLS)
async def test_each_sdk_holds_a_tool_conversation_with_each_upstream(sdk, upstream_protocol):
    async with (
        ScriptedUpstream(first_turn(upstream_protocol), "High water at noon.") as upstream,
        serving(Gateway(models={"m": endpoint(upstream, upstream_protocol)})) as url,
    ):
        assert await CONVERSATIONS[sdk](url) == "High water at noon."
    second = upstream.requests[1]
    parts = [
        part for message in pipeline.parse_request(second.body, upstream_protocol).messages for part in message.parts
    ]
    calls = {part.id: part.input["port"] for part in parts if isinstance(part, ToolCall)}
    outputs = {part.call_id: part.parts[0].text for part in parts if isinstance(part, ToolResult)}
    assert calls == dict(zip(call_ids(upstream_protocol), ("Oban", "Vigo"), strict=True))
    assert all(f"high water in {port}" in outputs[call_id] for call_id, port in calls.items())
    (signed,) = [part for part in parts if getattr(part, "signature", None)]
    # google-genai writes the same bytes back in the URL-safe alphabet.
    assert signed.signature.value.replace("-", "+") == SIGNED
    assert THOUGHT.encode() in second.body or upstream_protocol == "gemini"
    if upstream_protocol == "anthropic":
        assert signed.text == THOUGHT
    assert b"pipeline.v1" not in second.body
    assert KEY not in str(dict(second.headers)) + second.path


@pytest.mark.parametrize("second", PROTOCOLS)
@pytest.mark.parametrize("first", PROTOCOLS)
@pytest.mark.parametrize("sdk", PROTOCOLS)
async def test_a_signature_reaches_no_other_upstream(sdk, first, second):
    async with (
        ScriptedUpstream(first_turn(first), Reply("down", status=500)) as one,
        ScriptedUpstream("Done.") as other,
    ):
        model = pipeline.Router([endpoint(one, first, origin="one"), endpoint(other, second, origin="other")])
        async with serving(Gateway(models={"m": model})) as url:
            assert await CONVERSATIONS[sdk](url) == "Done."
    body = other.requests[0].body.decode()
    assert SIGNED[:-1] in one.requests[1].body.decode()
    assert "high water in Vigo" in body
    assert not [leak for leak in (SIGNED[:-1], "pipeline.v1", "cGlwZWxpbmUudjEu", THOUGHT) if leak in body]


@pytest.mark.parametrize("sdk", PROTOCOLS)
async def test_each_sdk_accepts_heartbeats_before_and_within_an_answer(sdk):
    model = FakeModel([0.1, first_turn("chat")], [0.1, "Slack", 0.1, " water."])
    async with serving(Gateway(config(first_content_wait=0.01, heartbeat=0.01), models={"m": model})) as url:
        assert await CONVERSATIONS[sdk](url) == "Slack water."


@pytest.mark.parametrize("turn", [[], ["Half an"], [0.1]], ids=["at once", "in mid-stream", "after a heartbeat"])
@pytest.mark.parametrize("sdk", PROTOCOLS)
async def test_each_sdk_raises_an_upstreams_failure(sdk, turn):
    model = FakeModel([*turn, pipeline.StreamError("provider", "the well is dry", status=429)])
    async with serving(Gateway(config(first_content_wait=0.05), models={"m": model})) as url:
        with pytest.raises(RAISED, match="the well is dry"):
            await CONVERSATIONS[sdk](url)


async def test_the_sdks_list_the_models_and_get_whole_answers():
    async with (
        serving(Gateway(models={"m": FakeModel("Whole.")})) as url,
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY) as first,
        anthropic.AsyncAnthropic(base_url=url, api_key=KEY) as second,
        genai_client(url) as third,
    ):
        assert [model.id async for model in first.models.list()] == ["m"]
        assert [model.id async for model in second.models.list()] == ["m"]
        assert [model.name async for model in await third.models.list()] == ["models/m"]
        asked = [{"role": "user", "content": "Hi"}]
        chat, response, message, content = await asyncio.gather(
            first.chat.completions.create(model="m", messages=asked),
            first.responses.create(model="m", input="Hi"),
            second.messages.create(model="m", max_tokens=9, messages=asked),
            third.models.generate_content(model="m", contents="Hi"),
        )
    assert {chat.choices[0].message.content, response.output_text, message.content[0].text, content.text} == {"Whole."}

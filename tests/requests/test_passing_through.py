import copy
import json
import random

import pytest
from msgspec.structs import replace

from pipeline.config import Config, Limits
from pipeline.errors import ConfigError, RequestError
from pipeline.parts import Text
from pipeline.request import CachePoint, Message, OutputFormat, Tool
from pipeline.result import FinishReason, Result
from pipeline.translate import parse_request, translate_request, write_request
from tests.requests.conversations import BODIES
from tests.requests.support import CITY, PROTOCOLS, hello, history, translate, write

EDITS = {
    "temperature": 0.1,
    "top_p": None,
    "top_k": 3,
    "max_output_tokens": 9000,
    "stop": ["x"],
    "seed": 4,
    "presence_penalty": 1.0,
    "frequency_penalty": 1.0,
    "top_logprobs": 2,
    "allowed_tools": None,
    "parallel_tool_calls": False,
    "output_format": OutputFormat(CITY, "city", strict=True),
    "reasoning_effort": "high",
    "reasoning_budget": 2000,
    "cache_key": "k",
    "user": "u",
    "tools": [Tool("weather", "Other", CITY)],
}


def with_unknown_fields(protocol):
    body = copy.deepcopy(BODIES[protocol]) | {"novel": {"a": [1]}}
    for item in history(body):
        item["novel"] = 1
    return body


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_unknown_fields_pass_through_within_a_protocol(protocol):
    body = with_unknown_fields(protocol)
    assert await translate(body, protocol, protocol) == body
    assert await write(parse_request(body, protocol), protocol) == body


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_additions_leave_the_rest_of_the_body_and_the_original_request_alone(protocol):
    body = with_unknown_fields(protocol)
    parsed = parse_request(body, protocol)
    grown = parsed.with_result(Result([Text(text="Bye")], FinishReason.STOP)).with_message("Wait").without_tools()
    written = await write(grown, protocol)
    assert history(written)[:-2] == history(body)
    assert parse_request(written, protocol).messages[-1] == Message("user", "Wait")
    assert body.keys() - written.keys() == {"tools", "toolConfig" if protocol == "gemini" else "tool_choice"}
    await write(parsed.with_message("Joins the last turn"), protocol)
    assert parsed.native.fields == body


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_trimmed_history_and_new_system_text_keep_the_other_messages_as_they_were(protocol):
    body = with_unknown_fields(protocol)
    parsed = parse_request(body, protocol)
    written = await write(replace(parsed, messages=[Message("system", "New"), *parsed.messages[-2:]]), protocol)
    assert history(written)[-2:] == history(body)[-2:]
    assert parse_request(written, protocol).messages == [Message("system", "New"), *parsed.messages[-2:]]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("field", EDITS)
async def test_an_edit_is_written_or_gets_a_notice(protocol, field):
    parsed = parse_request(with_unknown_fields(protocol), protocol)
    written = await write(replace(parsed, **{field: EDITS[field]}), protocol)
    now = getattr(parse_request(written, protocol), field)
    if field == "output_format":
        assert now.schema == CITY
    elif field == "tools":
        assert [tool.description for tool in now] == ["Other"]
    else:
        assert now == EDITS[field] or field in written.notices
    assert written["novel"] == {"a": [1]}


async def test_an_edit_replaces_the_spelling_that_the_client_used():
    chat = parse_request(hello("chat", max_tokens=5), "chat")
    assert await write(replace(chat, max_output_tokens=9), "chat") == hello("chat", max_tokens=9)
    gemini = parse_request(hello("gemini", generation_config={"top_p": 1, "novel": 2}), "gemini")
    written = await write(replace(gemini, top_p=0.5), "gemini", extra_body={"generationConfig": {"seed": 1}})
    assert written == hello("gemini", generation_config={"top_p": 0.5, "novel": 2, "seed": 1})


async def test_an_edited_message_keeps_its_unknown_fields():
    block = {"type": "text", "text": "Hi", "novel": 1}
    parsed = parse_request(hello("anthropic", messages=[{"role": "user", "content": [block]}]), "anthropic")
    marked = replace(parsed.messages[0], parts=[*parsed.messages[0].parts, CachePoint()])
    written = await write(replace(parsed, messages=[marked]), "anthropic")
    assert written["messages"][0]["content"] == [{**block, "cache_control": {"type": "ephemeral"}}]


async def test_without_tools_removes_hosted_tools_and_those_defined_in_the_history():
    added = {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "f"}]}
    body = hello("responses", input=[added, {"role": "user", "content": "Hi"}], tools=[{"type": "web_search"}])
    assert await write(parse_request(body, "responses").without_tools(), "responses") == hello("responses")
    body = hello("anthropic", mcp_servers=[{"type": "url", "name": "wiki"}])
    assert await write(parse_request(body, "anthropic").without_tools(), "anthropic") == hello("anthropic")


async def test_adding_a_tool_keeps_namespaces_and_hosted_tools():
    function = {"type": "function", "name": "f", "parameters": CITY, "strict": True, "defer_loading": True}
    tools = [{"type": "tool_search"}, {"type": "namespace", "name": "n", "description": "d", "tools": [function]}]
    parsed = parse_request(hello("responses", tools=tools), "responses")
    written = await write(replace(parsed, tools=[*parsed.tools, Tool("g")]), "responses")
    assert (written["tools"][:2], written["tools"][2]["name"]) == (tools, "g")


async def test_stream_flags_follow_the_call_and_chat_is_asked_for_usage():
    parsed = parse_request(hello("chat", stream=True, stream_options={"include_obfuscation": False}), "chat")
    assert parsed.stream
    streamed = await write(parsed, "chat", stream=True)
    assert streamed["stream_options"] == {"include_obfuscation": False, "include_usage": True}
    assert await write(parsed, "chat") == hello("chat", stream=False)
    assert "stream" not in await write(parsed, "gemini", stream=True)
    assert (await translate(parsed.native.fields, "chat", "anthropic"))["stream"] is True


async def test_the_model_is_the_bodys_own_unless_one_is_given():
    assert json.loads((await translate_request(hello("chat"), source="chat", target="anthropic")).body)["model"] == "m"
    with pytest.raises(RequestError, match=r"^model"):
        await translate_request(hello("gemini"), source="gemini", target="chat")


def test_a_body_saved_with_a_bom_reads_the_same():
    text = json.dumps(hello("chat"), indent=1).replace("\n", "\r\n")
    for saved in (text.encode("utf-8-sig"), "\ufeff" + text):
        assert parse_request(saved, "chat") == parse_request(hello("chat"), "chat")


@pytest.mark.parametrize(
    ("protocol", "body", "field"),
    [
        ("chat", b"{", "body"),
        ("chat", b'{"messages": "\xff"}', "body"),
        ("chat", b"[]", "body"),
        ("chat", b"[" * 100_000, "body"),
        ("chat", {}, "messages"),
        ("chat", hello("chat", n=2), "n"),
        ("chat", hello("chat", temperature="hot"), "temperature"),
        ("chat", hello("chat", messages=[{"role": "user", "content": [5]}]), "messages[0].content[0]"),
        ("responses", hello("responses", input=[{"type": "function_call", "name": "f"}]), "input[0].call_id"),
        ("anthropic", hello("anthropic", max_tokens=True), "max_tokens"),
        ("gemini", hello("gemini", generation_config={"candidate_count": 2}), "generationConfig.candidateCount"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_invalid_body_is_refused_with_its_field(protocol, body, field):
    with pytest.raises(RequestError) as caught:
        parse_request(body, protocol)
    assert caught.value.field == field


def test_an_oversized_body_and_an_unknown_protocol_are_refused():
    with pytest.raises(RequestError, match="request_bytes"):
        parse_request(hello("chat"), "chat", config=Config(limits=Limits(request_bytes=20)))
    with pytest.raises(ConfigError):
        parse_request(hello("chat"), "smoke signals")


def places_in(value):
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        if isinstance(value[key], list | dict):
            yield from places_in(value[key])


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_damaged_body_gives_a_body_or_a_request_error(protocol):
    chance, outcomes = random.Random(1), set()
    for _ in range(300):
        body = copy.deepcopy(BODIES[protocol])
        holder, key = chance.choice(list(places_in(body)))
        holder[key] = chance.choice([None, "", "x", 0, 1.5, True, [], {}, [{}], [[]], {"type": []}])
        try:
            asked = parse_request(body, protocol).with_message("More")
            outcomes.add(type((await write_request(asked, chance.choice(PROTOCOLS), model="m", stream=True)).body))
        except RequestError:
            outcomes.add(RequestError)
    assert outcomes == {bytes, RequestError}

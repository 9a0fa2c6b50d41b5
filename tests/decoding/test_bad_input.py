import gzip
import itertools

import pytest

import pipeline
from tests.wire import (
    PROTOCOLS,
    added,
    anthropic,
    block_start,
    call_chunk,
    chat,
    chunk,
    decoded,
    event,
    function_call,
    gemini,
    limits,
    message_item,
    responses,
    saying,
    sse,
    text_block,
)

A = sse(chunk(content="A"))


def assert_fails(outcome, kind, message, text=""):
    assert (outcome.error.kind, outcome.error.partial.text) == (kind, text)
    assert message in str(outcome.error)


@pytest.mark.parametrize("protocol", [None, *PROTOCOLS])
@pytest.mark.parametrize(
    ("body", "start"),
    [
        (b"<!doctype html>\n<style>\n{ color: red }\n</style>\n\n", "<!doctype html>"),
        (b"Bad Gateway", "Bad Gateway"),
        (b'{"hello": "world"}', "hello"),
        (b"[1, 2]", "[1, 2]"),
        (b"data: hello\n\ndata: [DONE]\n\n", "data: hello"),
        (gzip.compress(chat("A"), mtime=0), r"\x1f"),
    ],
)
def test_a_body_of_no_protocol_is_malformed_and_the_message_shows_its_start(body, start, protocol):
    assert_fails(decoded(body, protocol), "malformed", start)


@pytest.mark.parametrize(("actual", "named"), list(itertools.permutations(PROTOCOLS, 2)))
def test_a_body_of_another_protocol_is_malformed_and_the_message_names_it(actual, named):
    assert_fails(decoded(saying(actual, "A"), named), "malformed", f"looks like {actual}")


@pytest.mark.parametrize("protocol", [None, *PROTOCOLS])
@pytest.mark.parametrize(("body", "message"), [(b"", "is empty"), (b" \n", "is empty"), (b": hi\n\n", "first event")])
def test_an_empty_body_is_truncated(body, message, protocol):
    assert_fails(decoded(body, protocol), "truncated", message)


@pytest.mark.parametrize(
    ("start", "filler", "text"),
    [
        (A + b"data: ", b"x", "A"),
        (A, b"data: x\n", "A"),
        (A + b":", b"x", "A"),
        (b'{"a":"', b"x", ""),
        (b'[{"a":[', b"[],", ""),
    ],
)
def test_an_endless_frame_ends_at_the_limit(start, filler, text):
    endless = itertools.chain([start], itertools.repeat(filler * 100))
    assert_fails(decoded(endless, config=limits(frame_bytes=5000)), "limit", "limits.frame_bytes", text)


def test_the_frame_limit_is_for_one_frame_not_for_the_stream():
    assert decoded(chat(*"A" * 100), config=limits(frame_bytes=200)).result.text == "A" * 100


@pytest.mark.parametrize(
    "frame",
    [
        chunk(content="x" * 100),
        chunk(reasoning_content="x" * 100),
        call_chunk(0, "a", "f", "x" * 100),
        call_chunk(0, "a", "f", " " * 100),
        chunk(annotations=[{"url": "x" * 100}]),
        chunk(audio={"data": "x" * 100}),
    ],
)
def test_an_endless_answer_ends_at_the_limit(frame):
    error = decoded(itertools.repeat(sse(frame)), config=limits(stream_bytes=5000)).error
    assert error.kind == "limit"
    assert "limits.stream_bytes" in str(error)


@pytest.mark.parametrize(
    "body_with",
    [
        lambda count: chat(*(call_chunk(0, f"id{at}", "f", "{}") for at in range(count))),
        lambda count: responses(*(added(None, message_item(id=f"m{at}")) for at in range(count))),
        lambda count: anthropic(*[text_block(0, "A")] * count),
        lambda count: gemini(*[function_call("f")] * count),
    ],
    ids=PROTOCOLS,
)
def test_one_part_too_many_fails_and_keeps_the_others(body_with):
    assert decoded(body_with(5), config=limits(parts=5)).error is None
    error = decoded(body_with(6), config=limits(parts=5)).error
    assert (error.kind, len(error.partial.parts)) == ("limit", 5)
    assert "limits.parts" in str(error)


def test_small_snapshots_of_a_large_part_cannot_go_on_for_ever():
    start = sse(event("output_text.delta", 0, delta="x" * 1000))
    endless = itertools.chain([start], itertools.repeat(sse(event("output_text.done", 0, text="y"))))
    assert_fails(decoded(endless, config=limits(stream_bytes=50_000)), "limit", "limits.stream_bytes", "x" * 1000)


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


@pytest.mark.parametrize("depth", [201, 100_000])
def test_json_nested_too_deep_fails_in_a_frame_and_in_arguments(depth):
    for deep in (f"data: {nested(depth)}\n\n".encode(), call_chunk(0, "a", "f", nested(depth))):
        assert_fails(decoded(chat("A", deep)), "limit", "limits.json_depth", "A")


def test_arguments_at_the_depth_limit_and_brackets_in_text_are_fine():
    result = decoded(chat("[{" * 500, call_chunk(0, "a", "f", nested(200)))).result
    assert (result.text, result.tool_calls[0].runnable) == ("[{" * 500, True)


@pytest.mark.parametrize("index", [10_000, 2**31, 10**30])
def test_a_huge_index_fails(index):
    for body in (
        chat("A", call_chunk(index, "a", "f", "{}")),
        responses(event("output_text.delta", 0, delta="A"), added(index, message_item())),
        anthropic(text_block(0, "A"), block_start(index, "text")),
    ):
        assert_fails(decoded(body), "limit", "limits.parts", "A")


@pytest.mark.parametrize(
    ("start", "piece", "kind", "message", "most"),
    [
        (b"<html>", b"<p>%b</p>\n" % (b"x" * 1000), "malformed", "<html>", 5000),
        (b'{"a":', b"[", "limit", "json_depth", 300),
    ],
)
async def test_an_endless_body_that_cannot_be_an_answer_is_refused_early(start, piece, kind, message, most):
    given = itertools.count()

    async def endless():
        yield start
        while next(given) < 2 * most:
            yield piece

    with pytest.raises(pipeline.StreamError, match=message) as raised:
        async with pipeline.decode(endless(), "chat") as stream:
            await stream.result()
    assert (raised.value.kind, next(given) < most) == (kind, True)


def test_a_whole_chat_body_with_no_choices_is_an_empty_answer():
    result = decoded(b'{"id": "c1", "object": "chat.completion", "choices": []}', "chat").result
    assert (result.finish_reason, "empty_answer" in [notice.code for notice in result.notices]) == ("stop", True)

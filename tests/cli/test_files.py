"""`decode`, `convert` and `lint` on saved captures."""

import json
import re

import pytest

from tests.cli.conftest import ROOT
from tests.cli.samples import PROTOCOLS, chunk, payloads, sse, stream

COMMANDS = [("decode",), ("decode", "--json"), ("convert", "--to", "gemini"), ("lint",), ("lint", "--json")]
each_command = pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
HOSTILE = "[bold red]x[/oops] :smile: \x1b]0;title\x07\x9b2J\r\x08\u202e"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_decode_tells_the_protocol_and_sets_the_parts_apart(cli, protocol):
    status, out, err = cli("decode", body=stream(protocol))
    assert (status, err) == (0, "")
    assert out.startswith('Hello\n[tool call] look (c1)\n{"q":1}\n[finish] tool_calls\n[usage] input 3, output 5')


def test_decode_labels_reasoning_and_refusals(cli):
    body = sse([chunk({"reasoning": "Hm"}), chunk({"content": "So"}), chunk({"refusal": "No"}, "stop")])
    assert cli("decode", body=body) == (0, "[reasoning]\nHm\n[text]\nSo\n[refusal]\nNo\n[finish] stop\n", "")


def test_decode_json_has_the_fields_of_the_result(cli):
    status, out, _ = cli("decode", "--json", "--from", "Chat", body=stream("chat"))
    result = json.loads(out)
    assert (status, result["error"], result["id"], result["model"]) == (0, None, "r1", "m")
    assert (result["text"], result["reasoning"], result["refusal"]) == ("Hello", "", "")
    assert result["tool_calls"] == [
        {"id": "c1", "name": "look", "arguments": '{"q":1}', "input": {"q": 1}, "runnable": True}
    ]
    assert (result["finish_reason"], result["usage"]["total_tokens"], result["notices"]) == ("tool_calls", 8, [])
    assert [part["type"] for part in result["parts"]] == ["text", "tool_call"]


def test_a_failed_stream_keeps_what_came_and_ends_with_one_line(cli):
    body = sse(payloads("chat")[:2])
    status, out, err = cli("decode", body=body)
    assert (status, out.splitlines()[0]) == (1, "Hello")
    assert "[not runnable] look" in out
    assert re.fullmatch(r"error: truncated: .*\n", err)
    status, out, _ = cli("decode", "--json", body=body)
    result = json.loads(out)
    assert (status, result["text"], result["finish_reason"], result["error"]["kind"]) == (1, "Hello", None, "truncated")


def test_the_config_decides_what_is_tolerated(cli):
    body = sse([chunk({"content": "a"}), "{broken", chunk({}, "stop")])
    status, out, _ = cli("decode", body=body)
    assert status == 0
    assert "[notice] frame 2: malformed_frame" in out
    assert cli("decode", "--config", ROOT / "configs/strict.toml", body=body)[0] == 1


@pytest.mark.parametrize("whole", [(), ("--whole",)])
@pytest.mark.parametrize("target", PROTOCOLS)
def test_convert_writes_the_same_answer_in_the_target_protocol(cli, target, whole):
    status, out, _ = cli("convert", "--to", target.title(), *whole, body=stream("anthropic"))
    assert (status, out.startswith("{")) == (0, bool(whole))
    result = json.loads(cli("decode", "--json", "--from", target, body=out.encode())[1])
    assert (result["text"], result["tool_calls"][0]["input"]) == ("Hello", {"q": 1})
    assert cli("lint", body=out.encode())[0] == 0


def test_convert_turns_a_failure_into_an_error_frame_and_never_into_an_answer(cli):
    body = sse(payloads("chat")[:1])
    status, out, err = cli("convert", "--to", "anthropic", body=body)
    assert (status, "Hello" in out, "event: error" in out, "message_stop" in out) == (1, True, True, False)
    assert err.startswith("error: truncated")
    assert cli("convert", "--to", "anthropic", "--whole", body=body)[:2] == (1, "")


def test_lint_fails_on_errors_but_not_on_warnings(cli):
    assert cli("lint", body=stream("chat")) == (0, "chat: 6 frames, 0 errors, 0 warnings\n", "")
    status, out, _ = cli("lint", body=sse(payloads("chat")[:-1]))
    assert (status, out.startswith("frame 5: warning, clients cope: no_terminal_event: ")) == (0, True)
    status, out, _ = cli("lint", "--json", body=stream("chat") + sse([chunk({"content": "late"})]))
    report = json.loads(out)
    first = report["findings"][0]
    assert (status, report["protocol"], report["errors"]) == (1, "chat", 1)
    assert (first["frame"], first["rule"], first["breaks_clients"]) == (7, "order", True)


@each_command
@pytest.mark.parametrize(
    "head",
    [
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Encoding: gzip\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 307 Moved\r\nLocation: /b\r\n\r\nHTTP/2 200 \r\nx: y\r\n\r\n",
        b"\xef\xbb\xbf\nhttp/2 200\nx: y\n\n\n",
        b"HTTP/2 200\nx: y\n",
    ],
    ids=["plain", "several", "saved", "no blank line"],
)
def test_headers_above_the_body_change_nothing(cli, command, head):
    assert cli(*command, body=head + stream("gemini")) == cli(*command, body=stream("gemini"))


@each_command
def test_a_failing_status_is_reported_with_the_providers_message(cli, command):
    status, out, err = cli(*command, body=b'HTTP/2 429\r\nx: y\r\n\r\n{"error": {"message": "Slow down"}}')
    assert status == 1
    assert re.search("429.*Slow down", out + err)


@each_command
@pytest.mark.parametrize(
    "body",
    [b"", b"<html>", bytes(range(256)), b"HTTP/1.1 200 OK", b"HTTP/2 999\n\n", b"HTTP/2 200\n" + b"a: b\n" * 99_999],
    ids=["empty", "html", "binary", "headers only", "odd status", "endless headers"],
)
def test_what_is_no_response_fails_with_a_message(cli, command, body):
    status, out, err = cli(*command, body=body)
    assert (status, "error" in out + err) == (1, True)


@each_command
def test_a_wrong_argument_is_named(cli, command, tmp_path):
    for arguments, words in [
        ([tmp_path / "absent"], "absent: cannot be read"),
        ([tmp_path], "cannot be read"),
        (["-", "--config", tmp_path / "absent.toml"], "absent.toml"),
        (["-", "--from", "soap"], "soap"),
    ]:
        status, out, err = cli(*command, *arguments)
        assert (status, out, words in err) == (2, "", True)


@each_command
def test_nothing_from_the_stream_acts_on_the_terminal(cli, command):
    call = {"index": 0, "id": HOSTILE, "function": {"name": HOSTILE, "arguments": HOSTILE}}
    deltas = [{"reasoning": HOSTILE}, {"content": HOSTILE}, {"refusal": HOSTILE}, {"tool_calls": [call]}]
    frames = [*map(chunk, deltas), chunk({}, HOSTILE), {"error": {"message": HOSTILE, "code": HOSTILE}}]
    status, out, err = cli(*command, body=sse(frames))
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", out + err)
    assert "[bold red]x[/oops] :smile: " in out
    if command == ("decode", "--json"):
        assert (status, json.loads(out)["text"]) == (1, HOSTILE)

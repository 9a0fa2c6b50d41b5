"""Streams saved from a llama.cpp server (build b1-3c585b3) that ran a 135M-parameter model."""

from pathlib import Path

import pytest

from pipeline import Usage
from tests.encoding import sdks
from tests.wire import PROTOCOLS, cut_every, decoded, relayed

CAPTURES = Path(__file__).parents[1] / "captures"
SERVED = ("chat", "responses", "anthropic")


def captured(protocol, name):
    return (CAPTURES / f"{protocol}-{name}.sse").read_bytes()


@pytest.mark.parametrize("protocol", SERVED)
def test_real_text_decodes(protocol):
    result = decoded(cut_every(5, captured(protocol, "text"))).result
    assert (result.text, result.model, result.notices) == ('"A colour is a color, a', "smol", [])
    assert result.usage == Usage(34, 8, 42, cached_input_tokens=0)
    # This server reports a Responses cut-off as completed.
    assert result.finish_reason == ("stop" if protocol == "responses" else "length")


@pytest.mark.parametrize("protocol", SERVED)
def test_a_real_call_decodes_and_reaches_every_sdk(protocol):
    body = captured(protocol, "call")
    outcome = decoded(body)
    ((call_id, name, arguments),) = outcome.calls
    assert (name, arguments, outcome.result.finish_reason) == ("weather", {"city": "Oslo"}, "tool_calls")
    assert f'id":"{call_id}"'.encode() in body
    for target in PROTOCOLS:
        assert sdks.read(target, relayed(body, target)).calls == outcome.calls

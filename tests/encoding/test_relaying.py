"""Whatever a server sent, a client of any protocol gets a legal response with the same meaning."""

import pytest

import pipeline
from pipeline.lint import lint
from tests.decoding.cases import each_case
from tests.encoding import sdks
from tests.wire import PROTOCOLS, decoded, relayed


def assert_same_meaning(seen, protocol, case, target):
    has_refusals = target in ("chat", "responses")
    assert (seen.text, seen.refusal) == ((case.text, case.refusal) if has_refusals else (case.text + case.refusal, ""))
    assert seen.reasoning == case.reasoning
    # Toward Gemini, its own calls with no id stay so, and its own finish reason is kept.
    skip = 1 if protocol == target == "gemini" else 0
    assert [call[skip:] for call in seen.calls[: len(case.calls)]] == [call[skip:] for call in case.calls]
    assert len(seen.calls) <= len(case.calls) + case.broken_calls
    assert seen.finish == sdks.FINISH_WORDS[case.finish_reason][target] or (skip and seen.finish.encode() in case.body)


@each_case
def test_the_vendors_sdks_read_a_relayed_stream(protocol, case):
    for target in PROTOCOLS:
        body = relayed(case.body, target, protocol)
        assert [finding for finding in lint(body, target) if finding.breaks_clients] == [], target
        if case.error or (case.unrelayable and target != "gemini"):
            with pytest.raises(sdks.API_ERRORS) as raised:
                sdks.read(target, body)
            assert (case.error[1] if case.error else "proved wrong") in str(raised.value)
        elif case.unrelayable and case.broken_calls:
            seen = sdks.read(target, body)
            assert (seen.calls, seen.finish) == ([], "MALFORMED_FUNCTION_CALL")
        else:
            assert_same_meaning(sdks.read(target, body), protocol, case, target)


@each_case
def test_the_vendors_sdks_read_a_whole_body_that_never_has_a_broken_call_look_runnable(protocol, case):
    result = decoded(case.body, protocol).result
    for target in PROTOCOLS:
        if case.error:
            with pytest.raises(pipeline.StreamError, match="partial"):
                pipeline.encode_result(result, target)
            continue
        seen = sdks.read(target, pipeline.encode_result(result, target))
        assert sum(isinstance(arguments, dict) for _, _, arguments in seen.calls) == len(case.calls), target
        if not (case.unrelayable and case.broken_calls):
            assert_same_meaning(seen, protocol, case, target)

from tests.decoding.cases import each_case
from tests.wire import cut_every, decoded


@each_case
def test_a_response_decodes_to_what_the_server_meant(protocol, case):
    outcome = decoded(case.body, protocol)
    result, error = outcome.result, outcome.error
    if case.error:
        assert error.kind == case.error[0]
        assert case.error[1] in str(error)
    else:
        assert error is None
    assert (result.text, result.reasoning, result.refusal) == (case.text, case.reasoning, case.refusal)
    assert outcome.calls == case.calls
    assert len(result.tool_calls) - len(outcome.calls) == case.broken_calls
    assert result.finish_reason == case.finish_reason
    if not case.error:
        assert outcome.codes == set(case.notices.split())


@each_case
def test_small_reads_and_an_unnamed_protocol_change_nothing(protocol, case):
    expected, outcome = decoded(case.body, protocol), decoded(cut_every(7, case.body))
    assert (outcome.events, str(outcome.error)) == (expected.events, str(expected.error))

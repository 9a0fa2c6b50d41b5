"""What Gemini and its imitators send."""

from tests.decoding.case import Case
from tests.decoding.chat_cases import X
from tests.wire import candidate, function_call, gemini, sse, whole

ONE = [("call_1", "f", {"x": 1})]
BUSY = {"error": {"code": 503, "message": "busy", "status": "UNAVAILABLE"}}
OPEN = function_call("f", willContinue=True)


def value(path, name=None, **given):
    return function_call(name, partialArgs=[{"jsonPath": path, **given}], willContinue=True)


def streamed(*values):
    return gemini(OPEN, *values, function_call())


# fmt: off
CASES = [
    Case("thoughts and text", gemini({"text": "R", "thought": True}, "A", {"text": "A", "thought": False}), "AA", "R"),
    Case("text after STOP", sse(candidate("A", finish="STOP"), candidate("B")), "AB"),
    Case("a JSON array", whole([candidate('["}'), candidate("B", finish="MAX_TOKENS")]), '["}B', finish="length"),
    Case("a whole body", whole(candidate("A", function_call("f", {"x": 1}), finish="STOP")), "A", calls=ONE),
    Case("blank parts and null fields", gemini({}, "", {"text": "A", "functionCall": None}), "A"),
    Case("a null part", sse(candidate(None, "A", finish="STOP")), "A", notices="odd_field"),
    Case("an unknown part", gemini({"hologram": {}}, "A"), "A", notices="unknown_event"),
    Case("only the first candidate", sse(candidate("B", index=1), candidate("A", finish="STOP")), "A",
         notices="other_choice"),
    Case("a filtered answer", gemini("A", finish="RECITATION"), "A", finish="content_filter"),
    Case("a blocked prompt", sse({"promptFeedback": {"blockReason": "OTHER"}}), finish="content_filter",
         notices="empty_answer"),
    Case("feedback that blocks nothing", sse({"promptFeedback": {"safetyRatings": []}}) + gemini("A"), "A"),
    Case("two equal calls", gemini(function_call("f", {"x": 1}), function_call("f", {"x": 1})),
         calls=[*ONE, ("call_2", "f", {"x": 1})]),
    Case("a call with an id and no args", gemini(function_call("f", id="a")), calls=[("a", "f", {})]),
    Case("args as text", gemini(function_call("f", X)), calls=ONE),
    Case("text and a call in one part", gemini({"text": "A", **function_call("f", {"x": 1})}), "A", calls=ONE),
    Case("partial arguments of every type", streamed(value("$.s", stringValue='a"', willContinue=True),
         value("$.s", stringValue="b"), value("$.l[0].n", numberValue=1.5), value("$.l[1]", boolValue=False),
         value("$['a.b']", nullValue=None)),
         calls=[("call_1", "f", {"s": 'a"b', "l": [{"n": 1.5}, False], "a.b": None})]),
    Case("partial arguments that go back to a key", streamed(value("$.o.a", numberValue=1), value("$.x", numberValue=2),
         value("$.o.b", numberValue=3)), calls=[("call_1", "f", {"o": {"a": 1, "b": 3}, "x": 2})]),
    Case("partial arguments that repeat the name", streamed(value("$.x", "f", numberValue=1)), calls=ONE,
         notices="repeated_call_name"),
    Case("a path that leads nowhere", streamed(value("$.l[900000000]", numberValue=1)), broken_calls=1,
         notices="malformed_frame unrunnable_call", unrelayable=True),
    Case("partial arguments that are cut off", gemini(OPEN, value("$.s", stringValue="a"), finish="MAX_TOKENS"),
         broken_calls=1, finish="length", notices="unrunnable_call"),
    Case("a failure finish reason", sse(candidate("A", finish="MALFORMED_FUNCTION_CALL", finishMessage="bad call")),
         "A", error=("provider", "bad call")),
    Case("an error as an event", sse(candidate("A"), BUSY), "A", error=("provider", "busy")),
    Case("an error with no prefix", sse(candidate("A"), whole(BUSY)), "A", error=("provider", "busy")),
    Case("an error in a list with no prefix", sse(candidate("A"), b'[{"error":{"message":"busy"}}\n]'), "A",
         error=("provider", "busy")),
    Case("an error in the array", whole([candidate("A"), BUSY]), "A", error=("provider", "busy")),
    Case("no finish reason", sse(candidate("A", finish="FINISH_REASON_UNSPECIFIED")), "A",
         error=("truncated", "no finish")),
    Case("an array that is never closed", whole([candidate("A")])[:-1], "A", error=("truncated", "middle of its JSON")),
]
# fmt: on

"""What Responses servers send."""

from tests.decoding.case import Case
from tests.decoding.chat_cases import BROKEN, ONE, TWO, X, Y
from tests.wire import (
    CREATED,
    DONE,
    added,
    call_item,
    event,
    item_done,
    message_item,
    reasoning_item,
    responses,
    sse,
    whole,
)

MESSAGE, THOUGHT, CALL = added(0, message_item()), added(0, reasoning_item()), added(0, call_item())


def text(delta, index=0, **address):
    return event("output_text.delta", index, delta=delta, **address)


def piece(delta, index=0, **address):
    return event("function_call_arguments.delta", index, delta=delta, **address)


def second(arguments=""):
    return call_item(arguments, "g", "b", "fc_2")


def incomplete(reason):
    return responses(MESSAGE, text("A"), status="incomplete", incomplete_details={"reason": reason})


REFUSED = message_item() | {"content": [{"type": "refusal", "refusal": "No."}]}

# fmt: off
PROSE = [
    Case("every snapshot of the same text", responses(MESSAGE, text("A", content_index=0), text("A", content_index=0),
         event("output_text.done", 0, content_index=0, text="AA"), item_done(0, message_item("AA")),
         output=[message_item("AA")]), "AA"),
    Case("an empty final output", responses(MESSAGE, text("A")), "A"),
    Case("a null final output", sse(CREATED, MESSAGE, text("A"), event("completed", response={"output": None})), "A"),
    Case("a final output that is no list",
         sse(CREATED, MESSAGE, text("A"), event("completed", response={"output": "A"})),
         "A", notices="malformed_frame"),
    Case("text only in its done event", responses(MESSAGE, event("output_text.done", 0, text="A")), "A"),
    Case("text only in the final output", responses(output=[reasoning_item("R"), message_item("A", "B")]), "AB", "R"),
    Case("a snapshot with more text", responses(MESSAGE, text("A"), output=[message_item("AB")]), "AB"),
    Case("more text after the item ended", responses(MESSAGE, text("A"), item_done(0, message_item("A")),
         output=[message_item("AB")]), "AB"),
    Case("a snapshot with other text", responses(MESSAGE, text("A"), output=[message_item("BC")]), "A",
         notices="snapshot_conflict"),
    Case("a snapshot with other ids", responses(MESSAGE, text("A"), output=[message_item("A", id="other")]), "A"),
    Case("a snapshot that joins two messages",
         responses(MESSAGE, text("A"), added(1, message_item(id="m2")), text("B", 1),
         output=[message_item("AB")]), "AB"),
    Case("a snapshot that splits a message", responses(MESSAGE, text("AB"),
         output=[message_item("A"), message_item("B", id="m2")]), "AB"),
    Case("a snapshot that joins two reasoning items",
         responses(THOUGHT, event("reasoning_summary_text.delta", 0, delta="R"),
         added(1, reasoning_item(id="r2")), event("reasoning_summary_text.delta", 1, delta="S"),
         output=[reasoning_item("RS"), message_item("A")]), "A", "RS"),
    Case("a snapshot without the reasoning", responses(THOUGHT, event("reasoning_text.delta", 0, delta="R"),
         added(1, message_item()), text("A", 1), output=[message_item("A")]), "A", "R"),
    Case("a content index only on the done event", responses(MESSAGE, text("A"),
         event("output_text.done", 0, content_index=0, text="A")), "A"),
    Case("a content index that counts the deltas",
         responses(MESSAGE, text("A", content_index=0), text("B", content_index=1),
         event("output_text.done", 0, content_index=2, text="AB"), item_done(0, message_item("AB"))), "AB"),
    Case("deltas with no item", responses(text("A", None), text("B", None), output=[message_item("AB")]), "AB",
         notices="unopened_part"),
    Case("a new item id on every event", responses(MESSAGE, text("A", item_id="x"), text("B", item_id="y"),
         item_done(0, message_item("AB", id="z"))), "AB", notices="changed_item_id"),
    Case("a refusal", responses(MESSAGE, event("refusal.delta", 0, delta="No"), event("refusal.done", 0, refusal="No."),
         output=[REFUSED]), refusal="No."),
    *(Case(f"reasoning as {name}",
         responses(THOUGHT, event(f"{name}.delta", 0, delta="R"), event(f"{name}.done", 0, text="R"),
           item_done(0, reasoning_item("R")), output=[reasoning_item("R")]), reasoning="R")
      for name in ("reasoning_summary_text", "reasoning_text", "reasoning_content", "reasoning")),
    Case("status markers and a hosted tool's failure", responses(event("queued"), {"type": "keepalive"},
         event("mcp_call.failed", 3), MESSAGE, text("A")), "A"),
    Case("an unknown event", responses(MESSAGE, event("hologram.delta"), text("A")), "A", notices="unknown_event"),
    Case("a delta with no text", responses(MESSAGE, event("output_text.delta", 0), text("A")), "A",
         notices="malformed_frame"),
    Case("the type only on the event line",
         responses(MESSAGE, b'event: response.output_text.delta\ndata: {"delta":"A"}\n\n'), "A"),
    Case("a whole body", whole({"object": "response", "status": "completed",
         "output": [message_item("A"), call_item(X)]}), "A", calls=ONE),
]

CALLS = [
    Case("interleaved calls by item id alone", responses(added(None, call_item()), added(None, second()),
         piece('{"x"', None, item_id="fc_1"), piece(Y, None, item_id="fc_2"), piece(":1}", None, item_id="fc_1")),
         calls=TWO),
    Case("interleaved calls by call id alone", responses(added(None, call_item()), added(None, second()),
         piece(X, None, call_id="a"), piece(Y, None, call_id="b")), calls=TWO),
    Case("every call at index 0", responses(CALL, piece(X), item_done(0, call_item(X)), added(0, second()), piece(Y),
         item_done(0, second(Y)), output=[call_item(X), second(Y)]), calls=TWO),
    Case("a call id that comes only at the end", responses(added(0, call_item(call_id=None)), piece(X),
         item_done(0, call_item(X))), calls=ONE),
    Case("the item id where there is no call id", responses(added(0, call_item(call_id=None)), piece(X)),
         calls=[("fc_1", "f", {"x": 1})]),
    Case("no id at all", responses(added(None, call_item(call_id=None, id=None)), piece('{"x"', None),
         piece(":1}", None)), calls=[("call_1", "f", {"x": 1})]),
    Case("deltas before the item", responses(piece(X, item_id="fc_1"), item_done(0, call_item(X))), calls=ONE,
         notices="unopened_part"),
    Case("a name only in the done event", responses(added(0, call_item(name=None)), piece(X),
         event("function_call_arguments.done", 0, name="f", arguments=X)), calls=ONE),
    Case("an item added twice", responses(CALL, CALL, piece(X), output=[call_item(X)]), calls=ONE,
         notices="repeated_start"),
    Case("an item done twice", responses(CALL, item_done(0, call_item(X)), item_done(0, call_item(X))), calls=ONE),
    Case("arguments only in added", responses(added(0, call_item(X))), calls=ONE),
    Case("arguments in added and as deltas", responses(added(0, call_item(X)), piece(X), item_done(0, call_item())),
         calls=ONE),
    Case("arguments only in the final output", responses(CALL, item_done(0, call_item()), added(1, second()),
         item_done(1, second()), output=[call_item(X), second(Y)]), calls=TWO),
    Case("no arguments anywhere", responses(CALL, item_done(0, call_item()), output=[call_item()]),
         calls=[("a", "f", {})]),
    Case("arguments as an object", responses(output=[call_item({"x": 1})]), calls=ONE),
    Case("a placeholder delta", responses(CALL, piece("{}"), piece(X)), calls=ONE, notices="placeholder_arguments"),
    Case("the arguments again as a last delta", responses(CALL, piece('{"x"'), piece(":1}"), piece(X),
         item_done(0, call_item(X))), calls=ONE, notices="resent_arguments"),
    Case("a snapshot with other spacing", responses(CALL, piece(X), item_done(0, call_item('{"x": 1}'))), calls=ONE),
    Case("a snapshot with empty arguments", responses(CALL, piece(X), output=[call_item("{}")]), calls=ONE),
    Case("a snapshot in another order", responses(CALL, piece(X), added(1, second()), piece(Y, 1),
         output=[second(Y), call_item(X)]), calls=TWO),
    Case("a snapshot's arguments win", responses(CALL, piece(Y), item_done(0, call_item(X))), calls=ONE,
         notices="snapshot_conflict", unrelayable=True),
    Case("a snapshot mends a lost frame", responses(CALL, piece('{"x"'), BROKEN, item_done(0, call_item(X))), calls=ONE,
         notices="malformed_frame"),
    Case("a lost frame and no snapshot", responses(CALL, BROKEN, piece(X)), broken_calls=1,
         notices="malformed_frame unrunnable_call", unrelayable=True),
    Case("a call that is cut off", responses(CALL, piece('{"x'), item_done(0, call_item('{"x', status="incomplete")),
         status="incomplete", incomplete_details={"reason": "max_output_tokens"}), broken_calls=1, finish="length",
         notices="unrunnable_call"),
]

ENDINGS = [
    Case("incomplete for length", incomplete("max_output_tokens"), "A", finish="length"),
    Case("incomplete for a filter", incomplete("content_filter"), "A", finish="content_filter"),
    Case("incomplete for another reason", incomplete("steered"), "A", error=("provider", "steered")),
    Case("completed with a reason to be incomplete", responses(MESSAGE, text("A"),
         incomplete_details={"reason": "max_output_tokens"}), "A", finish="length"),
    Case("done for completed", sse(CREATED, MESSAGE, text("A"), event("done", response={"status": "completed"})), "A"),
    Case("no terminal event", sse(CREATED, MESSAGE, text("A"), item_done(0, message_item("A")), DONE), "A",
         error=("truncated", "no terminal marker")),
    Case("a whole body that is still queued", whole({"object": "response", "status": "queued", "output": []}),
         error=("truncated", "queued")),
    *(Case(f"an error {where}", sse(CREATED, MESSAGE, text("A"), failure), "A", error=("provider", "busy"))
      for where, failure in {
          "that is flat": {"type": "error", "code": "server_error", "message": "busy"},
          "that is nested": {"type": "error", "error": {"message": "busy"}},
          "with the prefix": event("error", error={"message": "busy"}),
          "in the shape of Chat": {"error": {"message": "busy"}},
          "in failed": event("failed", response={"error": {"message": "busy"}}),
          "in failed with no response": event("failed", error={"message": "busy"}),
          "in completed": event("completed", response={"status": "failed", "error": {"message": "busy"}}),
      }.items()),
]
# fmt: on

CASES = PROSE + CALLS + ENDINGS

"""What Anthropic and its imitators send."""

from tests.decoding.case import Case
from tests.decoding.chat_cases import BROKEN, ONE, TWO, X, Y
from tests.wire import (
    DONE,
    anthropic,
    block_delta,
    block_start,
    block_stop,
    message_start,
    sse,
    text_block,
    tool_block,
    whole,
)

A = text_block(0, "A")
TOOL = block_start(0, "tool_use", id="a", name="f", input={})
REASON = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}


def piece(index, text):
    return block_delta(index, partial_json=text)


def message(content, stop="end_turn"):
    return whole({"type": "message", "id": "a1", "content": content, "stop_reason": stop})


# fmt: off
CASES = [
    Case("thinking, pings and text", anthropic(block_start(0, "thinking", thinking=""), block_delta(0, thinking="R"),
         block_delta(0, signature="c2ln"), block_stop(0), {"type": "ping"}, text_block(1, "A", "A")), "AA", "R"),
    Case("text in the block's start", anthropic(block_start(0, "text", text="A"), block_delta(0, text="B")), "AB"),
    Case("a refusal", anthropic(A, stop="refusal"), "A", finish="content_filter"),
    Case("a refusal before any content", anthropic(stop="refusal"), finish="content_filter", notices="empty_answer"),
    Case("a pause", anthropic(A, stop="pause_turn"), "A", finish="pause"),
    Case("a cut-off in the word of Chat", anthropic(A, stop="length"), "A", finish="length"),
    Case("no message_stop", sse(message_start(), A, REASON), "A"),
    Case("no message_delta", sse(message_start(), A, {"type": "message_stop"}), "A", notices="missing_finish_reason"),
    Case("no message_start", sse(A, REASON), "A"),
    Case("a second message_start", anthropic(message_start(), A), "A", notices="repeated_start"),
    Case("a second message", anthropic(A, message_start(id="a2")), "A", error=("malformed", "second message")),
    Case("a delta with no block", anthropic(block_delta(0, text="A"), block_delta(0, text="B")), "AB",
         notices="unopened_part"),
    Case("a delta with no type", anthropic(block_start(0, "text"), block_delta(0, text="A") | {"delta": {"text": "A"}}),
         "A"),
    Case("thinking in a text block",
         anthropic(block_start(0, "text"), block_delta(0, thinking="R"), block_delta(0, text="A")),
         "A", "R", notices="unopened_part"),
    Case("an unknown delta", anthropic(block_start(0, "text", text="A"), block_delta(0, smell="x")), "A",
         notices="unknown_event"),
    Case("a whole body", message([{"type": "text", "text": "A"},
         {"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}}]), "A", calls=ONE),
    Case("a whole body with a string as content", message("A", "max_tokens"), "A", finish="length"),
    Case("calls, though the reason is end_turn",
         anthropic(tool_block(0, '{"x"', ":1}"), tool_block(5, Y, id="b", name="g")), calls=TWO),
    Case("two blocks open at once",
         anthropic(TOOL, block_start(1, "tool_use", id="b", name="g"), piece(1, Y), piece(0, X)), calls=TWO),
    Case("every block at index 0", anthropic(A, tool_block(0, X), tool_block(0, Y, id="b", name="g")), "A", calls=TWO),
    Case("no indexes", anthropic(text_block(None, "A"), tool_block(None, X)), "A", calls=ONE),
    Case("input at the wrong index",
         anthropic(A, block_start(1, "tool_use", id="a", name="f"), piece(0, X), block_stop(1)), "A",
         calls=ONE, notices="unopened_part"),
    Case("input after its block's stop", anthropic(tool_block(0), piece(0, X), block_stop(0)), calls=ONE,
         notices="unopened_part"),
    Case("text inside a call", anthropic(TOOL, piece(0, '{"x"'), block_delta(0, text="A"), piece(0, ":1}"),
         block_stop(0)), "A", calls=ONE, notices="unopened_part"),
    Case("a block started twice", anthropic(TOOL, tool_block(0, X)), calls=ONE, notices="repeated_start"),
    Case("no input", anthropic(tool_block(0, ""), tool_block(1, id="b")), calls=[("a", "f", {}), ("b", "f", {})]),
    Case("input only in the start", anthropic(tool_block(0, "", input={"x": 1})), calls=ONE),
    Case("input in the start and as deltas", anthropic(tool_block(0, X, input={"x": 1})), calls=ONE),
    Case("a placeholder delta", anthropic(tool_block(0, "{}", X)), calls=ONE, notices="placeholder_arguments"),
    Case("input sent again", anthropic(tool_block(0, '{"x"', ":1}", X)), calls=ONE, notices="resent_arguments"),
    *(Case(f"cut off after {text!r}", anthropic(tool_block(0, text), stop="max_tokens"), broken_calls=1,
         finish="length", notices="unrunnable_call") for text in ("", '{"x')),
    Case("a frame lost inside a call", anthropic(TOOL, BROKEN, piece(0, X), block_stop(0)), broken_calls=1,
         notices="malformed_frame unrunnable_call", unrelayable=True),
    Case("calls that failed their schema", anthropic(tool_block(0, X), stop="schema_enforcement_failed"),
         broken_calls=1, error=("provider", "schema")),
    Case("an error in mid-stream", sse(message_start(), A, {"type": "error", "error": {"message": "busy"}}), "A",
         error=("provider", "busy")),
    Case("the stop reason error", anthropic(A, stop="error"), "A", error=("provider", "error")),
    Case("DONE proves nothing", sse(message_start(), A, DONE), "A", error=("truncated", "no terminal marker")),
    Case("a stop reason in message_start proves nothing", sse(message_start(stop_reason="end_turn"), A), "A",
         error=("truncated", "no terminal marker")),
]
# fmt: on

"""Shows a stream to a person as it arrives, or to a program as one JSON object."""

from contextlib import AbstractAsyncContextManager
from typing import Any

from msgspec.structs import asdict
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from pipeline import Stream
from pipeline.cli.terminal import describe, safe_line, safe_text, write_json
from pipeline.errors import StreamError
from pipeline.events import Delta, Event, PartEnded, PartStarted
from pipeline.jsontext import Object
from pipeline.parts import ProviderItem, ToolCall
from pipeline.result import Result

_COLOURS = {"reasoning": "dim", "refusal": "red", "tool_call": "cyan", "provider_item": "magenta"}


class _Screen:
    """Collects text for one write. It goes out as raw segments: no markup, wrapping or highlighting."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._pending: list[Segment] = []
        self._in_line = False

    def write(self, text: str, style: str = "none") -> None:
        if text:
            self._pending.append(Segment(text, Style.parse(style)))
            self._in_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._in_line:
            self.write("\n")

    def label(self, name: str, detail: str = "", style: str = "none") -> None:
        self.end_line()
        self.write(f"[{name}]", f"bold {style}".removesuffix(" none"))
        self.write(safe_line(f" {detail}".rstrip()), style)
        self.write("\n")

    def flush(self) -> None:
        pending, self._pending = self._pending, []
        if pending:
            self._console.print(Segments(Segment.simplify(pending)), end="", crop=False)


class View:
    """With `text_only`, a redirected standard output gets just the answer, and standard error the rest."""

    def __init__(self, text_only: bool = False) -> None:
        console = Console()
        self._answer = _Screen(console)
        self._aside = _Screen(Console(stderr=True)) if text_only and not console.is_terminal else self._answer
        self._starts: dict[int, PartStarted] = {}
        self._arguments: dict[int, list[str]] = {}
        self._current: PartStarted | None = None

    def show(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Delta):
                self._delta(self._starts[event.index], event.text)
            elif isinstance(event, PartStarted):
                self._starts[event.index] = event
                if event.kind == "tool_call":
                    self._arguments[event.index] = []
                    self._turn_to(event)
            elif isinstance(event, PartEnded):
                self._end(event)
        self._flush()

    def finish(self, result: Result) -> None:
        self._answer.end_line()
        for call in result.tool_calls:
            if not call.runnable:
                self._aside.label("not runnable", f"{call.name} ({call.id}) was cut off or damaged", "red")
        for notice in result.notices:
            self._aside.label("notice", describe(notice), "yellow")
        if result.finish_reason:
            self._aside.label("finish", result.finish_reason, "green")
        counts = {name.removesuffix("_tokens").replace("_", " "): n for name, n in asdict(result.usage).items()}
        if reported := [f"{name} {count}" for name, count in counts.items() if count is not None]:
            self._aside.label("usage", ", ".join(reported), "green")
        self._flush()

    def _delta(self, part: PartStarted, text: str) -> None:
        if not text:
            return
        if part.index in self._arguments:
            self._arguments[part.index].append(text)
        self._turn_to(part)
        screen = self._answer if part.kind == "text" else self._aside
        screen.write(safe_text(text.replace("\r\n", "\n")), _COLOURS.get(part.kind, "none"))

    def _turn_to(self, part: PartStarted) -> None:
        previous, self._current = self._current, part
        if previous is part:
            return
        if part.kind != "text":
            detail = f"{part.name} ({part.id})" if part.kind == "tool_call" else ""
            self._aside.label(part.kind.replace("_", " "), detail, _COLOURS[part.kind])
        elif previous and previous.kind != "text" and self._aside is self._answer:
            self._answer.label("text")

    def _end(self, event: PartEnded) -> None:
        part, start = event.part, self._starts.pop(event.index)
        if isinstance(part, ProviderItem):
            self._current = start
            self._aside.label("provider item", str(part.data.get("type") or ", ".join(part.data)), _COLOURS[part.kind])
        elif isinstance(part, ToolCall) and "".join(self._arguments.pop(event.index)) != part.arguments:
            self._current = start
            self._aside.label("final arguments", f"{part.name} ({part.id}) {part.arguments}", _COLOURS[part.kind])

    def _flush(self) -> None:
        self._answer.flush()
        self._aside.flush()


async def watch(opening: AbstractAsyncContextManager[Stream], view: View) -> Result:
    stream = None
    try:
        async with opening as stream:
            async for batch in stream.batches():
                view.show(batch)
            return await stream.result()
    finally:
        if stream is not None:
            view.finish(stream.partial)


async def print_json(opening: AbstractAsyncContextManager[Stream]) -> None:
    try:
        async with opening as stream:
            write_json(_fields(await stream.result(), None))
    except StreamError as error:
        names = ("kind", "message", "status", "code", "retryable")
        write_json(_fields(error.partial, {name: getattr(error, name) for name in names}))
        raise


def _fields(result: Result, error: Object | None) -> dict[str, Any]:
    call_fields = ("id", "name", "arguments", "input", "runnable")
    return {
        "id": result.id,
        "model": result.model,
        "text": result.text,
        "reasoning": result.reasoning,
        "refusal": result.refusal,
        "tool_calls": [{name: getattr(call, name) for name in call_fields} for call in result.tool_calls],
        "finish_reason": result.finish_reason,
        "provider_finish_reason": result.provider_finish_reason,
        "usage": result.usage,
        "notices": result.notices,
        "parts": result.parts,
        "error": error,
    }

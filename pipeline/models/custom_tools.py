"""Unwraps calls to custom tools from an upstream that was offered them as functions of one string."""

from collections.abc import Collection

from msgspec.structs import replace

from pipeline.events import ArgumentsDelta, Event, PartEnded, PartStarted
from pipeline.parts import ToolCall
from pipeline.protocols.carrying import CUSTOM_INPUT


class UnwrapCustomCalls:
    """A stage. The text goes out at the call's end, when its wrapping is known to be whole."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._wrapped: set[int] = set()

    def __call__(self, event: Event) -> list[Event]:
        match event:
            case PartStarted(kind="tool_call") if event.name in self._names:
                self._wrapped.add(event.index)
                return [replace(event, custom=True)]
            case ArgumentsDelta() if event.index in self._wrapped:
                return []
            case PartEnded(part=ToolCall() as call) if event.index in self._wrapped:
                text = call.input.get(CUSTOM_INPUT) if call.runnable else None
                whole = isinstance(text, str)
                return [
                    PartEnded(event.index, replace(call, arguments=text if whole else "", custom=True, runnable=whole))
                ]
        return [event]

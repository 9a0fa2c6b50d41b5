"""The tagged JSON form of events, results and requests, for browsers and for stored history."""

from typing import Any, TypeVar, overload

import msgspec

from pipeline.errors import PipelineError
from pipeline.events import Event
from pipeline.jsontext import dumps
from pipeline.request import Request
from pipeline.result import Result

T = TypeVar("T")


def to_json(value: Any) -> bytes:
    """An event, a result, a request, or any list or dict of them, as JSON that `from_json` reads back equal."""
    return dumps(value)


@overload
def from_json(data: bytes | str) -> Event | Result | Request: ...
@overload
def from_json(data: bytes | str, type: type[T]) -> T: ...
def from_json(data: bytes | str, type: Any = Event | Result | Request) -> Any:
    """Read what `to_json` wrote. Give the `type` for anything but one event, result or request."""
    try:
        text = data if isinstance(data, str) else str(data, "utf-8-sig")
        return msgspec.json.decode(text.removeprefix("\ufeff"), type=type)
    except (ValueError, RecursionError) as error:
        raise PipelineError(f"cannot read this JSON: {error}") from None

"""Our own event JSON as SSE, for a browser's EventSource."""

from collections.abc import Iterable
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from pipeline.errors import StreamError
from pipeline.events import Completed
from pipeline.jsontext import Object, dumps
from pipeline.protocols.encoder import Encoder
from pipeline.protocols.failures import status_of
from pipeline.result import Result


class BrowserEncoder(Encoder):
    name = "events"

    @classmethod
    def error_body(cls, error: StreamError, status: int) -> Object:
        details = {"kind": error.kind.value, "message": error.message, "code": error.code}
        return {"type": "error", **details, "status": status, "retryable": error.retryable}

    def encode(self, events: Iterable[Any]) -> bytes:
        for event in () if self.ended else events:
            if type(event) is Completed:
                event, self.ended = Completed(_public(event.result)), True
            self.out += (b"data: ", dumps(event), b"\n\n")
        return self._written()

    def on_error(self, error: StreamError) -> None:
        self.write_data(self.error_body(error, status_of(error)))

    def whole(self, result: Result) -> Object:
        body: Object = to_builtins(_public(result))
        return body


def _public(result: Result) -> Result:
    """An upstream's response headers name the account behind the server."""
    return replace(result, attempts=[replace(attempt, headers={}) for attempt in result.attempts])

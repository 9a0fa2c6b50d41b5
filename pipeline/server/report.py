"""What became of one request: the source of its log line and its metrics. It holds no prompt or answer text."""

import json

from msgspec import Struct

from pipeline.errors import RequestError
from pipeline.result import Result
from pipeline.server.response import StreamResponse


class Report(Struct):
    id: str
    protocol: str
    model: str = ""
    """A name from the config, never a client's own text."""
    stream: bool = False
    status: int = 200
    ending: str = "rejected"
    code: str | None = None
    duration: float = 0.0
    first_content: float | None = None
    blocked: float = 0.0
    result: Result | None = None

    def describe(self, response: StreamResponse, began: float) -> None:
        stream, error = response._stream, response.error
        self.result, self.status = stream.partial, response.status_code
        self.blocked = stream._supervisor.blocked_seconds if stream._supervisor else 0.0
        if response._first_content_at is not None:
            self.first_content = response._first_content_at - began
        if error is None:
            self.ending = response._gone or ("completed" if self.result.finish_reason else "cancelled")
            return
        self.code = error.code
        if error is response._interruption:
            self.ending = "shutdown"
        elif not isinstance(error.__cause__, RequestError):
            self.ending = error.kind.value

    def log_line(self) -> str:
        result = self.result or Result()
        line = {
            "id": self.id,
            "protocol": self.protocol,
            "model": self.model or None,
            "stream": self.stream,
            "status": self.status,
            "ending": self.ending,
            "code": self.code,
            "finish_reason": result.finish_reason,
            "seconds": round(self.duration, 4),
            "first_content_seconds": self.first_content and round(self.first_content, 4),
            "input_tokens": result.usage.input_tokens,
            "output_tokens": result.usage.output_tokens,
            "attempts": [
                {"model": each.model, "outcome": each.outcome, "status": each.status} for each in result.attempts
            ],
            "notices": sorted({notice.code for notice in result.notices}),
        }
        return json.dumps(line, separators=(",", ":"))

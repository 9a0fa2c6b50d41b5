"""Turns new requests away at the limits, so that running streams are unharmed."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import Request

from pipeline.config import Config
from pipeline.errors import StreamError
from pipeline.runtime.budget import Budget
from pipeline.server.refusals import refusal


def shut_down() -> StreamError:
    return refusal(503, "shutting_down", "the gateway shut down before the answer was complete")


class Seat:
    """One admitted request."""

    __slots__ = ("body_bytes",)

    def __init__(self) -> None:
        self.body_bytes = 0


class Admission:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.budget = Budget()
        """What the streams hold, and their requests' bodies."""
        self.open_streams = 0
        self.closed = False
        self.overdue = False
        self._reading: set[asyncio.Timeout] = set()

    def cut_off(self) -> None:
        """Wait no longer for the bodies that are still coming."""
        self.closed = self.overdue = True
        for wait in self._reading:
            if not wait.expired():
                wait.reschedule(0)

    @contextmanager
    def seat(self) -> Iterator[Seat]:
        if self.closed:
            raise refusal(503, "shutting_down", "the gateway is shutting down")
        if self.open_streams >= self._config.server.max_streams:
            raise refusal(503, "overloaded", "the gateway is at server.max_streams")
        self._check_room(0)
        seat = Seat()
        self.open_streams += 1
        try:
            yield seat
        finally:
            self.open_streams -= 1
            self.budget.used -= seat.body_bytes

    def _check_room(self, size: int) -> None:
        if self.budget.used + size > self._config.server.max_bytes:
            raise refusal(503, "overloaded", "the gateway is at server.max_bytes")

    def _check_size(self, size: int) -> None:
        limits = {
            "limits.request_bytes": self._config.limits.request_bytes,
            "server.max_bytes": self._config.server.max_bytes,
        }
        for key, limit in limits.items():
            if size > limit:
                raise refusal(413, "request_too_large", f"the body is larger than {key} ({limit})")

    async def read_body(self, request: Request, seat: Seat) -> bytes:
        """Only bytes that have come are charged, so a client cannot use up the budget by announcing a size."""
        announced = request.headers.get("content-length", "")
        if announced.isdecimal():
            size = int(announced.lstrip("0")[:20] or 0)
            self._check_size(size)
            self._check_room(size)
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise refusal(415, "unsupported_encoding", "send the body with no content-encoding")
        chunks = []
        wait = asyncio.timeout(self._config.server.request_read)
        try:
            async with wait:
                self._reading.add(wait)
                async for chunk in request.stream():
                    self._check_size(seat.body_bytes + len(chunk))
                    self._check_room(len(chunk))
                    seat.body_bytes += len(chunk)
                    self.budget.used += len(chunk)
                    chunks.append(chunk)
        except TimeoutError:
            if self.overdue:
                raise shut_down() from None
            raise refusal(408, "request_timeout", "the body did not arrive within server.request_read") from None
        finally:
            self._reading.discard(wait)
        return b"".join(chunks)

"""Reads a response from a file or a pipe as it arrives, with or without the headers of `curl -i`."""

import asyncio
import codecs
import os
import re
import select
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from pipeline import Stream, decode
from pipeline.config import KIB, Config
from pipeline.errors import ConfigError, ErrorKind, StreamError

_READ_BYTES = 64 * KIB
_MAX_HEAD_BYTES = 256 * KIB
# A thread cannot be cancelled, so it waits for input only this long at a time.
_WAIT_SECONDS = 0.05
_STATUS_LINE = re.compile(rb"HTTP/[0-9.]+ +([0-9]{3})", re.IGNORECASE)
# A blank line, or the start of the body where that line was lost.
_END_OF_HEAD = re.compile(rb"\n\r?\n|\r\r(?!\n)|\n(?=data:|event:|[{\[])")


class Capture:
    """An async iterable of the body's bytes. `read_head` comes first."""

    def __init__(self, descriptor: int) -> None:
        self.status = 200
        self._descriptor = descriptor
        self._buffer = b""
        self._head_bytes = 0
        self._ended = False

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300

    async def read_head(self, config: Config) -> None:
        """Skip the header blocks. A 100 Continue, a proxy and each redirect add one, and the last one counts."""
        try:
            async with asyncio.timeout(config.timeouts.first_event):
                while status := await self._status_line():
                    self.status = int(status[1])
                    while not (end := _END_OF_HEAD.search(self._buffer)) and await self._extend_head():
                        pass
                    self._buffer = self._buffer[end.end() :] if end else b""
        except TimeoutError:
            problem = f"no response within {config.timeouts.first_event:g} s (timeouts.first_event)"
            raise StreamError(ErrorKind.TIMEOUT, problem) from None

    @asynccontextmanager
    async def decode(self, protocol: str | None, config: Config) -> AsyncIterator[Stream]:
        await self.read_head(config)
        async with decode(self.source(), protocol, config=config) as stream:
            yield stream

    def source(self) -> Any:
        """The body, inside a response if the status is a failure."""
        if self.succeeded:
            return self
        import httpx

        return httpx.Response(self.status, content=aiter(self))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self.read():
            yield data

    async def read(self) -> bytes:
        """The next bytes of the body, or none at its end. Cancelling it loses nothing."""
        data, self._buffer = self._buffer, b""
        return data or await self._read()

    async def _status_line(self) -> re.Match[bytes] | None:
        while True:
            start = self._buffer.removeprefix(codecs.BOM_UTF8).lstrip()
            if status := _STATUS_LINE.match(start):
                self._buffer = start
                return status
            undecided = codecs.BOM_UTF8.startswith(start) or b"HTTP/".startswith(start[:5].upper())
            if not undecided or len(start) > len("HTTP/1.1 200") or not await self._extend_head():
                return None

    async def _extend_head(self) -> bool:
        if self._head_bytes > _MAX_HEAD_BYTES:
            raise StreamError(ErrorKind.LIMIT, f"no body starts in the first {_MAX_HEAD_BYTES // KIB} KiB")
        data = await self._read()
        self._head_bytes += len(data)
        self._buffer += data
        return bool(data)

    async def _read(self) -> bytes:
        if self._ended:
            return b""
        # The loop's own reader would refuse a regular file, and make a shared terminal non-blocking.
        await asyncio.sleep(0)
        while not self._readable(0):
            await asyncio.to_thread(self._readable, _WAIT_SECONDS)
        data = os.read(self._descriptor, _READ_BYTES)
        self._ended = not data
        return data

    def _readable(self, timeout: float) -> bool:
        return bool(select.select([self._descriptor], [], [], timeout)[0])


@contextmanager
def open_capture(path: str | None) -> Iterator[Capture]:
    """`-` and None are standard input, but None does not wait for someone to type a stream."""
    if path is None and os.isatty(0):
        raise ConfigError("name a file, or pipe a response in: curl -N ... | pipeline ...")
    piped = path is None or path == "-"
    try:
        file = open(0 if piped else str(path), "rb", buffering=0, closefd=not piped)  # noqa: SIM115
    except OSError as error:
        raise ConfigError(f"{'standard input' if piped else path}: cannot be read: {error.strerror}") from None
    with file:
        yield Capture(file.fileno())

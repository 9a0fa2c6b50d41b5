"""An httpx or httpx2 response as the reader's source. Neither library is imported."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

from pipeline.errors import StreamError
from pipeline.protocols.failures import http_error
from pipeline.stages.reader import Source

_ERROR_BODY_BYTES = 64 * 1024
_ERROR_BODY_SECONDS = 5.0


def is_response(source: object) -> bool:
    return hasattr(source, "aiter_bytes") and hasattr(source, "status_code")


class ResponseSource(Source):
    reusable = True

    def __init__(self, response: Any = None) -> None:
        super().__init__(None)
        self.response = response

    async def open(self) -> AsyncIterable[Any]:
        self._iterator = reads = _reads(self.response)
        if not 200 <= self.response.status_code < 300:
            raise await self._failure(reads)
        return reads

    async def _failure(self, reads: AsyncIterator[bytes]) -> StreamError:
        body = bytearray()
        # The status is the error. The body only explains it, so a body that fails or hangs changes nothing.
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_ERROR_BODY_SECONDS):
                async for read in reads:
                    body += read
                    if len(body) >= _ERROR_BODY_BYTES:
                        break
        return http_error(self.response.status_code, self.response.headers, bytes(body[:_ERROR_BODY_BYTES]))

    async def close(self) -> None:
        response, self.response = self.response, None
        try:
            await super().close()
        finally:
            if response is not None:
                await response.aclose()


def _reads(response: Any) -> AsyncIterator[bytes]:
    """The body. Under httpx-aiohttp it is taken straight from aiohttp's buffer, where that has plain bytes.

    That saves five generators a read (see docs/performance.md), and the bytes that the transport would drop
    when a connection is cut.
    """
    inner = getattr(getattr(response.stream, "_stream", None), "_aiohttp_response", None)
    plain = response.headers.get("content-encoding", "identity") == "identity"
    if inner is None or not plain or response.is_stream_consumed or not hasattr(inner.content, "_buffer"):
        reads: AsyncIterator[bytes] = response.aiter_bytes()
        return reads
    response.is_stream_consumed = True
    return _buffered_reads(inner.content)


async def _buffered_reads(content: Any) -> AsyncIterator[bytes]:
    try:
        while read := await content.readany():
            yield read
    except Exception:
        # aiohttp raises as soon as it knows of the cut, however much it still holds.
        if held := b"".join(getattr(content, "_buffer", ())):
            yield held
        raise

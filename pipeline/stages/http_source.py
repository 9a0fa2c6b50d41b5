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
# A piece can inflate a thousandfold.
_COMPRESSED_BYTES = 1024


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
    """The body. Plain bytes are taken from as near the socket as they can be, past httpx's generators.

    Under httpx-aiohttp that also saves the bytes that the transport would drop when a connection is cut.
    """
    stream = getattr(response, "stream", None)
    if not isinstance(stream, AsyncIterable) or response.is_stream_consumed or response.is_closed:
        reads: AsyncIterator[bytes] = response.aiter_bytes()
        return reads
    if type(stream).__name__ == "BoundAsyncStream":
        # It only times the response, which it still does on closing.
        stream = getattr(stream, "_stream", stream)
    content = getattr(getattr(stream, "_aiohttp_response", None), "content", None)
    buffered = hasattr(content, "_buffer")
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        return _decoded_reads(response, content) if buffered else response.aiter_bytes()
    response.is_stream_consumed = True
    return _buffered_reads(content) if buffered else aiter(stream)


def _stranded(content: Any) -> bytes:
    """aiohttp raises as soon as it knows of a cut, however much it still holds."""
    return b"".join(content._buffer)[getattr(content, "_buffer_offset", 0) :]


async def _buffered_reads(content: Any) -> AsyncIterator[bytes]:
    try:
        while read := await content.readany():
            yield read
    except Exception:
        yield _stranded(content)
        raise


async def _decoded_reads(response: Any, content: Any) -> AsyncIterator[bytes]:
    try:
        async with contextlib.aclosing(response.aiter_bytes()) as reads:
            async for read in reads:
                yield read
    except Exception:
        held = _stranded(content) if content.exception() else b""
        with contextlib.suppress(Exception):
            for at in range(0, len(held), _COMPRESSED_BYTES):
                yield response._decoder.decode(held[at : at + _COMPRESSED_BYTES])
        raise

"""The default HTTP client: httpx on aiohttp. It is slow to import, so it is loaded when a model is opened."""

from typing import Any

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport, HttpxAiohttpClient

from pipeline.models.reuse import note_connection

# aiohttp stops reading a socket at twice this, so it bounds what a stalled stream holds.
_READ_BUFFER_BYTES = 16 * 1024
# Below the 5 seconds after which many servers close an idle connection.
_KEEPALIVE_SECONDS = 4.0


class Client(HttpxAiohttpClient):
    """httpx reads the proxy variables and sets up TLS. Each of its transports gets a session of our own."""

    def __init__(self) -> None:
        super().__init__(limits=httpx.Limits(max_connections=None), timeout=None)

    def _init_transport(self, *args: Any, **kwargs: Any) -> httpx.AsyncBaseTransport:
        return _with_session(super()._init_transport(*args, **kwargs))

    def _init_proxy_transport(self, *args: Any, **kwargs: Any) -> httpx.AsyncBaseTransport:
        return _with_session(super()._init_proxy_transport(*args, **kwargs))

    async def post_stream(
        self, url: str, headers: dict[str, str], body: bytes, connect: float | None
    ) -> httpx.Response:
        # Not `build_request`, which would send one caller the cookies that were set for another.
        request = httpx.Request(
            "POST", url, headers=headers, content=body, extensions={"timeout": {"connect": connect}}
        )
        return await self.send(request, stream=True)


def _with_session(transport: httpx.AsyncBaseTransport) -> httpx.AsyncBaseTransport:
    assert isinstance(transport, AiohttpTransport)
    transport.client = _session
    return transport


def _session() -> aiohttp.ClientSession:
    tracing = aiohttp.TraceConfig()
    tracing.on_connection_reuseconn.append(_reused)
    tracing.on_connection_create_start.append(_created)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        read_bufsize=_READ_BUFFER_BYTES,
        trace_configs=[tracing],
    )


async def _reused(*_: object) -> None:
    note_connection(reused=True)


async def _created(*_: object) -> None:
    note_connection(reused=False)

"""A real HTTP server on loopback that plays a model provider from a script."""

import asyncio
import inspect
import re
import socket
import struct
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any, Self

from aiohttp import web

from pipeline.errors import ConfigError
from pipeline.jsontext import loads_or
from pipeline.testing.bodies import Body, Renderer
from pipeline.testing.reply import Content, ReceivedRequest, Reply

Step = Reply | Content | Callable[[ReceivedRequest], Reply | Content | Awaitable[Reply | Content]]

_BASE_PATHS = {"chat": "/v1", "responses": "/v1", "anthropic": "", "gemini": ""}
_ROUTES = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "anthropic"}
_GEMINI_ROUTE = re.compile(r"/v1(?:beta|alpha)?/models/(?P<model>.+):(?:generate|(?P<stream>streamGenerate))Content")
_MAX_REQUEST_BYTES = 256 * 1024 * 1024
_BACKLOG = 4096


class ScriptedUpstream:
    """Serves the routes of all four protocols on 127.0.0.1 while its `async with` block lasts.

    Each request gets the next step of the script, and the last step repeats. A step is a `Reply`, the content
    of one, or a function (async or not) that makes either from the `ReceivedRequest`. If a step raises, the
    request gets a 500 and leaving the block raises that exception.
    """

    def __init__(self, *script: Step, record: bool = True, port: int = 0) -> None:
        if not script:
            raise ConfigError("needs at least one reply", "script")
        self.requests: list[ReceivedRequest] = []
        """Every request to a known route, in order; empty with `record=False`."""
        self.connections = 0
        """How many connections have been opened so far."""
        self._script = [step if callable(step) else _as_reply(step) for step in script]
        self._record = record
        self._port = port
        self._served = 0
        self._renderer = Renderer()
        self._open: set[int] = set()
        self._idle = asyncio.Event()
        self._idle.set()
        self._failure: Exception | None = None
        self._listener: asyncio.Server | None = None

    @property
    def open_streams(self) -> int:
        """How many requests are being answered now. A client that disconnects stops counting at once."""
        return len(self._open)

    async def idle(self) -> None:
        """Wait until no stream is open. It has no timeout of its own."""
        while self._open:
            await self._idle.wait()

    def base_url(self, protocol: str) -> str:
        """What that protocol's SDK, and `Endpoint`, take as the base URL."""
        if protocol not in _BASE_PATHS:
            raise ConfigError(f"must be one of {', '.join(_BASE_PATHS)}", "protocol")
        if not self._port:
            raise ConfigError("the upstream has no address before `async with` starts it")
        return f"http://127.0.0.1:{self._port}{_BASE_PATHS[protocol]}"

    async def __aenter__(self) -> Self:
        if self._listener is not None:
            raise ConfigError("the upstream is already running")
        self._server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(self._accept, "127.0.0.1", self._port, backlog=_BACKLOG)
        self._port = self._listener.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_: object) -> None:
        assert self._listener is not None
        listener, self._listener = self._listener, None
        listener.close()
        # A connection that was accepted a moment ago shows up only on a later turn of the loop.
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        while connections := self._server.connections:
            for connection in connections:
                if connection.transport is not None:
                    connection.transport.abort()
            await asyncio.sleep(0)
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _accept(self) -> web.RequestHandler:
        self.connections += 1
        return self._server()

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        self._open.add(id(http))
        self._idle.clear()
        try:
            return await self._answer(http)
        finally:
            self._open.discard(id(http))
            if not self._open:
                self._idle.set()

    async def _answer(self, http: web.BaseRequest) -> web.StreamResponse:
        request = await _receive(http)
        if request is None:
            return web.json_response({"error": {"message": f"no route for {http.method} {http.path}"}}, status=404)
        if self._record:
            self.requests.append(request)
        try:
            reply = await self._next_reply(request)
            body = await self._renderer.render(reply, request)
        except Exception as error:
            self._failure = self._failure or error
            return web.json_response({"error": {"message": f"the script raised {type(error).__name__}"}}, status=500)
        if reply.delay:
            await asyncio.sleep(reply.delay)
        response = web.StreamResponse(status=reply.status, headers={"Content-Type": body.media_type})
        response.headers.update(reply.headers)
        if body.length is not None and response.content_length is None:
            response.content_length = body.length
        try:
            await _send(http, response, reply, body)
        except ConnectionError:
            pass  # The client left.
        except Exception as error:
            self._failure = self._failure or error
            await _hang_up(http, reset=True)
        return response

    async def _next_reply(self, request: ReceivedRequest) -> Reply:
        step = self._script[min(self._served, len(self._script) - 1)]
        self._served += 1
        made = step(request) if callable(step) else step
        return _as_reply(await made if inspect.isawaitable(made) else made)


def _as_reply(step: Reply | Content) -> Reply:
    return step if isinstance(step, Reply) else Reply(step)


async def _receive(http: web.BaseRequest) -> ReceivedRequest | None:
    gemini = _GEMINI_ROUTE.fullmatch(http.path)
    protocol = "gemini" if gemini else _ROUTES.get(http.path)
    if protocol is None or http.method != "POST":
        return None
    body = await http.clone(client_max_size=_MAX_REQUEST_BYTES).read()
    value = loads_or(body)
    fields: dict[str, Any] = gemini.groupdict() if gemini else value if isinstance(value, dict) else {}
    model = fields.get("model")
    named = model if isinstance(model, str) else None
    return ReceivedRequest(protocol, http.raw_path, http.headers, body, value, named, bool(fields.get("stream")))


async def _send(http: web.BaseRequest, response: web.StreamResponse, reply: Reply, body: Body) -> None:
    if reply.fault != "no_answer":
        await response.prepare(http)
        async with aclosing(_one_by_one(body.frames) if isinstance(body.frames, Sequence) else body.frames) as frames:
            await _write(response, frames, reply.pace)
    if reply.fault == "stall":
        await asyncio.Future()  # The client's disconnect cancels it.
    elif reply.fault in ("reset", "close", "no_answer"):
        await _hang_up(http, reset=reply.fault == "reset")
    else:
        await response.write_eof()


async def _one_by_one(frames: Sequence[bytes]) -> AsyncGenerator[bytes, None]:
    for frame in frames:
        yield frame


async def _write(response: web.StreamResponse, frames: AsyncIterator[bytes], pace: float) -> None:
    wait = 0.0
    async for frame in frames:
        if wait:
            await asyncio.sleep(wait)
        await response.write(frame)
        wait = pace
        if not pace:
            # Writes that never block would starve the other streams, and hide a disconnect.
            await asyncio.sleep(0)


async def _hang_up(http: web.BaseRequest, *, reset: bool) -> None:
    """Close the connection after what has been written. Losing the connection cancels this handler."""
    if (transport := http.transport) is None:
        return
    if reset and not transport.is_closing():
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    transport.close()
    await asyncio.Future()

"""Runs the gateway on uvicorn, with the process-wide settings that a library may not touch."""

import asyncio
import gc
import logging
import multiprocessing
import os
import signal
import socket
import tempfile
from collections.abc import Iterable
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.supervisors import Multiprocess

from pipeline.cli.open_files import raise_open_file_limit
from pipeline.config import DEFAULT_CONFIG, Config
from pipeline.config_file import load_config
from pipeline.errors import ConfigError
from pipeline.models.declared import load_models
from pipeline.models.model import Model
from pipeline.request import Request
from pipeline.server.access import ClientKeys

if TYPE_CHECKING:
    from pipeline.server.gateway import Gateway

_BACKLOG = 8192
# The client, the upstream, and room for hedges and mixtures.
_SOCKETS_PER_STREAM = 6
# Longer than a proxy in front keeps its connections, so that the proxy is the one to close them.
_KEEPALIVE_SECONDS = 75
_LAST_FRAMES_SECONDS = 5
_SCRIPT = "This is the scripted model. It needs no key, and it answers in whichever protocol it is asked."
_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "loggers": {
        "pipeline": {"handlers": ["stderr"], "level": "INFO", "propagate": False},
        "uvicorn": {"handlers": ["stderr"], "level": "WARNING", "propagate": False},
    },
}


def run_gateway(path: str | None, host: str, port: int, workers: int, allow_unauthenticated: bool) -> None:
    config = load_config(path) if path else DEFAULT_CONFIG
    if not allow_unauthenticated:
        ClientKeys(config.server).check_host(host)
    try:
        models = _models(config)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    asyncio.run(_try_opening(models.values()))
    names = ", ".join(models)
    raise_open_file_limit(_SOCKETS_PER_STREAM * config.server.max_streams + 1024)
    settings = uvicorn.Config(
        partial(_make_gateway, config),
        factory=True,
        loop="uvloop",
        http=_Connection,
        ws="none",
        lifespan="on",
        workers=workers,
        backlog=_BACKLOG,
        log_config=_LOGGING,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEPALIVE_SECONDS,
        timeout_graceful_shutdown=int(min(config.server.shutdown_deadline, 10**6)) + _LAST_FRAMES_SECONDS,
        timeout_worker_healthcheck=60,
    )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family, backlog=_BACKLOG) as listener:
        address = f"[{host}]" if ":" in host else host
        logging.getLogger("pipeline").info("Serving %s on http://%s:%d", names, address, listener.getsockname()[1])
        if workers == 1:
            # uvicorn raises the signal again once it has shut down, which would make that look like a crash.
            server = uvicorn.Server(settings)
            signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
            server.run([listener])
            return
        with tempfile.TemporaryDirectory(prefix="pipeline-metrics-") as folder:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
            _Workers(settings, [listener]).run()


def _models(config: Config) -> dict[str, Model]:
    if config.models:
        return load_models(config)
    from pipeline.testing import FakeModel

    def paced(request: Request) -> list[str | float]:
        return [beat for word in _SCRIPT.replace(" ", "\n ").split("\n") for beat in (word, 0.02)]

    return {"scripted": FakeModel(paced, name="scripted", record=False)}


async def _try_opening(models: Iterable[Model]) -> None:
    """What cannot be opened fails here, in one line, and not in each worker with a traceback."""
    for model in models:
        async with model:
            pass


def _make_gateway(config: Config) -> "Gateway":
    """Runs in each worker, once uvicorn has its loop and its signal handlers."""
    from pipeline.server.gateway import Gateway

    gateway = Gateway(config, models=_models(config))
    _stop_on_signals(gateway)
    _Connection.stalled_seconds = config.server.stalled_client
    gc.freeze()
    gc.set_threshold(config.server.gc_threshold)
    return gateway


def _stop_on_signals(gateway: "Gateway") -> None:
    loop, seen = asyncio.get_running_loop(), list[int]()

    def on_signal(uvicorns: Any, number: int, frame: FrameType | None) -> None:
        seen.append(number)
        if number == signal.SIGINT and seen.count(number) == 2:
            # uvicorn would drop the streams with no last frame. It does at a third Ctrl-C.
            loop.call_soon_threadsafe(gateway._cut_off)
        else:
            loop.call_soon_threadsafe(gateway.begin_shutdown)
            uvicorns(number, frame)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, partial(on_signal, signal.getsignal(number)))

    def on_orphaned(sentinel: int) -> None:
        loop.remove_reader(sentinel)
        signal.raise_signal(signal.SIGTERM)

    # The workers of a parent that was killed would otherwise hold the port for ever.
    if parent := multiprocessing.parent_process():
        loop.add_reader(parent.sentinel, on_orphaned, parent.sentinel)


class _Connection(HttpToolsProtocol):
    """uvicorn closes a socket only once its buffer is sent, which for a client that never reads is never."""

    stalled_seconds = DEFAULT_CONFIG.server.stalled_client
    _stall: asyncio.TimerHandle | None = None

    def pause_writing(self) -> None:
        super().pause_writing()
        # A little after the response gives up, so that the ending is reported as a stall.
        self._stall = self.loop.call_later(self.stalled_seconds + 1, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unstall()

    def connection_lost(self, exc: Exception | None) -> None:
        self._unstall()
        super().connection_lost(exc)

    def _unstall(self) -> None:
        if self._stall:
            self._stall.cancel()


class _Workers(Multiprocess):
    def terminate_all(self) -> None:
        # While this copy of the socket is open, new clients would wait in its backlog with nobody to serve them.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()

"""Serve streams from a Starlette or FastAPI app, or run the ready gateway."""

from typing import TYPE_CHECKING, Any

from pipeline.server.refusals import error_response
from pipeline.server.response import StreamResponse

if TYPE_CHECKING:
    from pipeline.server.gateway import Gateway

__all__ = ["Gateway", "StreamResponse", "error_response"]


def __getattr__(name: str) -> Any:
    # prometheus-client picks its multi-process mode when it is imported, so only a gateway may import it.
    if name != "Gateway":
        raise AttributeError(name)
    from pipeline.server.gateway import Gateway

    return Gateway

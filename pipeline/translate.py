"""Reads a request in one protocol and writes it in any."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from pipeline.config import Config
from pipeline.jsontext import Object
from pipeline.request import Request
from pipeline.result import Notice

Resources = Callable[[str], Awaitable[tuple[str, bytes]]]
"""Reads a URL, and gives its media type and its bytes."""


class Translated(Struct, frozen=True):
    body: bytes
    notices: list[Notice]


def parse_request(body: bytes | str | Object, protocol: str, *, config: Config | None = None) -> Request:
    raise NotImplementedError


async def translate_request(
    body: bytes | str | Object,
    *,
    source: str,
    target: str,
    model: str | None = None,
    resources: Resources | None = None,
    config: Config | None = None,
) -> Translated:
    raise NotImplementedError


async def write_request(
    request: Request,
    protocol: str,
    *,
    model: str | None,
    stream: bool,
    origin: str | None = None,
    resources: Resources | None = None,
    config: Config | None = None,
    anthropic_version: str = "2023-06-01",
    extra_body: Object | None = None,
) -> Translated:
    raise NotImplementedError

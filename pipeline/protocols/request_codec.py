"""What a protocol provides so that requests can be read from it and written to it."""

from msgspec import Struct


class RequestCodec(Struct, frozen=True, kw_only=True):
    protocol: str

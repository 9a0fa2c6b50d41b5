"""Keeps keys out of errors, attempts and recordings. Providers echo the keys that they reject."""

import re
from collections.abc import Iterable, Mapping

from pipeline.errors import ConfigError, StreamError

REDACTED = "[redacted]"
# A shorter key is a placeholder, and taking it out would garble ordinary words.
_SHORTEST = 6
_SECRET_NAME = re.compile(r"auth|key|token|secret|cookie|password|credential|^sig", re.IGNORECASE)
_NOT_SECRET_NAME = re.compile(r"rate-?limit|authenticate$", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")


def checked_headers(headers: Mapping[str, str] | None, field: str = "headers") -> dict[str, str]:
    """With lower-case names. Raises ConfigError, which never shows a value, for one that HTTP cannot carry."""
    checked = {}
    for name, value in (headers or {}).items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ConfigError("has a name that is not a valid HTTP header name", field)
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value.strip()):
            raise ConfigError(f"the value for the header {name} must be one line of ASCII text", field)
        checked[name.lower()] = value.strip()
    return checked


def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NOT_SECRET_NAME.search(name)


class Secrets:
    __slots__ = ("values",)

    def __init__(self, named_values: Iterable[tuple[str, str]]) -> None:
        words = {word for name, value in named_values if _is_secret(name) for word in value.split()[-1:]}
        self.values = sorted((word for word in words if len(word) >= _SHORTEST), key=len, reverse=True)

    def scrub(self, text: str) -> str:
        for value in self.values:
            text = text.replace(value, REDACTED)
        return text

    def scrub_error(self, error: StreamError) -> None:
        error._reword(self.scrub)

    def scrub_headers(self, raw: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
        pairs = ((name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in raw)
        return {name: self.scrub(value) for name, value in pairs if name not in ("set-cookie", "authorization")}

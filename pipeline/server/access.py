"""Who may use the gateway."""

import hashlib
import hmac
import ipaddress
import os

from starlette.requests import Request

from pipeline.config import Server
from pipeline.errors import ConfigError
from pipeline.protocols import PROTOCOLS
from pipeline.server.refusals import refusal

_KEY_HEADERS = dict(protocol.key_header for protocol in PROTOCOLS)


def _digest(key: str) -> bytes:
    # Digests have one length, so the comparison does not give away a key's.
    return hashlib.sha256(key.strip().encode(errors="replace")).digest()


class ClientKeys:
    def __init__(self, settings: Server) -> None:
        keys = os.environ.get(settings.client_keys_env, "").split(",")
        self._digests = [_digest(key) for key in keys if key.strip()]
        self._settings = settings

    def check(self, request: Request) -> None:
        """Raises a 401 unless the request has a client key, in any protocol's header or in Gemini's `?key=`."""
        if not self._digests:
            return
        offered = request.query_params.getlist("key")[:1] if request.scope.get("query_string") else []
        for name, prefix in _KEY_HEADERS.items():
            value = request.headers.get(name, "")
            if value[: len(prefix)].lower() == prefix.lower():
                offered.append(value[len(prefix) :])
        matches = [hmac.compare_digest(given, known) for given in map(_digest, offered) for known in self._digests]
        if not any(matches):
            raise refusal(401, "invalid_api_key", "the API key is missing or wrong")

    def check_host(self, host: str) -> None:
        """Raises ConfigError if listening there would open the upstreams' keys to anyone."""
        if not (self._digests or self._settings.allow_unauthenticated or _is_loopback(host)):
            raise ConfigError(
                f"{host!r} is not a loopback address and there are no client keys: put some in "
                f"{self._settings.client_keys_env}, or pass --allow-unauthenticated",
                "--host",
            )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"

"""One model behind one HTTP API."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from pipeline.config import DEFAULT_CONFIG, Config, Name, check_setting
from pipeline.errors import ConfigError, RequestError
from pipeline.models.attempts import first_answer
from pipeline.models.call import Call
from pipeline.models.custom_tools import UnwrapCustomCalls
from pipeline.models.exchange import Exchange
from pipeline.models.ledger import Entry
from pipeline.models.model import BuiltIn
from pipeline.models.secrets import Secrets, checked_headers
from pipeline.protocols import protocol_named
from pipeline.protocols.request_body import merge_tables
from pipeline.request import Request
from pipeline.runtime.stream import Stream
from pipeline.runtime.supervisor import Supervisor
from pipeline.stages.chain import decoding_stages
from pipeline.translate import Resources, Translated, write_request

if TYPE_CHECKING:
    from pipeline.models.connection import Client

# Compressed bytes cannot be saved from a cut connection, and a proxy that compresses also buffers.
_BASE_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "pipeline"}


class Endpoint(BuiltIn):
    """Calls one model. Connections are kept while it is in `async with`; outside, each call opens its own.

    `base_url` is what the vendor's SDK calls so. A `client` (httpx or httpx2) is used in place of ours, and left
    open. `origin` names this upstream, so that its signatures return to no other of the same protocol.
    `resources` reads the URLs that it cannot, and `record_to` is a folder to save its bodies in.
    """

    def __init__(
        self,
        *,
        protocol: str,
        base_url: str,
        model: str,
        api_key: str | None = None,
        name: str | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        anthropic_version: str = "2023-06-01",
        origin: str | None = None,
        resources: Resources | None = None,
        record_to: str | os.PathLike[str] | None = None,
        client: Any = None,
        config: Config | None = None,
    ) -> None:
        check_setting("model", model, Name)
        self._protocol = protocol_named(protocol)
        self.protocol, self.model, self.name = self._protocol.name, model, name or model
        base = _checked_url(base_url)
        self._urls = {stream: _joined(base, self._protocol.path(model, stream)) for stream in (False, True)}
        self._url_secrets = [*parse_qsl(base.query), ("password", unquote(base.password or ""))]
        version = {self._protocol.version_header: anthropic_version} if self._protocol.version_header else {}
        self._headers = _BASE_HEADERS | checked_headers(version, "anthropic_version") | self._key_header(api_key)
        self._headers |= checked_headers(headers)
        self._secrets = Secrets([*self._headers.items(), *self._url_secrets])
        self._extra_body = dict(extra_body or {})
        self._version, self._origin, self._resources = anthropic_version, origin, resources
        self._record_to = Path(record_to) if record_to else None
        self._config = config or DEFAULT_CONFIG
        self._given_client = client
        self._own_client: Client | None = None
        self._users = 0
        self._has_answered = False

    def __repr__(self) -> str:
        return f"Endpoint(protocol={self.protocol!r}, model={self.model!r})"

    async def __aenter__(self) -> Self:
        if self._own_client is None and self._given_client is None:
            from pipeline.models.connection import Client

            try:
                self._own_client = Client()
            except (ValueError, OSError) as error:
                problem = (
                    f"the proxy or certificate variables of the environment are not usable ({type(error).__name__})"
                )
                raise ConfigError(problem) from None
        self._users += 1
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._users -= 1
        if not self._users and (client := self._own_client):
            self._own_client = None
            await client.aclose()

    def _key_header(self, api_key: str | None) -> dict[str, str]:
        name, prefix = self._protocol.key_header
        key = checked_headers({name: api_key or ""}, "api_key")[name]
        return {name: prefix + key} if key else {}

    def _headers_for(self, request: Request, call: Call) -> dict[str, str]:
        added = self._key_header(call.api_key) if call.api_key else {}
        if call.client_headers and request.native and request.native.protocol == self.protocol:
            passed = {name: value for name in self._protocol.passed_headers if (value := call.client_headers.get(name))}
            try:
                added |= checked_headers(passed)
            except ConfigError as error:
                raise RequestError(error.message, error.field) from None
        added |= checked_headers(call.headers)
        return self._headers | added if added else self._headers

    async def _translate(self, request: Request, call: Call, headers: dict[str, str]) -> Translated:
        resources, fetched = self._resources, call._ledger.fetched

        async def read_once(url: str) -> tuple[str, bytes]:
            assert resources is not None
            if url not in fetched:
                fetched[url] = await resources(url)
            return fetched[url]

        extra_body = self._extra_body
        if call.extra_body:
            extra_body = merge_tables(extra_body, dict(call.extra_body), self._protocol.requests.spelling)
        return await write_request(
            request,
            self.protocol,
            model=self.model,
            stream=not call.whole,
            origin=self._origin,
            resources=read_once if resources else None,
            config=self._config,
            anthropic_version=headers.get(self._protocol.version_header or "", self._version),
            extra_body=extra_body,
        )

    async def _open(self, request: Request, call: Call) -> Stream:
        try:
            headers = self._headers_for(request, call)
            translated = await self._translate(request, call, headers)
        except RequestError as error:
            call._ledger.begin(self.name, call._step).error = error
            raise
        secrets = self._secrets if headers is self._headers else Secrets([*headers.items(), *self._url_secrets])
        wrapped = () if self._protocol.has_custom_tools else {tool.name for tool in request.tools if tool.custom}
        config, url = self._config, self._urls[not call.whole]

        def make(entry: Entry) -> Stream:
            source = Exchange(
                self, url, headers, translated.body, secrets, (call.timeouts or config.timeouts).connect, entry
            )
            stages = decoding_stages(self.protocol, config, self.model, self._origin)
            supervisor = Supervisor(source, stages, [partial(UnwrapCustomCalls, wrapped)] if wrapped else (), config)
            supervisor.on_error = (secrets.scrub_error,)
            return Stream(supervisor)

        stream = await first_answer(self.name, make, call)
        if translated.notices:
            stream._announce(translated.notices)
        return stream


def _checked_url(base_url: str) -> SplitResult:
    try:
        base = urlsplit(base_url.strip())
        if base.scheme in ("http", "https") and base.hostname and base.port != 0:
            return base
    except (ValueError, AttributeError):
        pass
    raise ConfigError("must be an http:// or https:// URL", "base_url")


def _joined(base: SplitResult, path: str) -> str:
    path, _, query = path.partition("?")
    query = "&".join(filter(None, (base.query, query)))
    return base._replace(path=base.path.rstrip("/") + path, query=query, fragment="").geturl()

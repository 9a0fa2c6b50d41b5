"""One HTTP request to an endpoint, as the reader's source. The stream's timeouts so cover its wait for headers."""

import math
from collections.abc import AsyncIterable
from functools import partial
from typing import TYPE_CHECKING, Any

from pipeline.errors import ErrorKind, StreamError
from pipeline.models.attempts import StaleConnection
from pipeline.models.ledger import Entry
from pipeline.models.recording import Recording
from pipeline.models.reuse import note_connection, trace_httpcore, was_stale
from pipeline.models.secrets import Secrets
from pipeline.stages.http_source import ResponseSource

if TYPE_CHECKING:
    from pipeline.models.endpoint import Endpoint


class Exchange(ResponseSource):
    keeps_cause = False
    """The transport's exceptions hold the request, and so the key."""

    def __init__(
        self,
        endpoint: "Endpoint",
        url: str,
        headers: dict[str, str],
        body: bytes,
        secrets: Secrets,
        connect: float,
        entry: Entry,
    ) -> None:
        super().__init__()
        self._endpoint = endpoint
        self._outgoing: tuple[str, dict[str, str], bytes, float, Entry] | None = (url, headers, body, connect, entry)
        self._secrets = secrets
        self._entered = False
        self._recording: Recording | None = None

    async def open(self) -> AsyncIterable[Any]:
        assert self._outgoing is not None
        (url, headers, body, connect, entry), self._outgoing = self._outgoing, None
        endpoint = await self._endpoint.__aenter__()
        self._entered = True
        self.response = response = await self._send(url, headers, body, connect if connect < math.inf else None)
        endpoint._has_answered = True
        entry.status = response.status_code
        entry.headers = partial(self._secrets.scrub_headers, response.headers.raw)
        reads = await super().open()
        if endpoint._record_to is None:
            return reads
        is_json = "json" in response.headers.get("content-type", "")
        self._recording = Recording(endpoint._record_to, endpoint.protocol, is_json, self._secrets)
        return self._recording.tee(reads)

    async def _send(self, url: str, headers: dict[str, str], body: bytes, connect: float | None) -> Any:
        endpoint = self._endpoint
        note_connection(reused=None)
        try:
            if endpoint._own_client:
                return await endpoint._own_client.post_stream(url, headers, body, connect)
            client = endpoint._given_client
            # The stream's own timer watches the reads. A redirect would take the key to another host.
            extensions = {
                "trace": trace_httpcore,
                "timeout": {"connect": connect, "read": None, "write": None, "pool": None},
            }
            request = client.build_request("POST", url, headers=headers, content=body, extensions=extensions)
            return await client.send(request, stream=True, follow_redirects=False)
        except Exception as error:
            if not was_stale(error, endpoint._has_answered):
                raise
        raise StaleConnection(ErrorKind.NETWORK, "a reused connection closed before any byte of the answer")

    def translate(self, error: Exception) -> StreamError:
        failure = super().translate(error)
        if "CERTIFICATE_VERIFY_FAILED" in failure.message:
            failure.retryable = False
        return failure

    async def close(self) -> None:
        self._outgoing = None
        try:
            await super().close()
        finally:
            if self._recording:
                self._recording.flush()
            if self._entered:
                self._entered = False
                await self._endpoint.__aexit__()

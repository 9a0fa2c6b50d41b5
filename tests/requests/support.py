import base64
import json

from pipeline.translate import translate_request, write_request
from tests.requests.sdk_types import faults

PROTOCOLS = ("chat", "responses", "anthropic", "gemini")
PAIRS = [(source, target) for source in PROTOCOLS for target in PROTOCOLS]
CROSSINGS = [(source, target) for source, target in PAIRS if source != target]

PNG = b"\x89PNG\r\n\x1a\n\xff\xfe\xfb\xff"
PNG64 = base64.b64encode(PNG).decode()
PDF = b"%PDF-1.7 one page"
PDF64 = base64.b64encode(PDF).decode()
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}


class Body(dict):
    """A written body, with its notices joined in `notices`."""

    def __init__(self, translated):
        super().__init__(json.loads(translated.body))
        self.text = translated.body.decode()
        self.notices = "\n".join(notice.message for notice in translated.notices)


async def translate(body, source, target, **options):
    written = Body(await translate_request(body, source=source, target=target, model="m", **options))
    if source != target:
        assert faults(written, target) == []
    return written


async def write(request, protocol, stream=False, **options):
    written = Body(await write_request(request, protocol, model="m", stream=stream, **options))
    if request.native is None or request.native.protocol != protocol:
        assert faults(written, protocol) == []
    return written


def hello(protocol, **fields):
    """The least body of a protocol."""
    said = [{"role": "user", "content": "Hi"}]
    return {
        "chat": {"model": "m", "messages": said},
        "responses": {"model": "m", "input": said},
        "anthropic": {"model": "m", "max_tokens": 4096, "messages": said},
        "gemini": {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]},
    }[protocol] | fields


def history(body):
    return next(body[key] for key in ("messages", "input", "contents") if key in body)

"""SDKs that cannot talk to the real server directly, through the gateway."""

import os

import openai
import pytest

import pipeline
from pipeline.server import Gateway
from tests.server.harness import serving
from tests.server.sdk_clients import genai_client


@pytest.fixture(params=["chat", "responses", "anthropic"])
def gateway(request, live_url):
    base_url = live_url if request.param == "anthropic" else f"{live_url}/v1"
    name = os.environ.get("PIPELINE_LIVE_MODEL", "smol")
    return Gateway(
        models={"m": pipeline.Endpoint(protocol=request.param, base_url=base_url, model=name, api_key="any")}
    )


async def test_the_openai_sdks_responses_stream_works(gateway):
    async with (
        serving(gateway) as url,
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="any", max_retries=0) as client,
        client.responses.stream(model="m", input="Say hello.", temperature=0, max_output_tokens=16) as stream,
    ):
        events = [event async for event in stream]
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert len(deltas) > 1
    assert "".join(deltas) == events[-1].response.output_text


async def test_the_google_genai_sdk_works(gateway):
    settings = {"temperature": 0, "max_output_tokens": 16}
    async with serving(gateway) as url, genai_client(url) as client:
        stream = await client.models.generate_content_stream(model="m", contents="Say hello.", config=settings)
        chunks = [chunk async for chunk in stream]
    assert "hello" in "".join(chunk.text or "" for chunk in chunks).lower()
    assert chunks[-1].candidates[0].finish_reason.name in ("STOP", "MAX_TOKENS")
    assert chunks[-1].usage_metadata.candidates_token_count > 0

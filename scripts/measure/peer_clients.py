"""The peers, each used as its own docs show and with its defaults. Runs in the peers' environment."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2

from measure.contenders import Call, OnText, Target
from measure.wire import MODEL


def _sdk_options(sdk: Any, target: Target, aiohttp: bool) -> dict[str, Any]:
    options: dict[str, Any] = {"base_url": target.base_url, "api_key": target.key}
    if target.reads is not None:
        options["http_client"] = target.memory_client(httpx2)
    elif aiohttp:
        options["http_client"] = sdk.DefaultAioHttpClient()
    return options


def _openai(target: Target, aiohttp: bool = False) -> Any:
    import openai

    return openai.AsyncOpenAI(**_sdk_options(openai, target, aiohttp))


def _question(prompt: str) -> dict[str, Any]:
    return {"model": MODEL, "messages": [{"role": "user", "content": prompt}]}


async def _read_chunks(chunks: Any, on_text: OnText) -> None:
    async for chunk in chunks:
        if chunk.choices and (text := chunk.choices[0].delta.content):
            on_text(text)


@asynccontextmanager
async def openai_stream(target: Target, aiohttp: bool = False) -> AsyncIterator[Call]:
    async def chat(prompt: str, on_text: OnText) -> Any:
        async with client.chat.completions.stream(**_question(prompt)) as stream:
            async for event in stream:
                if event.type == "content.delta":
                    on_text(event.delta)
            return (await stream.get_final_completion()).choices[0].message.content

    async def responses(prompt: str, on_text: OnText) -> Any:
        async with client.responses.stream(model=MODEL, input=prompt) as stream:
            async for event in stream:
                if event.type == "response.output_text.delta":
                    on_text(event.delta)
            return (await stream.get_final_response()).output_text

    async with _openai(target, aiohttp) as client:
        yield {"chat": chat, "responses": responses}[target.protocol]


@asynccontextmanager
async def openai_create(target: Target, aiohttp: bool = False) -> AsyncIterator[Call]:
    async def call(prompt: str, on_text: OnText) -> None:
        await _read_chunks(await client.chat.completions.create(**_question(prompt), stream=True), on_text)

    async with _openai(target, aiohttp) as client:
        yield call


@asynccontextmanager
async def anthropic_stream(target: Target) -> AsyncIterator[Call]:
    import anthropic

    async def call(prompt: str, on_text: OnText) -> Any:
        async with client.messages.stream(**_question(prompt), max_tokens=4096) as stream:
            async for text in stream.text_stream:
                on_text(text)
            return await stream.get_final_text()

    async with anthropic.AsyncAnthropic(**_sdk_options(anthropic, target, aiohttp=False)) as client:
        yield call


@asynccontextmanager
async def pydantic_ai_stream(target: Target) -> AsyncIterator[Call]:
    """Its direct model API, which leaves out the cost of an agent."""
    from pydantic_ai.direct import model_request_stream
    from pydantic_ai.messages import ModelRequest, PartDeltaEvent, PartStartEvent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def call(prompt: str, on_text: OnText) -> Any:
        async with model_request_stream(model, [ModelRequest.user_text_prompt(prompt)]) as stream:
            async for event in stream:
                if isinstance(event, PartDeltaEvent):
                    on_text(event.delta.content_delta)
                elif isinstance(event, PartStartEvent):
                    on_text(event.part.content)
            return stream.get().text

    async with _openai(target) as client:
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client))
        yield call


@asynccontextmanager
async def litellm_stream(target: Target) -> AsyncIterator[Call]:
    """Over sockets it picks its own transport, which is aiohttp."""
    import litellm

    options: dict[str, Any] = {"api_base": target.base_url, "api_key": target.key, "custom_llm_provider": "openai"}
    if target.reads is not None:
        options["client"] = _openai(target)

    async def call(prompt: str, on_text: OnText) -> None:
        await _read_chunks(await litellm.acompletion(**_question(prompt), stream=True, **options), on_text)

    yield call

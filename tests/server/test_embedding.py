"""StreamResponse and the gateway under other servers, middleware and ways of using them."""

import asyncio
import gc
import json

import httpx
import pytest
from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.testclient import TestClient

import pipeline
from pipeline import Completed, Request, RequestError, Result, StreamError, Text, TextDelta
from pipeline.server import Gateway, StreamResponse
from pipeline.testing import FakeModel, Reply, ScriptedUpstream
from tests.server.harness import PROTOCOLS, ask, client_of, config, endpoint, metric, result_of, serving, until

HI = Request.from_prompt("Hi")
LONG = "long " * 200_000


class Broken(pipeline.Model):
    def answer(self, request, call):
        raise KeyError("the database password")


class Down(pipeline.Model):
    def answer(self, request, call):
        raise StreamError("provider", "down", status=503)


def in_process(app):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app")


async def fetch(response):
    async with in_process(response) as client:
        return await client.post("/")


@pytest.mark.parametrize("taken", [1, 3, 100])
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_stream_that_the_route_has_read_from_is_sent_whole(protocol, taken):
    stream = await FakeModel(["a", 0.001, " b", 0.001, " c"]).stream(HI).__aenter__()
    for _ in range(taken):
        await anext(stream, None)
    assert (await result_of(await fetch(StreamResponse(stream, protocol)), protocol)).text == "a b c"


async def test_a_response_that_is_never_sent_closes_its_source_and_bills():
    results = []
    async with ScriptedUpstream(Reply("a b c d e f", fault="stall")) as upstream:
        stream = await endpoint(upstream).stream(HI).__aenter__()
        StreamResponse(stream, "chat", on_result=results.append)
        gc.collect()
        await until(lambda: results and not upstream.open_streams)
    assert [result.text[:1] for result in results] == ["a"]


async def test_a_response_cannot_be_sent_or_billed_twice():
    results = []
    response = StreamResponse(Result([Text("Once.")]), "chat", on_result=results.append)
    await fetch(response)
    with pytest.raises(pipeline.PipelineError, match="only once"):
        await fetch(response)
    del response
    gc.collect()
    await asyncio.sleep(0.01)
    assert len(results) == 1


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (RequestError("is hosted", "tools"), 400, "tools: is hosted"),
        (StreamError("provider", "never", status=429, retry_after=1e308), 429, "never"),
    ],
)
async def test_an_error_inside_an_agent_loop_keeps_its_status(error, status, words):
    async def agent():
        yield pipeline.Started()
        raise error

    response = await fetch(StreamResponse(agent(), "chat"))
    assert (response.status_code, response.json()["error"]["message"]) == (status, words)


@pytest.mark.parametrize("protocol", ["events", "chat"])
@pytest.mark.parametrize(
    "model",
    [
        pipeline.Router([Broken(), FakeModel("Fine.")]),
        pipeline.Router([Broken(), Down()]),
        pipeline.Hedge([pipeline.Router([Broken(), Down()]), Down()], delay=0),
        pipeline.Mixture([Broken(), FakeModel("Fine.")], FakeModel("Fine.")),
    ],
    ids=["fallback", "exhausted", "nested", "mixture"],
)
async def test_a_combinator_does_not_show_a_client_the_text_of_our_own_exception(model, protocol):
    response = await fetch(StreamResponse(model.stream(HI), protocol))
    assert "password" not in response.text
    assert "Fine." in response.text or (response.status_code, "down" in response.text) == (503, True)


async def test_a_browser_is_shown_the_given_model_name():
    response = await fetch(StreamResponse(FakeModel("Hi").stream(HI), "events", model="shown"))
    first, *_, last = (json.loads(frame.removeprefix("data: ")) for frame in response.text.strip().split("\n\n"))
    assert first["model"] == last["result"]["model"] == "shown"


@pytest.mark.parametrize("failing_send", [0, 1, 2])
async def test_a_server_whose_send_raises_ends_the_source_and_bills_once(failing_send):
    results, sent = [], []

    async def send(message):
        if len(sent) == failing_send:
            raise ConnectionResetError
        sent.append(message)

    source = FakeModel(["So far", 600]).stream(HI)
    response = StreamResponse(source, "chat", on_result=results.append, config=config(heartbeat=0.01))
    await response({"type": "http", "asgi": {"spec_version": "2.4"}}, asyncio.Event().wait, send)
    assert [(result.text, result.finish_reason) for result in results] == [("So far", None)]


@pytest.mark.parametrize("streamed", [True, False])
async def test_a_slow_reader_of_one_long_frame_is_not_cut_off(streamed):
    body = bytearray()

    async def send(message):
        await asyncio.sleep(len(message.get("body", b"")) / 2e6)
        body.extend(message.get("body", b""))

    response = StreamResponse(Result([Text(LONG)]), "chat", stream=streamed, config=config(stalled_client=0.4))
    await response({"type": "http"}, asyncio.Event().wait, send)
    assert (await result_of(httpx.Response(200, content=bytes(body)))).text == LONG


async def test_a_shutdown_inside_a_long_frame_finishes_it_before_the_error_frame():
    class Endless(pipeline.Model):
        def answer(self, request, call):
            async def events():
                yield TextDelta(0, LONG)
                await asyncio.Event().wait()
                yield Completed(Result())

            return pipeline.Stream.from_events(events())

    gateway = Gateway(config(shutdown_deadline=0), models={"m": Endless()})

    async def app(scope, receive, send):
        async def slowly(message):
            gateway.begin_shutdown()
            await asyncio.sleep(0.002)
            await send(message)

        await gateway(scope, receive, slowly)

    async with in_process(app) as client:
        with pytest.raises(StreamError, match="shut down") as raised:
            await result_of(await client.post(**ask()))
    assert raised.value.partial.text == LONG


async def test_middleware_may_work_after_the_last_write_and_the_answer_counts_as_completed():
    gateway, finished = Gateway(models={"m": FakeModel("Done.")}), []

    async def app(scope, receive, send):
        async def audited(message):
            await send(message)
            await asyncio.sleep(0.01)
            finished.append(message.get("more_body"))

        await gateway(scope, receive, audited)

    async with in_process(app) as client:
        await client.post(**ask())
        assert finished[-1] is False
        assert await metric(client, "endings_total", kind="completed") == 1


async def test_long_and_short_answers_pass_through_starlettes_middleware():
    app = FastAPI()
    app.mount("/", Gateway(models={"m": FakeModel([LONG]), "short": FakeModel("Short.")}))
    app.add_middleware(GZipMiddleware)
    app.add_middleware(CORSMiddleware, allow_origins=["*"])
    app.middleware("http")(lambda request, call_next: call_next(request))
    async with serving(app) as url, client_of(url) as client:
        for stream in (True, False):
            for name, text in (("m", LONG), ("short", "Short.")):
                response = await client.post(**ask("anthropic", stream, name), headers={"origin": "http://app"})
                assert response.headers["access-control-allow-origin"] == "*"
                assert (await result_of(response)).text == text
        await until(lambda: _completed(client, 4))


async def _completed(client, count):
    return await metric(client, "endings_total", kind="completed") == count


async def test_a_test_client_with_no_lifespan_can_ask_the_gateway_again_and_again():
    async with ScriptedUpstream("Again.") as upstream:
        client = TestClient(Gateway(models={"m": endpoint(upstream)}))
        for _ in range(3):
            response = await asyncio.to_thread(client.post, **ask(stream=False))
            assert response.json()["choices"][0]["message"]["content"] == "Again."


async def test_a_model_that_cannot_be_opened_is_a_500_in_the_clients_shape(caplog):
    class Shut(Down):
        async def __aenter__(self):
            raise OSError("the database password")

    async with in_process(Gateway(models={"m": Shut()})) as client:
        response = await client.post(**ask("anthropic"))
        assert (await metric(client, "open_streams"), await metric(client, "held_bytes")) == (0, 0)
    assert (response.status_code, response.json()["error"]["message"]) == (500, "the server failed with OSError")
    assert "the database password" in caplog.text

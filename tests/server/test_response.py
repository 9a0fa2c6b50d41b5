import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from fastapi import BackgroundTasks, FastAPI

import pipeline
from pipeline import Completed, Request, Result, StreamError, TextDelta
from pipeline.server import StreamResponse
from pipeline.testing import FakeModel, Reply, ScriptedUpstream
from tests.server.harness import PROTOCOLS, client_of, config, endpoint, raw_request, result_of, serving, until

HI = Request.from_prompt("Hi")
POST = {"url": "/", "json": {}}


@asynccontextmanager
async def route(make_source, protocol="chat", middleware=False, **options):
    """A client of a FastAPI route that returns a StreamResponse. `client.results` is what `on_result` got."""
    app, results = FastAPI(), []

    async def bill(result):
        await asyncio.sleep(0)
        results.append(result)

    @app.post("/")
    async def relay():
        return StreamResponse(make_source(), protocol, on_result=bill, **options)

    if middleware:

        @app.middleware("http")
        async def passing(request, call_next):
            return await call_next(request)

    async with serving(app) as url, client_of(url) as client:
        client.results = results
        yield client


@pytest.mark.parametrize("middleware", [False, True])
@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_route_relays_an_answer_and_bills_it_once(protocol, streamed, middleware):
    model = FakeModel("Calm seas.")
    async with route(lambda: model.stream(HI), protocol, middleware, stream=streamed, model="shown") as client:
        response = await client.post("/")
        await until(lambda: client.results)
    result = await result_of(response, protocol)
    assert (result.text, result.model) == ("Calm seas.", "shown")
    assert [(each.text, each.finish_reason) for each in client.results] == [("Calm seas.", "stop")]
    assert response.headers["content-type"].startswith("text/event-stream" if streamed else "application/json")
    assert response.headers.get("x-accel-buffering") == ("no" if streamed else None)


async def test_a_browser_gets_event_json_without_the_upstreams_headers():
    async with ScriptedUpstream(Reply("One\u2028two", headers={"openai-organization": "acme"})) as upstream:
        model = endpoint(upstream)
        async with route(lambda: model.stream(HI), "events") as client:
            response = await client.post("/")
    events = [pipeline.from_json(line.removeprefix("data: ")) for line in response.text.splitlines() if line]
    assert (
        "".join(event.text for event in events if isinstance(event, TextDelta))
        == events[-1].result.text
        == "One\u2028two"
    )
    assert "acme" not in response.text


async def test_an_agent_loop_is_a_source_and_its_exception_stays_on_the_server(caplog):
    async def agent():
        yield TextDelta(0, "Working")
        raise KeyError("the database password")

    async with route(agent, "events") as client:
        response = await client.post("/")
    last = json.loads(response.text.split("data: ")[-1])
    assert (last["type"], last["kind"], last["message"]) == ("error", "stage", "the server failed with KeyError")
    assert "the database password" in caplog.text
    assert [(each.text, each.finish_reason) for each in client.results] == [("Working", None)]


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_an_early_failure_is_a_real_status_with_the_providers_hint(protocol):
    async with ScriptedUpstream(Reply("Slow down", status=429, headers={"retry-after": "7"})) as upstream:
        model = endpoint(upstream)
        async with route(lambda: model.stream(HI), protocol, headers={"X-Trace": "t"}) as client:
            response = await client.post("/")
    assert (response.status_code, response.headers["retry-after"], response.headers["x-trace"]) == (429, "7", "t")
    assert response.headers["content-type"] == "application/json"
    assert response.json()["error"]["message"] == "Slow down"
    assert [attempt.status for attempt in client.results[0].attempts] == [429]


@pytest.mark.parametrize(
    ("error", "status", "hint"),
    [
        (StreamError("timeout", "silent"), 504, ("retry-after", "1")),
        (StreamError("provider", "busy", code="overloaded_error", retryable=True), 529, ("retry-after", "1")),
        (StreamError("malformed", "a web page"), 502, ("x-should-retry", "false")),
    ],
)
async def test_a_failure_after_the_opening_events_is_still_a_status(error, status, hint):
    async def source():
        yield pipeline.Started()
        await asyncio.sleep(0)
        raise error

    async with route(source) as client:
        response = await client.post("/")
    assert (response.status_code, response.headers[hint[0]]) == (status, hint[1])


@pytest.mark.parametrize(
    ("protocol", "beat"),
    [("chat", b": keep"), ("responses", b": keep"), ("anthropic", b"event: ping"), ("gemini", b"\n")],
)
async def test_the_wait_for_content_is_bounded_and_silence_has_heartbeats(protocol, beat):
    release = asyncio.Event()

    async def source():
        await release.wait()
        yield Completed(Result([pipeline.Text("Late.")]))

    async with (
        route(source, protocol, config=config(first_content_wait=0.01, heartbeat=0.01)) as client,
        client.stream("POST", "/") as response,
    ):
        body, reads = b"", response.aiter_bytes()
        while body.count(beat) < 3:
            body += await anext(reads)
        release.set()
        assert (response.status_code, (await result_of(reads, protocol)).text) == (200, "Late.")


def mixture(upstream):
    return pipeline.Mixture([endpoint(upstream), endpoint(upstream, "anthropic")], endpoint(upstream))


@pytest.mark.parametrize("middleware", [False, True])
@pytest.mark.parametrize(
    ("reply", "make", "requests", "streamed"),
    [
        (Reply("a", delay=600), endpoint, 1, True),
        (Reply("a", delay=600), endpoint, 1, False),
        (Reply("a b c d e f", fault="stall"), endpoint, 1, True),
        (Reply("a", delay=600), mixture, 2, True),
        (Reply("a", delay=600), lambda up: pipeline.Hedge([endpoint(up), endpoint(up)], delay=0), 2, True),
        (Reply("no", status=503), lambda up: pipeline.Retry(endpoint(up), backoff=600, max_backoff=600), 1, True),
    ],
    ids=["headers", "whole", "mid-stream", "fan-out", "hedge", "backoff"],
)
async def test_a_disconnect_at_any_point_closes_every_upstream_and_bills_once(
    reply, make, requests, streamed, middleware, caplog
):
    async with (
        ScriptedUpstream(reply) as upstream,
        make(upstream) as model,
        route(lambda: model.stream(HI, whole=not streamed), middleware=middleware, stream=streamed) as client,
    ):
        reader, writer = await raw_request(client.base_url, POST)
        await until(lambda: len(upstream.requests) == requests)
        if reply.fault:
            await reader.readuntil(b'"a"')
        writer.close()
        await until(lambda: client.results and not upstream.open_streams)
    (result,) = client.results
    assert result.finish_reason is None
    assert len(result.attempts) == len(upstream.requests) == requests
    assert "No response returned" not in caplog.text


@pytest.mark.parametrize(("fault", "drain", "tokens"), [(None, 60, 4), ("stall", 0.05, None)])
async def test_a_disconnected_stream_may_drain_for_its_usage_but_not_for_ever(fault, drain, tokens):
    async with (
        ScriptedUpstream(Reply("a b c d", pace=0.02, fault=fault)) as upstream,
        endpoint(upstream) as model,
        route(lambda: model.stream(HI), config=config(drain_after_disconnect=drain)) as client,
    ):
        reader, writer = await raw_request(client.base_url, POST)
        await reader.readuntil(b'"a"')
        writer.close()
        await until(lambda: client.results and not upstream.open_streams)
    assert [result.usage.output_tokens for result in client.results] == [tokens]


async def test_a_client_that_stops_reading_stops_its_own_source_and_is_cut_off():
    made, closed = [], []

    async def endless():
        try:
            while True:
                made.append(1)
                yield TextDelta(0, "x" * 10_000)
        finally:
            closed.append(True)

    sources = iter([endless(), [Completed(Result([pipeline.Text("Unharmed.")]))]])
    async with route(lambda: next(sources), config=config(stalled_client=0.3)) as client:
        _, writer = await raw_request(client.base_url, POST)
        await until(lambda: made)
        assert (await result_of(await client.post("/"))).text == "Unharmed."
        await until(lambda: len(client.results) == 2)
        writer.transport.abort()
    assert closed == [True]
    # Far short of limits.stream_bytes, which would otherwise have ended it.
    assert len(made) < 3000


async def test_background_tasks_run_and_a_failing_callback_is_logged(caplog):
    app, ran = FastAPI(), []

    @app.post("/")
    async def relay(background: BackgroundTasks):
        background.add_task(ran.append, "background")
        return StreamResponse(Result([pipeline.Text("Fine.")]), "chat", on_result=lambda result: 1 / 0)

    async with serving(app) as url, client_of(url) as client:
        assert (await result_of(await client.post("/"))).text == "Fine."
        await until(lambda: ran)
    assert "ZeroDivisionError" in caplog.text


async def test_a_cancelled_request_still_closes_the_source_and_bills():
    results, sent = [], asyncio.Event()
    response = StreamResponse(FakeModel(["So far", 600]).stream(HI), "chat", on_result=results.append)
    before = asyncio.all_tasks()

    async def send(message):
        sent.set()

    task = asyncio.create_task(response({"type": "http"}, asyncio.Event().wait, send))
    await sent.wait()
    while not task.done():
        task.cancel()
        await asyncio.sleep(0)
    await until(lambda: asyncio.all_tasks() == before)
    assert [result.text for result in results] == ["So far"]

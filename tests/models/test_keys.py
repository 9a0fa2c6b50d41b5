import json
import logging
import traceback
from contextlib import nullcontext

import httpx
import httpx2
import pytest
from rich.pretty import pretty_repr

import pipeline
from pipeline import Call, ConfigError, Hedge, Mixture, Retry, Router, StreamError
from pipeline.testing import Reply, ScriptedUpstream
from tests.models.servers import delta, sending, serving
from tests.models.support import ASK, ON_SOCKETS, both_ways, endpoint, failure, streamed, until_failure

pytestmark = ON_SOCKETS
KEY = "sk-" + "t0pS3cret" * 4
TELLING = "t0pS3cret"
PLACES = ["api_key", "header", "query", "password", "call key", "call header"]


def keyed(place, url, **options):
    """A model and a call's options, with the key in that place."""
    own = {
        "api_key": {"api_key": KEY},
        "header": {"headers": {"Api-Key": KEY}},
        "query": {"base_url": f"{url}?key={KEY}"},
        "password": {"base_url": url.replace("//", f"//me:{KEY}@")},
    }.get(place, {})
    call = {"call key": {"api_key": KEY}, "call header": {"headers": {"X-Token": f"Bearer {KEY}"}}}.get(place, {})
    return pipeline.Endpoint(**{"protocol": "chat", "base_url": url, "model": "m", **own, **options}), call


def all_that_shows(error):
    """As an error tracker would see it: with every linked error, and the local variables of the library's frames."""
    if error is None:
        return ""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    local = [frame.f_locals for frame in frames if frame.f_globals["__name__"].startswith("pipeline")]
    linked = [error.__cause__, error.__context__, *getattr(error, "causes", ())]
    return f"{error} {error!r} {vars(error)} {local} {pretty_repr(local)}" + "".join(map(all_that_shows, set(linked)))


@pytest.mark.parametrize("place", PLACES)
async def test_no_repr_shows_a_key(place):
    model, call = keyed(place, "http://127.0.0.1/v1")
    nested = Mixture([Hedge([model])], Retry(Router([model])))
    shown = [model, nested, nested.stream(ASK, **call), Call(**call)]
    assert TELLING not in repr(shown) + pretty_repr(shown)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("make_client", [nullcontext, httpx.AsyncClient, httpx2.AsyncClient])
async def test_a_key_that_the_provider_echoes_is_in_no_error_attempt_or_log(place, make_client, caplog):
    caplog.set_level(logging.DEBUG)
    body = json.dumps({"error": {"message": f"Bad key {KEY}.", "code": KEY}}).encode()
    async with ScriptedUpstream(Reply(body, status=401, headers={"X-Echo": KEY})) as upstream, make_client() as client:
        model, call = keyed(place, upstream.base_url("chat"), client=client)
        error = await failure(Router([model]).generate(ASK, **call))
    assert "Bad key [redacted]." in str(error)
    assert error.attempts[0].headers["x-echo"] == "[redacted]"
    assert "HTTP Request: POST" in caplog.text
    assert TELLING not in all_that_shows(error) + caplog.text


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("reply", [b"", b"garbage\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n<html>" + KEY.encode() * 40])
async def test_a_broken_exchange_shows_no_key(place, reply):
    async with serving(sending(reply)) as port:
        model, call = keyed(place, f"http://127.0.0.1:{port}/v1")
        error = await failure(model.generate(ASK, **call))
    assert TELLING not in all_that_shows(error)


async def test_a_key_that_is_escaped_in_the_url_is_hidden_in_that_form_too(caplog):
    caplog.set_level(logging.DEBUG)
    async with ScriptedUpstream("ok") as upstream:
        await endpoint(upstream, base_url=upstream.base_url("chat") + f"?sig=a%2Fb{TELLING}").generate(ASK)
    assert "?sig=[redacted]" in caplog.text


async def test_a_key_set_on_the_users_client_is_hidden_too():
    async with (
        ScriptedUpstream(Reply(f"Bad key {KEY}", status=401)) as upstream,
        httpx.AsyncClient(headers={"Authorization": f"Bearer {KEY}"}) as client,
    ):
        assert (await failure(endpoint(upstream, client=client).generate(ASK))).message == "Bad key [redacted]"


async def test_a_message_cut_inside_the_key_does_not_show_its_start():
    async with ScriptedUpstream(Reply(b"x" * 470 + KEY.encode(), status=401)) as upstream:
        error = await failure(endpoint(upstream, api_key=KEY).generate(ASK))
    assert error.message.endswith("x[redacted]")


async def test_an_error_in_mid_stream_and_a_dropped_references_notice_show_no_key():
    frames = [delta("Hi"), b"data: %s\n\n" % json.dumps({"error": {"message": f"Revoked {KEY}"}}).encode()]
    async with ScriptedUpstream(frames, frames, "ok") as upstream:
        model = endpoint(upstream, api_key=KEY)
        _, error = await until_failure(model)
        result = await Mixture([model, pipeline.testing.FakeModel("draft")], model).generate(ASK)
    assert error.message == "Revoked [redacted]"
    assert "Revoked [redacted]" in result.notices[0].message
    assert TELLING not in all_that_shows(error) + repr(result)


async def test_a_key_that_is_no_header_value_is_refused_without_being_shown():
    async with ScriptedUpstream("ok") as upstream:
        error = await failure(endpoint(upstream).generate(ASK, api_key=f"{KEY}\nx"), ConfigError)
    assert TELLING not in str(error)


@pytest.mark.parametrize("protocol", ["chat", "anthropic"])
@both_ways
async def test_a_recording_replays_to_the_same_answer_and_only_its_owner_can_read_it(tmp_path, protocol, ask):
    async with ScriptedUpstream("one two three") as upstream:
        first = await ask(endpoint(upstream, protocol, record_to=tmp_path / "new"))
    (path,) = (tmp_path / "new").iterdir()
    assert path.name.endswith(f".{protocol}.{'sse' if ask is streamed else 'json'}")
    assert path.stat().st_mode & 0o077 == 0
    async with ScriptedUpstream(path) as upstream:
        again = await ask(endpoint(upstream, protocol))
    assert (again.parts, again.usage, again.id) == (first.parts, first.usage, first.id)


async def test_a_recording_holds_no_key_wherever_the_reads_split_it(tmp_path):
    body = delta(f"{KEY} " * 6000) + delta("", "stop")
    async with ScriptedUpstream([body[at : at + 9973] for at in range(0, len(body), 9973)]) as upstream:
        await streamed(endpoint(upstream, api_key=KEY, record_to=tmp_path))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [body.replace(KEY.encode(), b"[redacted]")]


async def test_a_stream_that_is_cut_or_left_is_recorded_as_far_as_it_came(tmp_path):
    script = [Reply([delta("a"), delta("b")], fault=fault, at=1) for fault in ("close", "stall")]
    async with ScriptedUpstream(*script) as upstream:
        model = endpoint(upstream, record_to=tmp_path)
        await failure(streamed(model), StreamError)
        async with model.stream(ASK):
            pass
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [delta("a")] * 2


async def test_a_folder_that_cannot_be_written_costs_only_the_recording(tmp_path, caplog):
    (tmp_path / "file").touch()
    async with ScriptedUpstream("ok") as upstream:
        assert (await streamed(endpoint(upstream, record_to=tmp_path / "file"))).text == "ok"
    assert "a recording could not be written" in caplog.text

import re
from pathlib import Path

import pytest
from msgspec.structs import replace

import pipeline
from pipeline import Config, ConfigError, load_config, load_models
from pipeline.config import EndpointSettings, RetrySettings
from pipeline.testing import Reply, ScriptedUpstream
from tests.models.support import ASK, ON_SOCKETS, streamed, tries

pytestmark = ON_SOCKETS
EXAMPLES = sorted((Path(__file__).parents[2] / "configs" / "examples").glob("*.toml"))


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "models.toml").write_text(text)
        return load_models(load_config(tmp_path / "models.toml"))

    return load


def table(name, url="http://127.0.0.1/v1", protocol="chat", more=""):
    return f'[models.{name}]\nprotocol = "{protocol}"\nbase_url = "{url}"\nmodel = "{name}-1"\n{more}\n'


async def test_an_endpoint_gets_its_settings_and_its_key_from_the_environment(load, monkeypatch, tmp_path):
    monkeypatch.setenv("MY_KEY", "from-env\n")
    more = 'api_key_env = "MY_KEY"\nanthropic_version = "2026-10-21"\nheaders = {X-A = "1"}\nextra_body = {tier = 2}'
    settings = f"[server]\nrecord_to = '{tmp_path / 'bodies'}'\n[decoding]\ndrop_reasoning_for = ['a-*']\n"
    async with ScriptedUpstream(pipeline.Result([pipeline.Reasoning("Hm."), pipeline.Text("ok")])) as upstream:
        result = await load(settings + table("a", upstream.base_url("anthropic"), "anthropic", more))["a"].generate(ASK)
    (request,) = upstream.requests
    assert [request.headers[name] for name in ("x-api-key", "anthropic-version", "x-a")] == [
        "from-env",
        "2026-10-21",
        "1",
    ]
    assert (request.model, request.json["tier"], result.attempts[0].model) == ("a-1", 2, "a")
    assert (result.text, result.reasoning, len(list((tmp_path / "bodies").iterdir()))) == ("ok", "", 1)


async def test_combinators_name_each_other_in_any_order_and_share_their_children(load):
    combinators = """
        [models]
        top = {type = "retry", model = "council", attempts = 2, backoff = 0}
        council = {type = "mixture", references = ["chain"], aggregator = "race", instruction = "Use:"}
        chain = {type = "router", models = ["down", "up"]}
        race = {type = "hedge", models = ["up", "down"], delay = 60}
    """
    async with ScriptedUpstream(lambda got: Reply("no", status=503) if got.model == "down-1" else "ok") as upstream:
        models = load(combinators + "".join(table(name, upstream.base_url("chat")) for name in ("down", "up")))
        async with models["top"] as top:
            result = await streamed(top)
        again = await models["chain"].generate(ASK)
    assert list(models) == ["top", "council", "chain", "race", "down", "up"]
    assert tries(result) == [
        ("reference 1/route 1", 1, "down", "failed"),
        ("reference 1/route 1", 2, "down", "failed"),
        ("reference 1/route 2", 1, "up", "completed"),
        ("aggregator/hedge 1", 1, "up", "completed"),
    ]
    assert upstream.requests[3].json["messages"][-1]["content"] == "Use:\n\n## up\n\nok"
    assert tries(again) == [("route 2", 1, "up", "completed")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[models.a]\ntype = "retry"\nmodel = "b"', "models.a: names the unknown model 'b'"),
        ('[models]\na = {type = "retry", model = "b"}\nb = {type = "hedge", models = ["a"]}', "a -> b -> a"),
        (table("a", more='api_key_env = "UNSET_KEY"'), "models.a.api_key_env: the environment variable UNSET_KEY"),
        (table("a", more='api_key_env = "sk-t0pS3cret"'), "models.a.api_key_env: must name an environment variable"),
        (table("a", protocol="openai"), "models.a.protocol: 'openai' is not one of chat"),
        (table("a", url="127.0.0.1"), "models.a.base_url: must be an http"),
        (table("a") + '[models.r]\ntype = "router"\nmodels = ["a"]\nweights = [1, 2]', "models.r.weights"),
        (table("a") + '[models.m]\ntype = "mixture"\nreferences = ["a"]\naggregator = "a"\nquorum = 2', "m.quorum"),
    ],
)
async def test_a_bad_declaration_is_a_clear_error(load, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as caught:
        load(text)
    assert "t0pS3cret" not in str(caught.value)


async def test_a_config_built_in_python_is_checked_for_cycles_too():
    with pytest.raises(ConfigError, match="cycle"):
        load_models(Config(models={"a": RetrySettings(model="a")}))


async def test_examples_are_shipped():
    assert {path.stem for path in EXAMPLES} >= {"vendors", "local", "fallback", "mixture"}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
async def test_every_model_of_an_example_answers_when_pointed_at_a_scripted_upstream(path, monkeypatch):
    config = load_config(path)
    async with ScriptedUpstream("ok") as upstream:
        local = dict(config.models)
        for name, settings in config.models.items():
            if isinstance(settings, EndpointSettings):
                assert settings.base_url.endswith("/v1") == (settings.protocol in ("chat", "responses"))
                local[name] = replace(settings, base_url=upstream.base_url(settings.protocol))
                monkeypatch.setenv(settings.api_key_env or "NO_KEY", "key")
        models = load_models(replace(config, models=local))
        assert {(await streamed(model)).text for model in models.values()} == {"ok"}
    assert set(re.findall(r"--model (\S+)", path.read_text())) <= models.keys()

import asyncio
import json
import os

import pytest

from pipeline.parts import Reasoning, Text
from pipeline.result import FinishReason, Result
from pipeline.testing import Reply, ScriptedUpstream

KEY = "sk-test-0123456789"


@pytest.fixture
def ask(spawn, tmp_path):
    async def run(upstream, *arguments, stdin=b""):
        endpoint = f'protocol = "chat"\nbase_url = "{upstream.base_url("chat")}"\nmodel = "m"\napi_key_env = '
        path = tmp_path / "models.toml"
        path.write_text(f'[models.main]\n{endpoint}"MAIN_KEY"\n[models.other]\n{endpoint}"A_KEY_THAT_IS_NOT_SET"\n')
        environment = {**os.environ, "MAIN_KEY": KEY, "no_proxy": "*"}
        process = spawn("ask", "--config", path, *arguments, env=environment)
        out, err = await asyncio.to_thread(process.communicate, stdin, 60)
        return process.returncode, out.decode(), err.decode()

    return run


async def test_redirected_output_holds_only_the_answer(ask):
    async with ScriptedUpstream(Result([Reasoning("Hm"), Text("Paris")], FinishReason.STOP)) as upstream:
        status, out, err = await ask(upstream, "--model", "main", "-", stdin=b"Capital?")
    assert (status, out) == (0, "Paris\n")
    assert err.startswith("[reasoning]\nHm\n[finish] stop\n")
    assert upstream.requests[0].json["messages"] == [{"role": "user", "content": "Capital?"}]
    assert upstream.requests[0].headers["authorization"] == f"Bearer {KEY}"


async def test_a_refused_request_is_reported_without_the_key(ask):
    async with ScriptedUpstream(Reply(f"Wrong key {KEY}", status=401)) as upstream:
        status, out, err = await ask(upstream, "--model", "main", "--json", "Hi")
    assert (status, json.loads(out)["error"]["status"], err.count("\n")) == (1, 401, 1)
    assert "Wrong key" in err
    assert KEY not in out + err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["Hi"], "main, other"),
        (["--model", "absent", "Hi"], "main, other"),
        (["--model", "other", "Hi"], "A_KEY_THAT_IS_NOT_SET"),
        (["--model", "main", " "], "the prompt is empty"),
    ],
)
async def test_a_mistake_is_named_before_anything_is_sent(ask, arguments, words):
    async with ScriptedUpstream("unused") as upstream:
        status, out, err = await ask(upstream, *arguments)
    assert (status, out, words in err, upstream.requests) == (2, "", True, [])

import os
import resource

import pytest

from pipeline.cli import showcase


@pytest.mark.parametrize(("hard", "at_once"), [(1024, 200), (256, 96)])
def test_the_demo_runs_under_a_low_limit_on_open_files(spawn, hard, at_once):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))

    process = spawn("demo", "--streams", 200, preexec_fn=limit, env={**os.environ, "HTTP_PROXY": "not a proxy"})
    out, err = (output.decode() for output in process.communicate(timeout=120))
    assert (process.returncode, err) == (0, "")
    assert "[tool call] get_forecast" in out
    assert "200 of 200 results correct" in out
    assert f"{at_once} streams open at once" in out


def test_the_demo_fails_if_a_result_is_wrong(cli, monkeypatch):
    monkeypatch.setattr(showcase, "Reply", lambda content, pace: "something else")
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    status, out, err = cli("demo", "--streams", 4)
    assert (status, "0 of 4 results correct" in out, "a wrong chat result" in err) == (1, True, True)

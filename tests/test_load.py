"""Small runs of the load script. It checks every stream itself; no timing is asserted here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

every_route = pytest.mark.parametrize(
    "route", [[], ["--gateway", "chat"], ["--gateway", "anthropic"]], ids=["library", "gateway", "gateway-anthropic"]
)


@pytest.fixture
def loadtest(tmp_path):
    def run(*arguments):
        command = [sys.executable, ROOT / "scripts/loadtest.py", "--json", tmp_path / "report.json", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=170)
        assert (tmp_path / "report.json").exists(), done.stderr
        (report,) = json.loads((tmp_path / "report.json").read_text())["reports"].values()
        assert done.returncode == (1 if report["problems"] else 0), done.stderr
        return report

    return run


@every_route
def test_hundreds_of_paced_streams_each_get_exactly_their_tokens(loadtest, route):
    report = loadtest("--streams", "200", "--rate", "2000", "--seconds", "0.5", *route)
    assert report["problems"] == []
    (figures,) = report["tables"][0]["rows"].values()
    assert {"CPU µs per event", "KB per stream", "delay p50 ms", "delay p99 ms", "loop lag p99 ms"} <= set(figures)


def test_paced_streams_finish_beside_one_that_sends_flat_out(loadtest):
    report = loadtest("--streams", "50", "--rate", "500", "--seconds", "0.5", "--flood")
    assert report["problems"] == []
    assert report["tables"][0]["rows"]["pipeline"]["flood events/s"] > 0


@every_route
def test_under_chaos_every_stream_ends_right_and_nothing_is_left(loadtest, route):
    report = loadtest("--chaos", "--streams", "420", "--at-once", "60", *route)
    endings, left = (table["rows"] for table in report["tables"])
    assert report["problems"] == []
    assert sum(row["right"] for row in endings.values()) == 420
    assert {"reset", "truncate", "stall", "bad_frame", "429", "slow consumer", "cancelled"} <= set(endings)
    assert {row["left"] for row in left.values()} == {0}


@pytest.mark.parametrize("mode", [[], ["--chaos"]], ids=["steady", "chaos"])
def test_the_script_fails_when_streams_do(loadtest, tmp_path, mode):
    (config := tmp_path / "tiny.toml").write_text("[limits]\nframe_bytes = 100\n")
    report = loadtest("--streams", "10", "--config", config, *mode)
    assert "limits.frame_bytes" in report["problems"][0]

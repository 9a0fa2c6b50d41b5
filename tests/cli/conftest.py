import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "pipeline"]
ROOT = Path(__file__).parents[2]


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs the command in this process, with `body` as its file, and gives (status, stdout, stderr)."""
    from pipeline.cli import main

    def run(*arguments, body=None):
        if body is not None:
            (tmp_path / "capture").write_bytes(body)
            arguments = (*arguments, tmp_path / "capture")
        monkeypatch.setattr(sys, "argv", ["pipeline", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capfd.readouterr()

    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    return run


@pytest.fixture
def spawn():
    """Starts the command as a process with three pipes."""
    processes = []

    def start(*arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen([*COMMAND, *map(str, arguments)], cwd=ROOT, bufsize=0, **pipes | options))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()

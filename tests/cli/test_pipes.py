"""The commands as processes in a shell pipeline."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.cli.conftest import ROOT
from tests.cli.samples import chunk, payloads, sse, stream

LIVE = [(("decode",), b"Hello"), (("convert", "-", "--to", "anthropic"), b"Hello"), (("lint",), b"created is missing")]
each_command = pytest.mark.parametrize(("command", "sign"), LIVE, ids=["decode", "convert", "lint"])


def begin(process, sign):
    """Send the first frame, and wait until it shows."""
    first = payloads("chat")[0]
    del first["created"]
    process.stdin.write(b"HTTP/1.1 200 OK\r\n\r\n" + sse([first]))
    seen = b""
    while sign not in seen:
        data = process.stdout.read(4096)
        assert data, process.stderr.read()
        seen += data


@each_command
def test_output_is_live_and_an_open_pipe_is_not_waited_on_after_the_end(spawn, command, sign):
    process = spawn(*command)
    begin(process, sign)
    process.stdin.write(sse(payloads("chat")[1:]))
    assert (process.wait(30), process.stderr.read()) == (0, b"")


@each_command
def test_ctrl_c_ends_quietly(spawn, command, sign):
    process = spawn(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    begin(process, sign)
    process.send_signal(signal.SIGINT)
    assert (process.wait(30), process.stderr.read()) == (130, b"")


@each_command
def test_a_reader_that_leaves_ends_it_quietly(spawn, command, sign):
    process = spawn(*command)
    begin(process, sign)
    process.stdout.close()
    process.stdin.write(sse([{**chunk({"content": "more"}), "id": "other"}]))
    assert (process.wait(30), process.stderr.read()) == (1, b"")


def test_with_no_file_and_a_terminal_for_input_it_says_what_to_do(spawn):
    controller, terminal = pty.openpty()
    try:
        process = spawn("decode", stdin=terminal)
        assert (process.wait(30), b"name a file" in process.stderr.read()) == (2, True)
    finally:
        os.close(controller)
        os.close(terminal)


def test_a_terminal_that_lacks_a_character_gets_an_escape(spawn):
    process = spawn("decode", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    out, _ = process.communicate(stream("chat").replace(b"Hello", "Héllo".encode()), 30)
    assert out.startswith(rb"H\xe9llo")


def test_importing_the_library_loads_neither_the_command_line_nor_the_grammars():
    code = "import sys, pipeline; print([m for m in sys.modules if m in ('typer', 'rich') or m.endswith('.grammar')])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT) == b"[]\n"

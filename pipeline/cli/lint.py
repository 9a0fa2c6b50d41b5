"""`pipeline lint`"""

import asyncio

from msgspec.structs import asdict

from pipeline import decode
from pipeline.cli.capture import Capture, open_capture
from pipeline.cli.options import AsJson, ConfigFile, File, From, config_from, run
from pipeline.cli.terminal import safe_line, write_json
from pipeline.config import Config
from pipeline.errors import StreamError
from pipeline.lint.findings import Finding
from pipeline.lint.linter import Linter

# Frames after the terminal one are a fault worth finding, but a pipe that stays open must not hold the verdict.
_SECONDS_AFTER_THE_END = 0.25


def lint(file: File = None, protocol: From = None, as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Say what is wrong with a response, and whether clients break on it. Exits with 1 if they do."""
    settings = config_from(config)
    with open_capture(file) as capture:
        run(_lint(capture, Linter(protocol, settings), settings, as_json))


async def _lint(capture: Capture, linter: Linter, config: Config, as_json: bool) -> bool:
    try:
        await capture.read_head(config)
        if capture.succeeded:
            await _read(capture, linter, config, live=not as_json)
        else:
            async with decode(capture.source(), config=config) as stream:
                await stream.result()
    except StreamError as error:
        linter.findings.error("no_answer", str(error))
    findings = linter.findings.all()
    errors = sum(finding.breaks_clients for finding in findings)
    totals = {"frames": linter.findings.frame, "errors": errors, "warnings": len(findings) - errors}
    if as_json:
        listed = [{**asdict(finding), "breaks_clients": finding.breaks_clients} for finding in findings]
        write_json({"protocol": linter.protocol, **totals, "findings": listed})
    else:
        _print(linter.findings.take_new())
        summary = ", ".join(f"{count} {name[:-1] if count == 1 else name}" for name, count in totals.items())
        print(f"{linter.protocol or 'unknown protocol'}: {summary}", flush=True)
    return not errors


async def _read(capture: Capture, linter: Linter, config: Config, live: bool) -> None:
    patience = _SECONDS_AFTER_THE_END
    loop = asyncio.get_running_loop()
    while not linter.stopped:
        asked = loop.time()
        try:
            async with asyncio.timeout(patience if linter.ending else config.timeouts.idle):
                data = await capture.read()
        except TimeoutError:
            if not linter.ending:
                linter.findings.error("timeout", f"nothing came for {config.timeouts.idle:g} s (timeouts.idle)")
            break
        if not data:
            break
        if linter.ending:
            patience -= loop.time() - asked
        linter.feed(data)
        if live:
            _print(linter.findings.take_new())
    linter.end()


def _print(findings: list[Finding]) -> None:
    for finding in findings:
        place = f"frame {finding.frame}" if finding.frame else "response"
        verdict = "error, clients break" if finding.breaks_clients else "warning, clients cope"
        print(safe_line(f"{place}: {verdict}: {finding.rule}: {finding.message}"), flush=True)

"""The figures that need no socket."""

import subprocess
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from measure import contenders as who
from measure import workloads
from measure.memory_timing import BURST, PACED, TOGETHER, Feed, cpu_per_event
from measure.report import Report, Table, at_least, at_most, progress_bar
from measure.worker import OURS, MeasurementError, Worker, running, start_worker

Cells = Mapping[tuple[str, str], Callable[[], Awaitable[float]]]
_SECONDS_PER_SAMPLE = 0.1
_FLAT = 1.5
"""How much more a unit may cost at the largest size than at the smallest. Quadratic work gives 10 or more."""


@dataclass(frozen=True)
class Options:
    config: Path | None
    quick: bool
    """Small sizes and one round: enough to see that a measurement works."""

    @property
    def rounds(self) -> int:
        return 1 if self.quick else 10


async def _interleaved(label: str, cells: Cells, rounds: int) -> dict[str, dict[str, float]]:
    """The least of each cell, since a shared machine only ever adds time. Every round samples them all."""
    samples = defaultdict(list)
    with progress_bar(label, (rounds + 1) * len(cells)) as bar:
        for _ in range(rounds + 1):
            for place, sample in cells.items():
                samples[place].append(await sample())
                bar.advance()
    rows: dict[str, dict[str, float]] = defaultdict(dict)
    for (row, column), (_warm_up, *values) in samples.items():
        rows[row][column] = min(values)
    return dict(rows)


@asynccontextmanager
async def _workers(contenders: Sequence[str]) -> AsyncIterator[dict[str, Worker]]:
    async with AsyncExitStack() as stack:
        yield {name: await stack.enter_async_context(start_worker(who.interpreter_of(name))) for name in contenders}


async def _compare(
    protocol: str, contenders: Sequence[str], feeds: Sequence[Feed], options: Options
) -> dict[str, dict[str, float]]:
    async with _workers(contenders) as workers:
        cells = {
            (name, feed.name): partial(
                worker.call, cpu_per_event, name, protocol, feed, options.config, _SECONDS_PER_SAMPLE
            )
            for feed in feeds
            for name, worker in workers.items()
        }
        return await _interleaved(protocol, cells, options.rounds if options.quick else 3 * options.rounds)


async def _cpu_per_unit(
    worker: Worker, options: Options, size: int, make: Callable[..., workloads.Job], **more: object
) -> float:
    return await worker.call(workloads.cpu_per_unit, make, size, options.config, _SECONDS_PER_SAMPLE, **more)


async def chat(options: Options) -> Report:
    """Chat from memory, beside the floor and the peers."""
    names = [who.FLOOR, who.PIPELINE_BARE, who.PIPELINE, who.OPENAI_RAW, who.OPENAI, who.PYDANTIC_AI, who.LITELLM]
    rows = await _compare("chat", names, [BURST, PACED], options)
    ours, sdk = rows[who.PIPELINE], rows[who.OPENAI]
    goals = [
        at_most("Chat, burst: times the floor", ours["burst"] / rows[who.FLOOR]["burst"], 2.5),
        at_least("Chat, burst: times cheaper than openai .stream()", sdk["burst"] / ours["burst"], 30),
        at_least("Chat, paced: times cheaper than openai .stream()", sdk["paced"] / ours["paced"], 12),
    ]
    return Report([Table("Chat from memory: CPU µs per event", rows, "chat-in-memory")], goals)


async def protocols(options: Options) -> Report:
    """Anthropic and Responses from memory, beside their SDKs."""
    report = Report()
    for protocol, sdk in (("anthropic", who.ANTHROPIC), ("responses", who.OPENAI)):
        rows = await _compare(protocol, [who.PIPELINE, sdk], [BURST, PACED], options)
        ratio = rows[sdk]["burst"] / rows[who.PIPELINE]["burst"]
        report.tables.append(Table(f"{protocol.title()} from memory: CPU µs per event", rows))
        report.goals.append(at_least(f"{protocol.title()}, burst: times cheaper than {sdk}", ratio, 8))
    return report


async def handoff(options: Options) -> Report:
    """Direct hand-off on and off."""
    rows = await _compare("chat", [who.PIPELINE, who.PIPELINE_QUEUED], [BURST, PACED, TOGETHER], options)
    return Report([Table("Direct hand-off: CPU µs per Chat event", rows)])


async def encoding(options: Options) -> Report:
    """What encoding in each protocol adds to decoding Chat."""
    feeds, targets = (BURST, PACED), ("chat", "responses", "anthropic", "gemini")
    async with start_worker() as worker:
        sample = partial(_cpu_per_unit, worker, options, BURST.tokens)
        cells = {}
        for feed in feeds:
            cells["decode Chat", feed.name] = partial(sample, workloads.text_events, feed=feed)
            for target in targets:
                cells[f"and encode {target}", feed.name] = partial(sample, workloads.relay, feed=feed, protocol=target)
        rows = await _interleaved("encoding", cells, options.rounds)
    goals = [
        at_most(
            f"Encoding {target}, {feed.name}: added cost over that of decoding",
            rows[f"and encode {target}"][feed.name] / rows["decode Chat"][feed.name] - 1,
            1,
        )
        for feed in feeds
        for target in targets
    ]
    return Report([Table("Decoding and encoding: CPU µs per event", rows)], goals)


async def flat(options: Options) -> Report:
    """Cost per event from 1,000 to 100,000 events: text, tool arguments and partial JSON."""
    jobs = {
        "text": workloads.text_events,
        "tool arguments": workloads.argument_events,
        "partial JSON, one long string": workloads.partial_string,
        "partial JSON, a list of records": workloads.partial_records,
    }
    sizes = (1000, 10_000) if options.quick else (1000, 10_000, 100_000)
    async with start_worker() as worker:
        cells = {
            (name, f"{size:,}"): partial(_cpu_per_unit, worker, options, size, job)
            for name, job in jobs.items()
            for size in sizes
        }
        rows = await _interleaved("flat", cells, options.rounds)
    few, many = f"{sizes[0]:,}", f"{sizes[-1]:,}"
    goals = [at_most(f"{name}: cost at {many} over {few}", row[many] / row[few], _FLAT) for name, row in rows.items()]
    return Report([Table("CPU µs per event, by the number of events in a stream", rows, "flat")], goals)


async def growth(options: Options) -> Report:
    """Time and peak memory at the usual size and at ten times it."""
    scale = 10 if options.quick else 1
    jobs = {
        f"{100_000 // scale:,} events": (workloads.text_events, 100_000 // scale),
        f"a {16 / scale:g} MB frame in 1 KB reads": (workloads.one_frame, 16_000_000 // scale),
        f"{1000 // scale:,} tool calls": (workloads.tool_calls, 1000 // scale),
        f"a {10 // scale} MB request, translated 3 times": (workloads.request, 10_000_000 // scale),
    }
    report, rows = Report(), {}
    for name, (job, size) in jobs.items():
        async with start_worker() as worker:
            cells = {(name, str(n)): partial(_cpu_per_unit, worker, options, n, job) for n in (size // 10, size)}
            small, large = (await _interleaved(name, cells, options.rounds))[name].values()
            small_peak = await worker.call(workloads.peak_bytes_per_unit, job, size // 10, options.config)
            large_peak = await worker.call(workloads.peak_bytes_per_unit, job, size, options.config)
        rows[name] = {
            "CPU ms at a tenth": small * size / 1e4,
            "CPU ms": large * size / 1e3,
            "peak MB at a tenth": small_peak * size / 1e7,
            "peak MB": large_peak * size / 1e6,
        }
        report.goals.append(at_most(f"{name}: time per unit, over that at a tenth", large / small, _FLAT))
        report.goals.append(at_most(f"{name}: memory per unit, over that at a tenth", large_peak / small_peak, _FLAT))
    report.tables.append(Table("Growth", rows))
    return report


async def import_time(options: Options) -> Report:
    """`import pipeline` beside `import openai`, in the same environment."""

    async def milliseconds(module: str) -> float:
        code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
        async with running(OURS, ["-c", code], stdout=subprocess.PIPE) as process:
            output, _ = await process.communicate()
        if process.returncode:
            raise MeasurementError(f"could not import {module}; is the dev extra installed?")
        return float(output) * 1000

    cells = {(module, "ms"): partial(milliseconds, module) for module in ("pipeline", "openai")}
    rows = await _interleaved("import", cells, options.rounds)
    share = rows["pipeline"]["ms"] / rows["openai"]["ms"]
    return Report([Table("Import time", rows)], [at_most("Import time, over that of openai", share, 0.2)])

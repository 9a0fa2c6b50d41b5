"""Prometheus metrics. They are touched when a request starts and ends, never for a token."""

import os
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

from pipeline.result import Attempt
from pipeline.server.report import Report

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_TOKEN_KINDS = ("input", "output", "cached_input", "cache_write", "reasoning")


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"pipeline_{name}", meaning, ("model", *labels), registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"pipeline_{name}", meaning, registry=registry, multiprocess_mode="livesum")

        def seconds(name: str, meaning: str) -> Histogram:
            return Histogram(f"pipeline_{name}_seconds", meaning, ["model"], registry=registry, buckets=_SECONDS)

        self._open = gauge("open_streams", "Requests being answered")
        self._held = gauge("held_bytes", "Bytes that those requests and their streams hold")
        self._endings = counter("endings", "Requests by how they ended", "protocol", "kind")
        self._first_content = seconds("first_content", "Time from a request to its first content")
        self._duration = seconds("duration", "Time from a request to its end")
        self._tokens = counter("tokens", "Tokens that upstreams reported", "kind")
        self._notices = counter("notices", "Things skipped, repaired or dropped", "code")
        self._retries = counter("retries", "Further tries of one model")
        self._fallbacks = counter("fallbacks", "Further models that a router or a hedge turned to")
        self._blocked = counter("backpressure_seconds", "Time that upstreams were paused for slow clients")

    def set_load(self, open_streams: int, held_bytes: int) -> None:
        self._open.set(open_streams)
        self._held.set(held_bytes)

    def record(self, report: Report) -> None:
        model, result = report.model, report.result
        self._endings.labels(model, report.protocol, report.ending).inc()
        if result is None:
            return
        self._duration.labels(model).observe(report.duration)
        if report.first_content is not None:
            self._first_content.labels(model).observe(report.first_content)
        for kind in _TOKEN_KINDS:
            if count := getattr(result.usage, f"{kind}_tokens"):
                self._tokens.labels(model, kind).inc(count)
        for notice in result.notices:
            self._notices.labels(model, notice.code).inc(notice.count)
        self._retries.labels(model).inc(sum(attempt.number > 1 for attempt in result.attempts))
        self._fallbacks.labels(model).inc(_fallbacks(result.attempts))
        self._blocked.labels(model).inc(report.blocked)

    def exposition(self) -> bytes:
        folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        if not folder:
            return generate_latest(self._registry)
        _forget_dead_workers(folder)
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry, folder)  # type: ignore[no-untyped-call]
        return generate_latest(registry)


def _fallbacks(attempts: list[Attempt]) -> int:
    """How many branches were tried beyond the first, over all the routers and hedges of a call."""
    steps = [attempt.step.split("/") for attempt in attempts]
    branches = {
        tuple(step[: at + 1]) for step in steps for at, name in enumerate(step) if name.startswith(("route", "hedge"))
    }
    return len(branches) - len({branch[:-1] for branch in branches})


def _forget_dead_workers(folder: str) -> None:
    """A worker that was killed left its gauges where they stood."""
    for path in Path(folder).glob("gauge_livesum_*.db"):
        pid = int(path.stem.rpartition("_")[2])
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            path.unlink(missing_ok=True)

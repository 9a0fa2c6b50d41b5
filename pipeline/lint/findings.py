"""What the linter reports."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from pipeline.jsontext import well_formed

Severity = Literal["error", "warning"]

_MESSAGES_PER_RULE = 50
_MESSAGE_LENGTH = 400


class Finding(Struct, frozen=True):
    """One fault. Clients break on an error; the vendor's SDK copes with a warning, though others may not."""

    frame: int | None
    """Where it first happened, counted from 1. None if it is about the whole response."""
    rule: str
    severity: Severity
    message: str
    count: int = 1

    @property
    def breaks_clients(self) -> bool:
        return self.severity == "error"


class Findings:
    """Counts repeats instead of listing them, so it stays small whatever the stream holds."""

    def __init__(self) -> None:
        self.frame = 0
        self.errors_in_frame: set[str] = set()
        self._by_rule: dict[tuple[str, Severity], dict[str, Finding]] = {}
        self._new: list[Finding] = []

    def next_frame(self) -> None:
        self.frame += 1
        self.errors_in_frame.clear()

    def error(self, rule: str, message: str) -> None:
        self.errors_in_frame.add(rule)
        self.add(self.frame, rule, "error", message)

    def warning(self, rule: str, message: str) -> None:
        self.add(self.frame, rule, "warning", message)

    def add(self, frame: int | None, rule: str, severity: Severity, message: str) -> None:
        alike = self._by_rule.setdefault((rule, severity), {})
        message = well_formed(message[:_MESSAGE_LENGTH])
        if message not in alike and len(alike) >= _MESSAGES_PER_RULE:
            message = "more of the same rule"
        if earlier := alike.get(message):
            alike[message] = replace(earlier, count=earlier.count + 1)
        else:
            alike[message] = Finding(frame or None, rule, severity, message)
            self._new.append(alike[message])

    def take_new(self) -> list[Finding]:
        new, self._new = self._new, []
        return new

    def all(self) -> list[Finding]:
        found = [finding for alike in self._by_rule.values() for finding in alike.values()]
        return sorted(found, key=lambda finding: (finding.frame or 0, finding.severity))

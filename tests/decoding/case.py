"""One response, and everything that decoding it must give."""

from dataclasses import dataclass, field


@dataclass
class Case:
    """`calls` are the runnable ones, as (id, name, input). Made-up ids are call_1, call_2 and so on."""

    name: str
    body: bytes
    text: str = ""
    reasoning: str = ""
    refusal: str = ""
    calls: list = field(default_factory=list)
    broken_calls: int = 0
    finish: str | None = None
    notices: str = ""
    """Their codes, separated by spaces."""
    error: tuple[str, str] | None = None
    """Its kind, and a part of its message."""
    unrelayable: bool = False
    """A call proves wrong after it went out, so a stream of it ends in an error frame."""

    @property
    def finish_reason(self):
        if self.error:
            return None
        return self.finish or ("tool_calls" if self.calls or self.broken_calls else "stop")

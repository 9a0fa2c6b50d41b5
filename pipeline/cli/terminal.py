"""Writes text that came from outside so that it cannot act on the terminal."""

import re
import sys
from typing import Any

import msgspec

from pipeline.jsontext import dumps
from pipeline.result import Notice

# Beside the C0 controls: DEL, the C1 controls, line separators, and the marks that reorder text.
_OTHER_CONTROLS = "\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_IN_LINE = re.compile(f"[\x00-\x1f{_OTHER_CONTROLS}]")
_IN_TEXT = re.compile(f"[\x00-\x08\x0b-\x1f{_OTHER_CONTROLS}]")
_IN_JSON = re.compile(f"[{_OTHER_CONTROLS}]")


def _spell(control: re.Match[str]) -> str:
    return control[0].encode("unicode_escape").decode()


def safe_line(text: str) -> str:
    return _IN_LINE.sub(_spell, text)


def safe_text(text: str) -> str:
    """Keeps line feeds and tabs."""
    return _IN_TEXT.sub(_spell, text)


def describe(notice: Notice) -> str:
    place = f"frame {notice.frame}: " if notice.frame else ""
    repeats = f" ({notice.count} times)" if notice.count > 1 else ""
    return f"{place}{notice.code}: {notice.message}{repeats}"


def complain(message: str, label: str = "error") -> None:
    print(f"{label}: {safe_line(message)}", file=sys.stderr)


def write_wire(data: bytes) -> None:
    """Write JSON, or SSE that carries it, with escapes for the controls that JSON allows in a string."""
    sys.stdout.buffer.write(_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode())
    sys.stdout.buffer.flush()


def write_json(value: Any) -> None:
    write_wire(msgspec.json.format(dumps(value)) + b"\n")

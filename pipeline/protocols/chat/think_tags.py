"""Splits a leading `<think>` block off Chat content, wherever the chunks cut its tags."""

from enum import Enum, auto

from pipeline.parts import PartKind

_OPEN, _CLOSE = "<think>", "</think>"
_MAX_LEADING_SPACE = 64


class _Place(Enum):
    BEFORE = auto()
    INSIDE = auto()
    JUST_AFTER = auto()
    PAST = auto()


class ThinkSplitter:
    __slots__ = ("_held", "_place", "found")

    def __init__(self) -> None:
        self._place = _Place.BEFORE
        self._held = ""
        self.found = False

    @property
    def finished(self) -> bool:
        """All further content is plain text."""
        return self._place is _Place.PAST

    @property
    def holding(self) -> bool:
        return bool(self._held)

    def feed(self, text: str) -> list[tuple[PartKind, str]]:
        pieces: list[tuple[PartKind, str]] = []
        text, self._held = self._held + text, ""
        if self._place is _Place.BEFORE:
            start = text.lstrip()
            if start.startswith(_OPEN):
                self._place, self.found, text = _Place.INSIDE, True, start[len(_OPEN) :]
            elif _OPEN.startswith(start) and len(text) < _MAX_LEADING_SPACE:
                self._held = text
                return pieces
            else:
                self._place = _Place.PAST
        if self._place is _Place.INSIDE:
            thought, closed, text = text.partition(_CLOSE)
            if closed:
                self._place = _Place.JUST_AFTER
            elif (at := thought.rfind("<", -len(_CLOSE))) >= 0 and _CLOSE.startswith(thought[at:]):
                thought, self._held = thought[:at], thought[at:]
            pieces.append(("reasoning", thought))
        if self._place is _Place.JUST_AFTER and (text := text.lstrip("\r\n")):
            self._place = _Place.PAST
        pieces.append(("text", text))
        return pieces

    def flush(self) -> list[tuple[PartKind, str]]:
        """What was held back turned out to be no tag."""
        held, self._held = self._held, ""
        if self._place is _Place.BEFORE and held:
            self._place = _Place.PAST
        return [("reasoning" if self._place is _Place.INSIDE else "text", held)]

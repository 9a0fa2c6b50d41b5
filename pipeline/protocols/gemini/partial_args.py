"""Turns arguments that come as values addressed by JSON path into growing JSON text."""

import json
import re
from typing import Any

from pipeline.jsontext import Object
from pipeline.protocols.gemini.wire import PartialArg

_STEP = re.compile(r"""\.([^.\[]+)|\[([0-9]{1,9})\]|\[(['"])((?:\\.|(?!\3)[^\\])*)\3\]""", re.DOTALL)

Path = tuple[str | int, ...]


class BadPath(Exception):
    pass


class _String(list[str]):
    """A string value in its pieces."""


def _json(value: Any) -> str:
    # Unlike msgspec, this lets half a surrogate pair through, to be joined with its other half later.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _parse(text: str, max_depth: int) -> Path:
    steps: list[str | int] = []
    at = 1
    while text.startswith("$") and at < len(text) and len(steps) < max_depth and (found := _STEP.match(text, at)):
        steps.append(int(found[2]) if found[2] else found[1] or re.sub(r"\\(.)", r"\1", found[4]))
        at = found.end()
    if at != len(text) or not steps or isinstance(steps[0], int):
        raise BadPath
    return tuple(steps)


def _plain(value: Any) -> Any:
    if isinstance(value, _String):
        return "".join(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


class PartialArguments:
    """Values come in document order, so the text can follow them.

    If one goes back to a key that is already written, that key is written again at the end with its whole
    value: JSON readers take the last.
    """

    __slots__ = ("_in_string", "_max_depth", "_path", "_root", "_stale")

    def __init__(self, max_depth: int) -> None:
        self._max_depth = max_depth
        self._root: Object = {}
        self._path: Path = ()
        self._in_string = False
        self._stale: dict[str, None] = {}

    def add(self, arg: PartialArg) -> str:
        """The text that this value adds. Raises BadPath."""
        path = _parse(arg.json_path, self._max_depth)
        text = arg.string_value
        scalar = arg.bool_value if arg.number_value is None else arg.number_value
        existing = self._store(path, scalar if text is None else _String([text]))
        if path == self._path and self._in_string and text is not None and str(path[0]) not in self._stale:
            return _json(text)[1:-1]
        shared = 0
        while shared < min(len(path), len(self._path)) and path[shared] == self._path[shared]:
            shared += 1
        if existing > shared or existing == len(path) or str(path[0]) in self._stale:
            self._stale[str(path[0])] = None
            return ""
        written = [self._close_down_to(shared) + "," if self._path else "{"]
        for depth, step in enumerate(path[shared:], shared):
            if depth > shared:
                written.append("{" if isinstance(step, str) else "[")
            if isinstance(step, str):
                written.append(_json(step) + ":")
        self._path, self._in_string = path, text is not None
        return "".join(written) + (_json(scalar) if text is None else _json(text)[:-1])

    def finish(self) -> str:
        if not self._path:
            return ""
        again = "".join(f",{_json(key)}:{_json(_plain(self._root[key]))}" for key in self._stale)
        return self._close_down_to(0) + again + "}"

    def _close_down_to(self, depth: int) -> str:
        brackets = ("}" if isinstance(step, str) else "]" for step in reversed(self._path[depth + 1 :]))
        return ('"' if self._in_string else "") + "".join(brackets)

    def _store(self, path: Path, value: Any) -> int:
        """Put a value in the tree. Returns how many steps of its path were there before."""
        node: Any = self._root
        for depth, step in enumerate(path):
            if not _has(node, step):
                _insert(node, path[depth:], value)
                return depth
            parent, node = node, node[step]
        if isinstance(node, _String) and isinstance(value, _String):
            node += value
        else:
            parent[path[-1]] = value
        return len(path)


def _has(node: Any, step: str | int) -> bool:
    if type(node) is dict and isinstance(step, str):
        return step in node
    if type(node) is list and isinstance(step, int) and step <= len(node):
        return step < len(node)
    raise BadPath


def _insert(node: Any, path: Path, value: Any) -> None:
    for step in reversed(path[1:]):
        if isinstance(step, int) and step:
            raise BadPath
        value = {step: value} if isinstance(step, str) else [value]
    if isinstance(node, list):
        node.append(value)
    else:
        node[path[0]] = value

"""JSON helpers for text that comes from outside: it may be nested without end or hold half a character."""

import re
from typing import Any

import msgspec

Object = dict[str, Any]

# Everything up to the next bracket, whole strings included. It stops at the quote of an unfinished string.
UNTIL_BRACKET = re.compile(rb'[^"{}\[\]]*+(?:"(?:[^"\\]++|\\.)*+"[^"{}\[\]]*+)*+', re.DOTALL)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_encode = msgspec.json.Encoder().encode


def dumps(value: Any) -> bytes:
    """Compact JSON. A lone surrogate, which UTF-8 cannot hold, becomes U+FFFD."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _encode(well_formed(value))


def well_formed(value: Any) -> Any:
    """A copy with surrogate pairs joined and lone surrogates replaced, at any depth."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {well_formed(key): well_formed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(well_formed, value))
    if isinstance(value, msgspec.Struct):
        fields = {name: well_formed(getattr(value, name)) for name in value.__struct_fields__}
        return msgspec.structs.replace(value, **fields)
    return value


def loads_or(text: str | bytes | bytearray, default: Any = None) -> Any:
    """The value of a JSON text, or `default` if it is not one."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return default


def nested_deeper(data: bytes | bytearray, limit: int) -> bool:
    """Whether a JSON text, valid or not, opens more than `limit` arrays and objects at once."""
    if data.count(b"{") + data.count(b"[") <= limit:
        return False
    depth = 0
    for bracket in _STRING.sub(b"", data).translate(None, _NOT_BRACKETS):
        depth += 1 if bracket in b"[{" else -1
        if depth > limit:
            return True
    return False


def without(mapping: Object, *keys: str) -> Object:
    return {key: value for key, value in mapping.items() if key not in keys}

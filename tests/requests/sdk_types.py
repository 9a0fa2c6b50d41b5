"""Holds a body to the vendor's own request type: required keys, known keys, literals and value types."""

import collections.abc
import functools
import json
import types
import typing

import typing_extensions
from anthropic.types.message_create_params import MessageCreateParamsBase
from google.genai import types as genai
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase

TYPES = {
    "chat": CompletionCreateParamsBase,
    "responses": ResponseCreateParamsBase,
    "anthropic": MessageCreateParamsBase,
}
# Keys outside the SDKs' types that servers take: older Anthropic versions, and Chat's imitators.
BEYOND_THE_BODY = {"anthropic": {"temperature", "top_p", "top_k"}}
BEYOND_ANY_OBJECT = {"reasoning_content", "reasoning_details", "extra_content"}
GEMINI_TYPES = {
    "contents": genai.Content,
    "systemInstruction": genai.Content,
    "tools": genai.Tool,
    "toolConfig": genai.ToolConfig,
    "generationConfig": genai.GenerationConfig,
}


def faults(body, protocol):
    if protocol == "gemini":
        return list(_gemini_faults(body))
    beyond = {"stream", *BEYOND_THE_BODY.get(protocol, ())}
    return list(_faults({key: value for key, value in body.items() if key not in beyond}, TYPES[protocol], "body"))


def _gemini_faults(body):
    for key, value in body.items():
        for each in value if key in ("contents", "tools") else [value]:
            try:
                GEMINI_TYPES[key].model_validate_json(json.dumps(each))
            except (KeyError, ValueError) as error:
                yield f"{key}: {error}"


@functools.cache
def _hints(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)


def _faults(value, kind, path):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.Annotated):
        yield from _faults(value, arguments[0], path)
    elif origin in (typing.Union, types.UnionType):
        tries = [list(_faults(value, each, path)) for each in arguments]
        yield from min(tries, key=len)
    elif origin is typing.Literal:
        if value not in arguments:
            yield f"{path}: {value!r} is not one of {arguments}"
    elif typing_extensions.is_typeddict(kind):
        yield from _table_faults(value, _hints(kind), path)
    elif origin in (list, collections.abc.Iterable, collections.abc.Sequence) or "SequenceNotStr" in str(origin):
        if not isinstance(value, list):
            yield f"{path}: not a list"
        else:
            yield from (
                fault for at, item in enumerate(value) for fault in _faults(item, arguments[0], f"{path}[{at}]")
            )
    elif not isinstance(value, int | float if kind is float else origin or kind):
        yield f"{path}: not {kind}"


def _table_faults(value, hints, path):
    if not isinstance(value, dict):
        yield f"{path}: not an object"
        return
    for key, kind in hints.items():
        if key in value:
            yield from _faults(value[key], kind, f"{path}.{key}")
        elif typing.get_origin(kind) is typing.Required:
            yield f"{path}.{key}: missing"
    yield from (f"{path}.{key}: unknown" for key in value.keys() - hints.keys() - BEYOND_ANY_OBJECT)

"""The fields of a response object that are not its output. Strict clients require all of them."""

from pipeline.jsontext import Object
from pipeline.result import FinishReason, Usage

INCOMPLETE_REASONS: dict[FinishReason | None, str] = {
    FinishReason.LENGTH: "max_output_tokens",
    FinishReason.CONTENT_FILTER: "content_filter",
}
_DEFAULT_SETTINGS: Object = {
    "background": False,
    "completed_at": None,
    "frequency_penalty": 0.0,
    "instructions": None,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "presence_penalty": 0.0,
    "previous_response_id": None,
    "prompt_cache_key": None,
    "reasoning": None,
    "safety_identifier": None,
    "service_tier": "default",
    "store": False,
    "temperature": 1.0,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_logprobs": 0,
    "top_p": 1.0,
    "truncation": "disabled",
}


def settings_of(request: Object | None) -> Object:
    """The settings that a response echoes: the client's, else the API's defaults. Nothing is stored here."""
    asked = {key: value for key, value in (request or {}).items() if key in _DEFAULT_SETTINGS and value is not None}
    if isinstance(tools := asked.get("tools"), list):
        blank = {"description": None, "parameters": None, "strict": None}
        asked["tools"] = [
            blank | tool if isinstance(tool, dict) and tool.get("type") == "function" else tool for tool in tools
        ]
    return _DEFAULT_SETTINGS | asked | {"store": False, "background": False}


def namespace_of(request: Object | None, name: str) -> str | None:
    """Where the client declared a tool that went upstream under its bare name."""
    for tool in _objects((request or {}).get("tools")):
        if tool.get("type") == "namespace" and any(inner.get("name") == name for inner in _objects(tool.get("tools"))):
            return str(tool.get("name"))
    return None


def _objects(value: object) -> list[Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def usage_object(usage: Usage, extras: Object) -> Object:
    given, made = usage.input_tokens or 0, usage.output_tokens or 0
    details = {
        "input_tokens_details": {
            "cached_tokens": usage.cached_input_tokens or 0,
            "cache_write_tokens": usage.cache_write_tokens or 0,
        },
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }
    for group, counts in details.items():
        if isinstance(extras.get(group), dict):
            details[group] = extras[group] | counts
    return {
        "input_tokens": given,
        "output_tokens": made,
        "total_tokens": usage.total_tokens or given + made,
        **extras,
        **details,
    }

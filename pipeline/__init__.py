"""The streaming core for Python servers that relay LLM output."""

from pipeline.config import Config, Decoding, Limits, Runtime, Timeouts
from pipeline.config_file import load_config
from pipeline.errors import ConfigError, ErrorKind, PipelineError, RequestError, StreamError
from pipeline.events import (
    ArgumentsDelta,
    Completed,
    Event,
    PartEnded,
    PartStarted,
    ProviderEvent,
    ReasoningDelta,
    RefusalDelta,
    Started,
    TextDelta,
    UsageUpdated,
)
from pipeline.partial_json import PartialJSON
from pipeline.parts import Part, ProviderItem, Reasoning, Refusal, Signature, Text, ToolCall
from pipeline.request import Media, Message, Request, Tool, ToolResult
from pipeline.result import Attempt, FinishReason, Notice, Result, Usage
from pipeline.runtime.budget import Budget
from pipeline.runtime.decode import decode
from pipeline.runtime.encode import encode, encode_result
from pipeline.runtime.stream import Stream
from pipeline.serial import from_json, to_json
from pipeline.translate import parse_request, translate_request

__all__ = [
    "ArgumentsDelta",
    "Attempt",
    "Budget",
    "Completed",
    "Config",
    "ConfigError",
    "Decoding",
    "ErrorKind",
    "Event",
    "FinishReason",
    "Limits",
    "Media",
    "Message",
    "Notice",
    "Part",
    "PartEnded",
    "PartStarted",
    "PartialJSON",
    "PipelineError",
    "ProviderEvent",
    "ProviderItem",
    "Reasoning",
    "ReasoningDelta",
    "Refusal",
    "RefusalDelta",
    "Request",
    "RequestError",
    "Result",
    "Runtime",
    "Signature",
    "Started",
    "Stream",
    "StreamError",
    "Text",
    "TextDelta",
    "Timeouts",
    "Tool",
    "ToolCall",
    "ToolResult",
    "Usage",
    "UsageUpdated",
    "decode",
    "encode",
    "encode_result",
    "from_json",
    "load_config",
    "parse_request",
    "to_json",
    "translate_request",
]

"""Every setting, with its default and its bounds. `configs/default.toml` explains each."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from pipeline.errors import ConfigError

KIB = 1024
MIB = 1024 * KIB
ANTHROPIC_VERSION = "2023-06-01"

Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0)]
SecondsOrZero = Annotated[float, Meta(ge=0)]
Name = Annotated[str, Meta(min_length=1)]


class Section(Struct, frozen=True, kw_only=True):
    """A table of the config file. Built in Python, it is held to the same bounds."""

    def __post_init__(self) -> None:
        for field in msgspec.structs.fields(self):
            check_setting(field.name, getattr(self, field.name), field.type)


def check_setting(key: str, value: Any, annotation: Any) -> None:
    try:
        msgspec.convert(value, annotation)
    except msgspec.ValidationError:
        # The value is left out: it may be a key pasted in the wrong place.
        raise ConfigError(f"must be {_allowed(msgspec.inspect.type_info(annotation))}", key) from None


def _allowed(kind: msgspec.inspect.Type) -> str:
    types = msgspec.inspect
    if isinstance(kind, types.IntType | types.FloatType):
        noun = "a whole number" if isinstance(kind, types.IntType) else "a number"
        bounds = (("above", kind.gt), ("of at least", kind.ge), ("and at most", kind.le))
        return " ".join([noun, *(f"{words} {bound}" for words, bound in bounds if bound is not None)])
    if isinstance(kind, types.LiteralType):
        return " or ".join(f'"{value}"' for value in kind.values)
    if isinstance(kind, types.UnionType):
        return " or ".join(_allowed(each) for each in kind.types if not isinstance(each, types.NoneType))
    if isinstance(kind, types.CollectionType):
        return f"a {'non-empty ' if kind.min_length else ''}list, each item {_allowed(kind.item_type)}"
    if isinstance(kind, types.StrType):
        return "a non-empty string" if kind.min_length else "a string"
    if isinstance(kind, types.DictType) and isinstance(kind.value_type, types.StrType):
        return "a table of strings"
    return "true or false" if isinstance(kind, types.BoolType) else "a table"


class Decoding(Section, frozen=True, kw_only=True):
    unknown_event: Literal["notice", "fail"] = "notice"
    malformed_frame: Literal["notice", "fail"] = "notice"
    incomplete_response: Literal["result", "fail"] = "result"
    unterminated_chat: Literal["fail", "result"] = "fail"
    drop_reasoning_for: tuple[str, ...] = ()
    report_cached_tokens: bool = True
    split_think_tags: bool = True


class Limits(Section, frozen=True, kw_only=True):
    frame_bytes: Count = 32 * MIB
    stream_bytes: Count = 64 * MIB
    parts: Count = 10_000
    request_bytes: Count = 32 * MIB
    # Deeper values would not survive Python's own recursion limit.
    json_depth: Annotated[int, Meta(ge=8, le=250)] = 200
    resources: Count = 16
    resource_bytes: Count = 20 * MIB


class Timeouts(Section, frozen=True, kw_only=True):
    connect: Seconds = 10.0
    first_event: Seconds = 600.0
    idle: Seconds = 300.0
    total: Seconds = 3600.0
    drain: SecondsOrZero = 0.05


class Runtime(Section, frozen=True, kw_only=True):
    direct_handoff: bool = True
    mailbox_size: Count = 80
    read_bytes: Annotated[int, Meta(ge=1, le=64 * KIB)] = 16 * KIB
    read_ahead_bytes: Count = 256 * KIB


class Server(Section, frozen=True, kw_only=True):
    first_content_wait: SecondsOrZero = 15.0
    heartbeat: Seconds = 15.0
    stalled_client: Seconds = 60.0
    drain_after_disconnect: SecondsOrZero = 0.0
    request_read: Seconds = 30.0
    max_streams: Count = 10_000
    max_bytes: Count = 1024 * MIB
    shutdown_deadline: SecondsOrZero = 30.0
    client_keys_env: Name = "PIPELINE_API_KEYS"
    allow_unauthenticated: bool = False
    fetch_hosts: tuple[Name, ...] = ()
    record_to: str = ""
    gc_threshold: Count = 50_000


class EndpointSettings(Section, frozen=True, kw_only=True):
    protocol: Name
    base_url: Name
    model: Name
    api_key_env: Name | None = None
    origin: Name | None = None
    anthropic_version: Name = ANTHROPIC_VERSION
    headers: dict[str, str] = {}
    extra_body: dict[str, Any] = {}

    def __repr__(self) -> str:
        # The URL and the headers can hold credentials.
        return f"EndpointSettings(protocol={self.protocol!r}, model={self.model!r})"

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [("protocol", self.protocol), ("model", self.model)]


class RetrySettings(Section, frozen=True, kw_only=True):
    model: Name
    attempts: Count = 3
    backoff: SecondsOrZero = 0.5
    max_backoff: SecondsOrZero = 8.0
    max_retry_after: SecondsOrZero = 60.0


class RouterSettings(Section, frozen=True, kw_only=True):
    models: Annotated[tuple[Name, ...], Meta(min_length=1)]
    weights: tuple[Annotated[float, Meta(ge=0)], ...] | None = None
    cooldown: SecondsOrZero = 30.0


class HedgeSettings(Section, frozen=True, kw_only=True):
    models: Annotated[tuple[Name, ...], Meta(min_length=1)]
    delay: SecondsOrZero = 2.0


class MixtureSettings(Section, frozen=True, kw_only=True):
    references: tuple[Name, ...]
    aggregator: Name
    instruction: str | None = None
    on_failure: Literal["best_effort", "fail_fast"] = "best_effort"
    deadline: Seconds | None = None
    quorum: Count | None = None
    reference_tools: bool = False


ModelSettings = EndpointSettings | RetrySettings | RouterSettings | HedgeSettings | MixtureSettings


class Config(Struct, frozen=True, kw_only=True):
    decoding: Decoding = Decoding()
    limits: Limits = Limits()
    timeouts: Timeouts = Timeouts()
    runtime: Runtime = Runtime()
    server: Server = Server()
    models: dict[str, ModelSettings] = {}


DEFAULT_CONFIG = Config()

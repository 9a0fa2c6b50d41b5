"""Every error that the library raises.

PipelineError
├── ConfigError    a setting is wrong
├── RequestError   a request is invalid, or the target cannot take it
└── StreamError    an answer failed; `kind` says how
"""

import re
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any

from pipeline.jsontext import well_formed
from pipeline.result import Attempt, Result

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


class PipelineError(Exception):
    """`str(error)` is one line with no control characters, so it is safe in a log or a terminal."""

    def __str__(self) -> str:
        return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), well_formed(super().__str__()))


class _FieldError(PipelineError):
    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.message = message
        self.field = field


class ConfigError(_FieldError):
    """A setting or an argument is wrong. `field` names it."""


class RequestError(_FieldError):
    """A request is invalid, or the target cannot take it without a change of meaning. `field` names the cause."""


class ErrorKind(StrEnum):
    PROVIDER = "provider"
    TRUNCATED = "truncated"
    MALFORMED = "malformed"
    NETWORK = "network"
    TIMEOUT = "timeout"
    LIMIT = "limit"
    STAGE = "stage"


_PASSING_KINDS = (ErrorKind.TRUNCATED, ErrorKind.NETWORK, ErrorKind.TIMEOUT)


class StreamError(PipelineError):
    """An answer failed. `partial` holds what had arrived.

    `status` and `code` are the provider's, `retry_after` is its hint in seconds, and `causes` holds the
    errors of a combinator's children.
    """

    def __init__(
        self,
        kind: ErrorKind | str,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        retryable: bool | None = None,
        retry_after: float | None = None,
        partial: Result | None = None,
        causes: Sequence[PipelineError] = (),
    ) -> None:
        self.kind = ErrorKind(kind)
        self.message: str = well_formed(message)
        self.status = status
        self.code = code
        if retryable is None:
            retryable = self.kind in _PASSING_KINDS or (status is not None and is_retryable_status(status))
        self.retryable = retryable
        self.retry_after = retry_after
        self.partial = partial or Result()
        self.causes = list(causes)
        super().__init__(self._summary())

    @property
    def attempts(self) -> list[Attempt]:
        return self.partial.attempts

    def _reword(self, edit: Callable[[str], str]) -> None:
        self.message = edit(self.message)
        self.code = self.code and edit(self.code)
        self.args = (self._summary(),)

    def _summary(self) -> str:
        labels = ", ".join(str(label) for label in (self.status, self.code) if label)
        return f"{self.kind} ({labels}): {self.message}" if labels else f"{self.kind}: {self.message}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.kind, self.message), {**self.__dict__, "args": self.args}


def is_retryable_status(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500

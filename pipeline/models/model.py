"""The interface of a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AsyncExitStack
from functools import partial
from typing import Self, Unpack

from msgspec.structs import replace

from pipeline.errors import ConfigError, PipelineError, RequestError
from pipeline.models.attempts import Opener, first_answer
from pipeline.models.call import Call, CallOptions
from pipeline.models.ledger import Ledger
from pipeline.request import Request
from pipeline.result import Result
from pipeline.runtime.stream import Stream
from pipeline.stages.reader import stage_failure


class Model(ABC):
    """To write one, implement `answer`. Retries, attempts, timeouts and a call's stages then work for it too."""

    name: str = "model"
    """What attempts, notices and a mixture's prompt call it."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r})"

    @abstractmethod
    def answer(self, request: Request, call: Call) -> Stream:
        """One try: a stream that has not been entered, from `Stream.from_events`, `decode` or another model."""

    def stream(self, request: Request, **options: Unpack[CallOptions]) -> Stream:
        """Entering the stream sends the request and waits for the first content, so an early failure is raised there.

        The options are the fields of `Call`.
        """
        if not isinstance(request, Request):
            raise RequestError(f"must be a Request, not {type(request).__name__}; see Request.from_prompt", "request")
        return self._deferred(request, Call(**options))

    async def generate(self, request: Request, **options: Unpack[CallOptions]) -> Result:
        """The whole answer, asked for without streaming."""
        options["whole"] = True
        stream = self.stream(request, **options)
        del options  # It can hold a key, and error trackers print the local variables of a traceback.
        async with stream:
            return await stream.result()

    async def __aenter__(self) -> Self:
        """Open what the model keeps between calls. It may be entered several times at once."""
        return self

    async def __aexit__(self, *exception: object) -> None:  # noqa: B027
        pass

    def _deferred(self, request: Request, call: Call) -> Stream:
        stream = Stream(Opener(partial(self._open, request), call))
        stream._amend(call._ledger.sign)
        return stream

    async def _open(self, request: Request, call: Call) -> Stream:
        """An entered stream that has its first content. If this raises or is cancelled, nothing is left open."""

        def make(_: object) -> Stream:
            try:
                stream = self.answer(request, replace(call, stages=(), _step="", _retry=None, _ledger=Ledger()))
            except PipelineError:
                raise
            except Exception as error:
                raise stage_failure(error) from error
            if not isinstance(stream, Stream):
                problem = f"must be a plain method that returns a Stream, not {type(stream).__name__}"
                raise ConfigError(f"{problem}; see Stream.from_events", f"{type(self).__name__}.answer")
            return stream

        return await first_answer(self.name, make, call)


class BuiltIn(Model):
    """A model that makes its own tries, in `_open`."""

    def answer(self, request: Request, call: Call) -> Stream:
        return self._deferred(request, call)


class Combinator(BuiltIn):
    def __init__(self, children: Iterable[Model], name: str) -> None:
        self._children = self._listed(children)
        self.name = name
        self._entered: list[AsyncExitStack] = []
        if not self._children:
            raise ConfigError("needs at least one model", type(self).__name__)

    @classmethod
    def _listed(cls, models: Iterable[Model]) -> list[Model]:
        if not isinstance(models, Iterable):
            raise ConfigError(f"takes a list of models, not one {type(models).__name__}", cls.__name__)
        listed = list(models)
        for model in listed:
            if not isinstance(model, Model):
                raise ConfigError(f"takes models, not {type(model).__name__}", cls.__name__)
        return listed

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._children))})"

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            for child in self._children:
                await stack.enter_async_context(child)
            self._entered.append(stack.pop_all())
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._entered.pop().aclose()

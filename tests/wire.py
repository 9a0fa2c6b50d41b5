"""Builds response bodies in the four protocols, and runs them through the library from synchronous tests."""

import asyncio
import itertools
import json
from dataclasses import dataclass

import pipeline
from pipeline.parts import streamed_text

PROTOCOLS = ("chat", "responses", "anthropic", "gemini")
DONE = b"data: [DONE]\n\n"


def sse(*payloads):
    """One event for each payload, named if it has a type. Bytes go in as they are."""

    def frame(payload):
        name = f"event: {payload['type']}\n" if "type" in payload else ""
        return f"{name}data: {json.dumps(payload)}\n\n".encode()

    return b"".join(each if isinstance(each, bytes) else frame(each) for each in payloads)


def whole(payload):
    return json.dumps(payload, indent=1).encode()


def payloads(body):
    """The JSON of each event in a stream that an encoder wrote."""
    return [json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: {")]


def _stated(**fields):
    return {key: value for key, value in fields.items() if value is not None}


# Chat


def chunk(finish=None, **delta):
    return {"id": "c1", "model": "m1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def call_chunk(index=None, id=None, name=None, arguments=None, **more):
    return chunk(tool_calls=[_stated(index=index, id=id, function=_stated(name=name, arguments=arguments), **more)])


def chat(*chunks, finish="stop"):
    """A finished stream. A string stands for a chunk of that content."""
    return sse(*(chunk(content=each) if isinstance(each, str) else each for each in chunks), chunk(finish), DONE)


def completion(finish="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    return {"id": "c1", "object": "chat.completion", "model": "m1", "choices": [choice]}


# Responses


def event(name, index=None, /, **fields):
    return {"type": f"response.{name}", **_stated(output_index=index), **fields}


def added(index, item):
    return event("output_item.added", index, item=item)


def item_done(index, item):
    return event("output_item.done", index, item=item)


def message_item(*texts, id="msg_1"):
    content = [{"type": "output_text", "text": text, "annotations": []} for text in texts]
    return {"type": "message", "id": id, "role": "assistant", "content": content}


def reasoning_item(*texts, id="rs_1", **more):
    return {"type": "reasoning", "id": id, "summary": [{"type": "summary_text", "text": t} for t in texts], **more}


def call_item(arguments="", name="f", call_id="a", id="fc_1", **more):
    return _stated(type="function_call", id=id, call_id=call_id, name=name, arguments=arguments, **more)


CREATED = event("created", response={"id": "r1", "model": "m1", "status": "in_progress", "output": []})


def responses(*events, status="completed", output=(), **response):
    final = {"id": "r1", "model": "m1", "status": status, "output": list(output), **response}
    return sse(CREATED, *events, event(status, response=final))


# Anthropic


def message_start(**message):
    usage = {"input_tokens": 5, "output_tokens": 1}
    return {"type": "message_start", "message": {"id": "a1", "model": "m1", "content": [], "usage": usage, **message}}


def block_start(index, type, **block):
    return {"type": "content_block_start", **_stated(index=index), "content_block": {"type": type, **block}}


def block_delta(index, **delta):
    kinds = {"partial_json": "input_json", "citation": "citations", "content": "compaction"}
    (field,) = delta
    delta = {"type": f"{kinds.get(field, field)}_delta", **delta}
    return {"type": "content_block_delta", **_stated(index=index), "delta": delta}


def block_stop(index):
    return {"type": "content_block_stop", **_stated(index=index)}


def text_block(index, *texts):
    return sse(block_start(index, "text", text=""), *(block_delta(index, text=t) for t in texts), block_stop(index))


def tool_block(index, *pieces, id="a", name="f", input=None):
    start = block_start(index, "tool_use", id=id, name=name, input=input or {})
    return sse(start, *(block_delta(index, partial_json=piece) for piece in pieces), block_stop(index))


def anthropic(*events, stop="end_turn", usage=None, start=None):
    ending = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage or {"output_tokens": 7}}
    return sse(start or message_start(), *events, ending, {"type": "message_stop"})


# Gemini


def candidate(*parts, finish=None, **fields):
    content = {"role": "model", "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}
    first = {"content": content, **_stated(finishReason=finish), **fields}
    return {"candidates": [first], "modelVersion": "m1", "responseId": "g1"}


def function_call(name=None, args=None, **more):
    return {"functionCall": _stated(name=name, args=args, **more)}


def gemini(*parts, finish="STOP"):
    """A finished stream with one part in each event."""
    return sse(*map(candidate, parts), candidate(finish=finish))


def saying(protocol, *texts):
    """A finished stream with one delta for each text."""
    if protocol == "responses":
        deltas = [event("output_text.delta", 0, content_index=0, delta=text) for text in texts]
        return responses(added(0, message_item()), *deltas, item_done(0, message_item("".join(texts))))
    if protocol == "anthropic":
        return anthropic(text_block(0, *texts))
    return chat(*texts) if protocol == "chat" else gemini(*texts)


# Running


@dataclass
class Outcome:
    events: list
    result: pipeline.Result
    error: pipeline.StreamError | None

    @property
    def codes(self):
        return {notice.code for notice in self.result.notices}

    @property
    def calls(self):
        return [(call.id, call.name, call.input) for call in self.result.tool_calls if call.runnable]


def counter():
    """A `random_id` that gives 1, 2, 3 and so on."""
    return map(str, itertools.count(1)).__next__


def decoding(**settings):
    return pipeline.Config(decoding=pipeline.Decoding(**settings))


def limits(**settings):
    return pipeline.Config(limits=pipeline.Limits(**settings))


async def reads(body):
    for piece in [body] if isinstance(body, bytes) else body:
        yield piece


def cut_every(size, body):
    return [body[at : at + size] for at in range(0, len(body), size)]


def decoded(body, protocol=None, config=None, **options):
    """Decode bytes, or an iterable of reads, and check the promises that every stream makes."""

    async def run():
        events = []
        try:
            async with pipeline.decode(
                reads(body), protocol, config=config, **{"random_id": counter(), **options}
            ) as stream:
                async for each in stream:
                    events.append(each)
                return Outcome(events, await stream.result(), None)
        except pipeline.StreamError as error:
            return Outcome(events, error.partial, error)

    outcome = asyncio.run(run())
    _check_promises(outcome)
    return outcome


def _check_promises(outcome):
    events, result = outcome.events, outcome.result
    places = lambda kind: [at for at, each in enumerate(events) if isinstance(each, kind)]  # noqa: E731
    assert outcome.error is None or outcome.error.kind != "stage", repr(outcome.error.__cause__)
    assert places(pipeline.Started) == ([0] if events else [])
    assert places(pipeline.Completed) == ([] if outcome.error else [len(events) - 1])
    assert (result.finish_reason is None) == (outcome.error is not None)
    assert [events[at].index for at in places(pipeline.PartStarted)] == list(range(len(result.parts)))
    if outcome.error is None:
        assert sorted(events[at].index for at in places(pipeline.PartEnded)) == list(range(len(result.parts)))
    deltas = [[] for _ in result.parts]
    for at in places(pipeline.events.Delta):
        deltas[events[at].index].append(events[at].text)
    for part, texts in zip(result.parts, deltas, strict=True):
        if part.kind != "tool_call" or "snapshot_conflict" not in outcome.codes:
            assert "".join(texts) == streamed_text(part)


def written(stream, target, **options):
    """The writes that `encode` makes of a stream."""

    async def run():
        async with stream:
            return [data async for data in pipeline.encode(stream, target, **options)]

    return asyncio.run(run())


def relayed(body, target, protocol=None, config=None, **options):
    """A response body as a stream of another protocol."""
    stream = pipeline.decode(reads(body), protocol, config=config, random_id=counter())
    return b"".join(written(stream, target, **options))

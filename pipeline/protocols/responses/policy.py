"""The event policy of Responses."""

from typing import Any

import msgspec

from pipeline.config import Config
from pipeline.errors import ErrorKind, StreamError
from pipeline.jsontext import Object, without
from pipeline.protocols.failures import provider_error
from pipeline.protocols.fragments import Aside, Piece, Snapshot
from pipeline.protocols.openai_usage import other_fields, read_usage
from pipeline.protocols.policy import Terminal, Untyped, as_text
from pipeline.protocols.responses import wire
from pipeline.protocols.responses.items import Items, OutputItem, Span, text_of
from pipeline.protocols.responses.output import Output
from pipeline.result import FinishReason

_CUT_OFFS = {
    "max_output_tokens": FinishReason.LENGTH,
    "max_tokens": FinishReason.LENGTH,
    "length": FinishReason.LENGTH,
    "content_filter": FinishReason.CONTENT_FILTER,
}
_CONVERTED_FIELDS = ("id", "object", "model", "status", "output", "output_text", "usage", "error", "incomplete_details")


class ResponsesPolicy(Output):
    table = wire.TABLE
    finish_reasons = {"completed": FinishReason.STOP, **_CUT_OFFS}  # noqa: RUF012

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.items = Items()
        self._address: tuple[Any, ...] = ()
        self._span: Span | None = None
        """Where the last delta went. Any other event that could change that clears the address."""

    def _created(self, event: wire.Created) -> None:
        response = event.response
        self.fields = without(response, *_CONVERTED_FIELDS)
        self.start(self.id or response.get("id") or response.get("request_id"), response.get("model"))

    def _delta(self, event: wire.TextDelta) -> None:
        address = (event.channel, event.output_index, event.content_index, event.summary_index, event.item_id)
        span = self._span
        if address != self._address or span is None:
            span = self._span = self._locate(event, event.channel, more=True)
            self._address = address
        if text := event.delta:
            span.size += len(text)
            self.out.append(Piece(span.key, text, event.logprobs if event.channel is wire.TEXT else None))

    def _locate(self, event: wire.Addressed, channel: wire.Channel, more: bool = False) -> Span:
        for index in (event.output_index, event.content_index, event.summary_index):
            self.check_index(index)
        item = self.items.find(channel.item_type, event.output_index, event.item_id)
        if item is None:
            self.notice("unopened_part", "an event came for an item that was never added")
            item = self.add_item({"type": channel.item_type, "id": event.item_id}, event.output_index)
            item.implied = True
        elif event.item_id and item.id and event.item_id not in (item.id, item.call_id):
            self.notice("changed_item_id", "an item's id changed between events")
        return self.span_for(
            item, channel, event.summary_index if channel is wire.SUMMARY else event.content_index, more
        )

    def _text_done(self, event: wire.TextDone) -> None:
        self._address = ()
        span = self._locate(event, event.channel)
        text = as_text(getattr(event, event.channel.field))
        span.size, span.stated = max(span.size, len(text)), True
        self.out.append(Snapshot((span.key,), text, self.frame))

    def _find(self, data: Object, index: int | None) -> OutputItem | None:
        self._address = ()
        self.check_index(index)
        item_type = text_of(data.get("type")) or "message"
        item = self.items.find(item_type, index, text_of(data.get("call_id")), text_of(data.get("id")))
        name = text_of(data.get("name"))
        return None if item and name and item.name and name != item.name else item

    def _item_added(self, event: wire.ItemAdded) -> None:
        data = event.item
        if not data:
            return
        item = self._find(data, event.output_index)
        if item and item.implied and not item.done and item.id in (None, data.get("id")):
            item.implied = False
            if item.type.endswith("_call"):
                self.describe_call(item, data)
        else:
            item = self.add_item(data, event.output_index)
            # These count only if nothing else says what the arguments are.
            item.opening_arguments = as_text(data.get("arguments")) if item.type == "function_call" else ""

    def _item_done(self, event: wire.ItemDone) -> None:
        data = event.item
        item = self._find(data, event.output_index)
        if item and item.done and (item.id, item.call_id) != (text_of(data.get("id")), text_of(data.get("call_id"))):
            item = None
        self._finish(item or self.add_item(data, event.output_index), data)

    def _finish(self, item: OutputItem, data: Object) -> None:
        if not data.get("arguments"):
            self._use_opening_arguments(item)
        item.opening_arguments = ""
        self.finish_item(item, data)

    def _use_opening_arguments(self, item: OutputItem) -> None:
        if item.opening_arguments and not item.spans[0].size:
            self.write(item.spans[0].key, item.opening_arguments)

    def value_event(self, event: Untyped) -> None:
        self.start()
        address = msgspec.convert(without(event.data, "type"), wire.Addressed)
        key = None
        if event.type == "response.output_text.annotation.added":
            span = self._locate(address, wire.TEXT)
            span.annotations.append(msgspec.convert(event.data.get("annotation"), Object))
            key = span.key
        elif (item := self.items.find(None, address.output_index, address.item_id)) and item.spans:
            key = item.spans[0].key
        self.out.append(Aside(self.name, event.data, key))

    def _ended(self, event: wire.Ended | wire.WholeResponse) -> None:
        response = event.response
        stated = msgspec.convert(response.get("output") or [], list[Object])
        report = response.get("usage")
        usage = read_usage(report) if report and isinstance(report, dict) else None
        self.fields |= without(response, *_CONVERTED_FIELDS)
        self.start(response.get("id") or response.get("request_id"), response.get("model"), usage)
        self._reconcile(stated)
        if usage and isinstance(report, dict):
            self.fields["usage"] = other_fields(report)
            self.count(usage)
        # Some servers send `response.completed` whatever the status is.
        status = text_of(response.get("status")) or "completed"
        if isinstance(event, wire.Ended) and (event.status != "completed" or status in ("queued", "in_progress")):
            status = event.status
        self._conclude(status, response)

    def _reconcile(self, stated: list[Object]) -> None:
        self._address = ()
        streamed = sum(span.size for item in self.items.all if item.type == "message" for span in item.spans)
        matches = self.items.match(stated)
        # Deltas with no address all went to one item, which the snapshot may list as several.
        merged = any(item.implied for item in self.items.all) and 0 < _text_size(stated) <= streamed
        for item, data in zip(matches, stated, strict=True):
            if not (merged and data.get("type") == "message"):
                try:
                    self._finish(item or self.add_item(data, None), data)
                except msgspec.ValidationError as error:
                    self.malformed(f"has an item that does not fit the protocol: {error}")

    def _conclude(self, status: str, response: Object) -> None:
        if status == "failed" or response.get("error"):
            raise provider_error({"error": response.get("error") or {"message": "the response failed"}})
        if status == "incomplete":
            details = response.get("incomplete_details")
            reason = (text_of(details.get("reason")) if isinstance(details, dict) else None) or "no reason given"
            if reason not in _CUT_OFFS or self.config.decoding.incomplete_response == "fail":
                self.provider_reason = reason = reason[:100]
                raise StreamError(ErrorKind.PROVIDER, f"the response is incomplete: {reason}", code=reason)
            status = reason
        elif status in ("queued", "in_progress", "cancelled"):
            raise StreamError(ErrorKind.TRUNCATED, f"the response is {status}, not finished", retryable=False)
        self.finish(status)
        raise Terminal

    def flush(self) -> None:
        for item in self.items.all:
            self._use_opening_arguments(item)
        self.close_unfinished()

    handlers = {  # noqa: RUF012
        wire.Created: _created,
        wire.ItemAdded: _item_added,
        wire.ItemDone: _item_done,
        wire.WholeResponse: _ended,
        **dict.fromkeys(wire.ENDINGS, _ended),
        **dict.fromkeys(wire.DELTAS, _delta),
        **dict.fromkeys(wire.DONES, _text_done),
    }


def _text_size(items: list[Object]) -> int:
    contents = (item.get("content") for item in items if item.get("type") == "message")
    parts = (part for content in contents if isinstance(content, list) for part in content if isinstance(part, dict))
    return sum(len(text_of(part.get("text") or part.get("refusal")) or "") for part in parts)

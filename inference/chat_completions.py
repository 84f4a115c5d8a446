"""Chat Completions, as compatible servers speak it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from inference.adapter import (
    Adapter,
    Reader,
    fill_blank,
    read_count,
    write_parameters,
    write_result,
)
from inference.conversation import (
    AssistantMessage,
    JsonObject,
    Message,
    Request,
    Stop,
    ToolResult,
    UserMessage,
)
from inference.errors import Rejection
from inference.plain_json import write_json
from inference.schemas import state_schema
from inference.tool_calls import parse_arguments, repair_name

_STOPS: dict[str, Stop] = {"length": "length", "content_filter": "refusal"}
_STREAMED_FIELDS = ("content", "refusal", "reasoning", "reasoning_content")


def write_request(model: str, request: Request) -> JsonObject:
    # Some servers refuse `response_format`, and nothing tells which, so a schema goes in words.
    system = state_schema(request)
    opening = [{"role": "system", "content": system}] if system else []
    body: JsonObject = {
        "model": model,
        "max_tokens": request.max_output_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
        "messages": opening + _write_messages(request.messages),
    }
    if request.tools:
        functions = (
            {"name": t.name, "description": t.description, "parameters": write_parameters(t)}
            for t in request.tools
        )
        body["tools"] = [{"type": "function", "function": function} for function in functions]
    return body


def write_reply(raw: JsonObject) -> list[JsonObject]:
    """Return an earlier reply in a form that chat templates can render."""
    if calls := raw.get("tool_calls"):
        return [{**raw, "tool_calls": [_write_call(call) for call in calls]}]
    return [{**raw, "content": fill_blank(raw["content"] or "")}]


def _write_call(call: JsonObject) -> JsonObject:
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    if not parse_arguments(arguments)[0]:
        arguments = "{}"
    return {**call, "function": {"name": repair_name(name), "arguments": arguments}}


def _write_messages(messages: Sequence[Message]) -> list[JsonObject]:
    written: list[JsonObject] = []
    for _, run in groupby(messages, type):
        texts = []
        for message in run:
            match message:
                case UserMessage(text):
                    texts.append(fill_blank(text))
                case ToolResult(call_id):
                    content = write_result(message)
                    written.append({"role": "tool", "tool_call_id": call_id, "content": content})
                case AssistantMessage(raw):
                    written += write_reply(raw)
        if texts:  # Many templates refuse two user messages in a row.
            written.append({"role": "user", "content": "\n\n".join(texts)})
    return written


@dataclass
class _PartialCall:
    fields: JsonObject = field(default_factory=dict)
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class ChatReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._fields: JsonObject = {}
        self._pieces: dict[str, list[str]] = defaultdict(list)
        self._partial_calls: list[_PartialCall] = []
        self._by_index: dict[int | None, _PartialCall] = {}

    def read_event(self, event: JsonObject) -> str:
        if event.get("error") or event.get("object") == "error":
            raise Rejection(event)
        text = ""
        if choices := event.get("choices"):
            text = self._read_delta(choices[0].get("delta") or {})
            if (reason := choices[0].get("finish_reason")) in ("error", "abort"):
                raise Rejection(choices[0])
            if reason:
                self.stop = _STOPS.get(reason, "end")
        if usage := event.get("usage"):
            self._read_usage(usage)
        elif text:
            self.output_is_final = False
        return text

    def read_done(self) -> None:
        self.stop = self.stop or "end"

    def finish(self) -> tuple[str, JsonObject]:
        streamed = {name: "".join(pieces) for name, pieces in self._pieces.items()}
        raw: JsonObject = {**self._fields, "role": "assistant", "content": "", **streamed}
        if self._partial_calls:
            raw["tool_calls"] = [self._finish_call(partial) for partial in self._partial_calls]
        if "refusal" in streamed:
            self.stop = "refusal"
        return streamed.get("content", "") + streamed.get("refusal", ""), raw

    def _read_delta(self, delta: JsonObject) -> str:
        text = ""
        for name, value in delta.items():
            if not value:
                continue
            if name == "tool_calls":
                for fragment in value:
                    self._read_call(fragment)
            elif name in _STREAMED_FIELDS:
                piece = self.count_piece(_join_parts(value))
                self._pieces[name].append(piece)
                if name in ("content", "refusal"):
                    text += piece
            elif isinstance(value, list):
                self._fields.setdefault(name, []).extend(value)
            else:
                self._fields[name] = value
        return text

    def _read_call(self, fragment: JsonObject) -> None:
        function = fragment.pop("function", None) or {}
        index, name = fragment.pop("index", None), function.get("name")
        partial = self._by_index.get(index)
        # Some servers give every call the same index, or none; others repeat the name.
        if partial is None or (name and partial.name and _starts_call(partial, fragment, index)):
            partial = self._by_index[index] = _PartialCall()
            self._partial_calls.append(partial)
        partial.name = partial.name or name or ""
        partial.fields = {**{k: v for k, v in fragment.items() if v}, **partial.fields}
        if (arguments := function.get("arguments")) is not None:
            piece = arguments if isinstance(arguments, str) else write_json(arguments)
            partial.arguments.append(self.count_piece(piece))

    def _finish_call(self, partial: _PartialCall) -> JsonObject:
        arguments = "".join(partial.arguments)
        cut_off = self.interrupted and partial is self._partial_calls[-1]
        call = self.calls.add(partial.fields.get("id"), partial.name, arguments, cut_off=cut_off)
        function = {"name": call.name, "arguments": arguments}
        return {**partial.fields, "id": call.id, "type": "function", "function": function}

    def _read_usage(self, usage: JsonObject) -> None:
        details = "prompt_tokens_details"
        self.input_tokens = read_count(usage, "prompt_tokens")
        self.cached_tokens = read_count(usage, details, "cached_tokens") or read_count(
            usage, "prompt_cache_hit_tokens"
        )
        self.cache_write_tokens = read_count(usage, details, "cache_write_tokens")
        # Some servers count reasoning in the total only.
        beyond_input = read_count(usage, "total_tokens") - self.input_tokens
        self.output_tokens = max(
            read_count(usage, "completion_tokens"), beyond_input if self.input_tokens else 0
        )
        self.output_is_final = True


def _starts_call(partial: _PartialCall, fragment: JsonObject, index: int | None) -> bool:
    if call_id := fragment.get("id"):
        return bool(call_id != partial.fields.get("id"))
    return index is None


def _join_parts(content: Any) -> Any:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return content


ADAPTER = Adapter(
    default_url="",
    path="/chat/completions",
    write_request=write_request,
    write_reply=write_reply,
    reader=ChatReader,
    framing_tokens=256,
    preamble_tokens=512,
)

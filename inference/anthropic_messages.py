"""Anthropic's Messages API."""

import re
from collections import defaultdict
from collections.abc import Sequence

from inference.adapter import (
    BLANK,
    Adapter,
    Reader,
    fill_blank,
    read_count,
    write_parameters,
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
from inference.schemas import narrow_schema, state_schema
from inference.tool_calls import repair_name

_CACHE = {"cache_control": {"type": "ephemeral"}}
_TAKES_SCHEMA = re.compile(r"claude-[a-z]+-(4-[5-9]|[5-9])\b")
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}
_STREAMED_FIELD = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
}


def write_request(model: str, request: Request) -> JsonObject:
    body: JsonObject = {
        "model": model,
        "max_tokens": request.max_output_tokens,
        "stream": True,
        "messages": _write_messages(request.messages),
    }
    schema = narrow_schema(request.schema) if _TAKES_SCHEMA.match(model) else None
    if schema:
        body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    if request.tools:
        body["tools"] = [
            {"name": t.name, "description": t.description, "input_schema": write_parameters(t)}
            for t in request.tools
        ]
    system = request.system if schema else state_schema(request)
    if system.strip():
        body["system"] = [{"type": "text", "text": system}]
    if prefix := body.get("system") or body.get("tools"):
        prefix[-1].update(_CACHE)
    return body


def write_reply(raw: JsonObject) -> list[JsonObject]:
    """Return an earlier reply's blocks, less what the API itself sends but won't take back."""
    blocks = [
        {**block, "name": repair_name(block["name"])} if block["type"] == "tool_use" else block
        for block in raw["content"]
        if not (block["type"] == "text" and not block.get("text", "").strip())
        and not (block["type"] == "thinking" and not block.get("signature"))
    ]
    if not blocks or blocks[-1]["type"] in ("thinking", "redacted_thinking"):
        blocks.append({"type": "text", "text": BLANK})
    return blocks


def _write_messages(messages: Sequence[Message]) -> list[JsonObject]:
    turns: list[JsonObject] = []
    for message in messages:
        role = "assistant" if isinstance(message, AssistantMessage) else "user"
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        turns[-1]["content"] += _write_blocks(message)
    asked = [turn["content"] for turn in turns if turn["role"] == "user"]
    for blocks in asked:
        blocks.sort(key=lambda block: block["type"] != "tool_result")
    # A mark finds a cached prefix only 20 blocks back, so the previous end keeps its own.
    for blocks in asked[-2:]:
        blocks[-1].update(_CACHE)
    return turns


def _write_blocks(message: Message) -> list[JsonObject]:
    match message:
        case UserMessage(text):
            return [{"type": "text", "text": fill_blank(text)}]
        case ToolResult(call_id, content, is_error):
            result = {"tool_use_id": call_id, "content": fill_blank(content), "is_error": is_error}
            return [{"type": "tool_result", **result}]
        case AssistantMessage(raw):
            return write_reply(raw)


class MessagesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._message: JsonObject = {"role": "assistant"}
        self._usage: JsonObject = {}
        self._blocks: dict[int, JsonObject] = {}
        self._pieces: dict[int, dict[str, list[str]]] = {}

    def read_event(self, event: JsonObject) -> str:
        match event.get("type"):
            case "content_block_delta":
                return self._read_delta(event["index"], event["delta"])
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                self._pieces[event["index"]] = defaultdict(list)
                return self.count_piece(block.get("text") or "")
            case "message_start":
                self._message.update(event["message"])
                self._read_usage(event["message"].get("usage"))
            case "message_delta":
                self._message.update(event["delta"])
                self._read_usage(event.get("usage"))
                if reason := event["delta"].get("stop_reason"):
                    self.stop = _STOPS.get(reason, "end")
                    self.output_is_final = "output_tokens" in (event.get("usage") or {})
            case "message_stop":
                self.stop = self.stop or "end"
            case "error":
                raise Rejection(event)
        return ""

    def finish(self) -> tuple[str, JsonObject]:
        content = list(self._blocks.values())
        for index, block in self._blocks.items():
            streamed = {name: "".join(pieces) for name, pieces in self._pieces[index].items()}
            arguments = streamed.pop("partial_json", "")
            for name, text in streamed.items():
                block[name] = (block.get(name) or "") + text
            if block["type"] == "tool_use":
                call = self.calls.add(
                    block.get("id"),
                    block.get("name"),
                    arguments or write_json(block.get("input", {})),
                    cut_off=self.interrupted and block is content[-1],
                )
                block.update(id=call.id, name=call.name, input=call.arguments)
        text = "".join(block["text"] for block in content if block["type"] == "text")
        return text, {**self._message, "content": content, "usage": self._usage}

    def _read_delta(self, index: int, delta: JsonObject) -> str:
        if name := _STREAMED_FIELD.get(delta["type"]):
            piece = self.count_piece(delta[name])
            self._pieces[index][name].append(piece)
            return piece if name == "text" else ""
        if delta["type"] == "signature_delta":
            self._pieces[index]["signature"].append(delta["signature"])
        elif delta["type"] == "citations_delta":
            block = self._blocks[index]
            block["citations"] = block.get("citations") or []
            block["citations"].append(delta["citation"])
        return ""

    def _read_usage(self, usage: JsonObject | None) -> None:
        self._usage.update({name: n for name, n in (usage or {}).items() if n is not None})
        self.cached_tokens = read_count(self._usage, "cache_read_input_tokens")
        self.cache_write_tokens = read_count(self._usage, "cache_creation_input_tokens")
        fresh = read_count(self._usage, "input_tokens")
        self.input_tokens = fresh + self.cached_tokens + self.cache_write_tokens
        self.output_tokens = read_count(self._usage, "output_tokens")


ADAPTER = Adapter(
    default_url="https://api.anthropic.com",
    path="/v1/messages",
    write_request=write_request,
    write_reply=write_reply,
    reader=MessagesReader,
    framing_tokens=64,
    preamble_tokens=900,
    headers={"Anthropic-Version": "2026-10-21"},
)

"""OpenAI's Responses API, with nothing stored at the provider."""

import hashlib
import re
from collections import defaultdict

from inference.adapter import Adapter, Reader, read_count, write_parameters, write_result
from inference.conversation import (
    AssistantMessage,
    JsonObject,
    Message,
    Request,
    ToolResult,
    UserMessage,
)
from inference.errors import Rejection
from inference.schemas import narrow_schema, state_schema
from inference.tool_calls import repair_name

# The API refuses a lower cap. The adapter's framing allowance covers the difference.
_MIN_OUTPUT_TOKENS = 16
_MAX_CACHE_KEY = 64
_NO_REASONING = re.compile(r"(ft:)?(gpt-[34]|chatgpt-)")
_NO_SCHEMA = re.compile(r"(ft:)?(gpt-3|gpt-4($|-)|gpt-4o-2024-05|chatgpt-|o1-|.*-(chat|pro)\b)")


def write_request(model: str, request: Request) -> JsonObject:
    body: JsonObject = {
        "model": model,
        "max_output_tokens": max(request.max_output_tokens, _MIN_OUTPUT_TOKENS),
        "stream": True,
        "store": False,
        "input": [item for message in request.messages for item in _write_items(message)],
    }
    if not _NO_REASONING.match(model):
        body["include"] = ["reasoning.encrypted_content"]
    schema = None if _NO_SCHEMA.match(model) else narrow_schema(request.schema)
    if schema:
        body["text"] = {
            "format": {"type": "json_schema", "name": "answer", "strict": True, "schema": schema}
        }
    if system := request.system if schema else state_schema(request):
        body["instructions"] = system
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": write_parameters(tool),
                "strict": False,
            }
            for tool in request.tools
        ]
    if key := request.cache_key:
        digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()
        body["prompt_cache_key"] = key if len(key) <= _MAX_CACHE_KEY else digest
    return body


def write_reply(raw: JsonObject) -> list[JsonObject]:
    """Return an earlier reply's items, less what the API itself sends but won't take back."""
    items = [
        {**item, "name": repair_name(item["name"])} if item["type"] == "function_call" else item
        for item in raw["output"]
    ]
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    if all(item.get("encrypted_content") for item in items if item["type"] == "reasoning"):
        return items
    # An item's id ties it to its reasoning, which can't be sent without its encrypted form.
    return [
        {name: value for name, value in item.items() if name != "id"}
        for item in items
        if item["type"] != "reasoning"
    ]


def _write_items(message: Message) -> list[JsonObject]:
    match message:
        case UserMessage(text):
            return [{"role": "user", "content": text}]
        case ToolResult(call_id):
            output = write_result(message)
            return [{"type": "function_call_output", "call_id": call_id, "output": output}]
        case AssistantMessage(raw):
            return write_reply(raw)


class ResponsesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._response: JsonObject = {}
        self._items: dict[int, JsonObject] = {}
        self._unfinished: dict[int, list[str]] = defaultdict(list)

    def read_event(self, event: JsonObject) -> str:
        match kind := event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                return self._read_delta(event)
            case "response.function_call_arguments.delta":
                self._read_delta(event)
            case "response.reasoning_text.delta" | "response.reasoning_summary_text.delta":
                self.count_piece(event["delta"])
            case "response.output_item.added" | "response.output_item.done":
                self._items[event["output_index"]] = event["item"]
                self._unfinished.pop(event["output_index"], None)
            case "response.completed" | "response.incomplete":
                self._read_response(event["response"])
                reason = (self._response.get("incomplete_details") or {}).get("reason")
                if kind == "response.completed":
                    self.stop = "end"
                else:
                    self.stop = "refusal" if reason == "content_filter" else "length"
            case "response.failed":
                self._read_response(event["response"])
                raise Rejection(self._response.get("error"))
            case _ if kind == "error" or event.get("error"):
                raise Rejection(event)
        return ""

    def finish(self) -> tuple[str, JsonObject]:
        output = self._response.get("output") or self._assemble_output()
        texts = []
        for item in output:
            if item["type"] == "function_call":
                last = item is output[-1] and item.get("status") != "completed"
                arguments = item.get("arguments") or ""
                call = self.calls.add(
                    item.get("call_id"),
                    item.get("name"),
                    arguments,
                    cut_off=self.interrupted and last,
                )
                item.update(call_id=call.id, name=call.name, arguments=arguments)
            elif item["type"] == "message":
                for part in item.get("content") or ():
                    texts.append(part.get("text") or part.get("refusal") or "")
                    if part["type"] == "refusal":
                        self.stop = "refusal"
        # The rest of the response only repeats the request.
        kept = ("id", "model", "status", "incomplete_details", "usage")
        raw = {name: self._response[name] for name in kept if name in self._response}
        return "".join(texts), {**raw, "output": output}

    def _read_delta(self, event: JsonObject) -> str:
        piece = self.count_piece(event["delta"])
        self._unfinished[event["output_index"]].append(piece)
        return piece

    def _read_response(self, response: JsonObject) -> None:
        self._response = response
        usage = response.get("usage")
        self.input_tokens = read_count(usage, "input_tokens")
        self.cached_tokens = read_count(usage, "input_tokens_details", "cached_tokens")
        self.cache_write_tokens = read_count(usage, "input_tokens_details", "cache_write_tokens")
        self.output_tokens = read_count(usage, "output_tokens")
        self.output_is_final = self.input_tokens > 0

    def _assemble_output(self) -> list[JsonObject]:
        for index, pieces in self._unfinished.items():
            item, text = self._items[index], "".join(pieces)
            item["status"] = "incomplete"
            if item["type"] == "function_call":
                item["arguments"] = text
            else:
                item["content"] = [{"type": "output_text", "text": text, "annotations": []}]
        return list(self._items.values())


ADAPTER = Adapter(
    default_url="https://api.openai.com/v1",
    path="/responses",
    write_request=write_request,
    write_reply=write_reply,
    reader=ResponsesReader,
    framing_tokens=64 + _MIN_OUTPUT_TOKENS,
    preamble_tokens=256,
)

"""Code shared by the three protocols: tokenization, reply parts and request validation."""

import itertools
import json
import re
from dataclasses import dataclass, replace

_TOKEN_PATTERN = re.compile(r"\s?\S{1,8}|\s{1,4}")
_TOOL_NAME_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,64}")
id_sequence = itertools.count(1)


def count_tokens(text):
    """Count the tokens in `text`. A token is up to 8 non-space characters and a leading space."""
    return len(_TOKEN_PATTERN.findall(text))


@dataclass(frozen=True)
class RecordedRequest:
    """A parsed request.

    `messages` have `role`, `text`, and `calls` (assistant) or `call_id` (tool).
    """

    provider: str
    body: dict
    headers: dict  # Names in lower case.
    system: str
    messages: list
    tool_names: list
    max_output_tokens: int
    input_tokens: int

    @property
    def model(self):
        return self.body["model"]

    @property
    def key(self):
        return self.headers.get("authorization", "").removeprefix("Bearer ")


# A protocol yields this before each token, and once after the last.
TOKEN_BOUNDARY = object()


@dataclass(frozen=True)
class _Part:
    kind: str  # "thinking", "text" or "call"
    tokens: list
    name: str = ""
    id: str = ""
    is_complete: bool = True

    @property
    def text(self):
        return "".join(self.tokens)


def build_parts(turn, token_limit):
    """Return the reply parts of `turn`, and whether `token_limit` truncated them."""
    texts = (("thinking", turn.thinking), ("text", turn.text))
    full_parts = [_Part(kind, _TOKEN_PATTERN.findall(text)) for kind, text in texts if text]
    ids = turn.call_ids or [f"call_{next(id_sequence)}" for _ in turn.tool_calls]
    for (name, arguments), call_id in zip(turn.tool_calls, ids, strict=True):
        full_parts.append(_Part("call", _TOKEN_PATTERN.findall(arguments), name, call_id))
    parts = []
    for part in full_parts:
        if len(part.tokens) > token_limit and not turn.ignore_cap:
            return [
                *parts,
                replace(part, tokens=part.tokens[:token_limit], is_complete=False),
            ], True
        parts.append(part)
        token_limit -= len(part.tokens)
    return parts, False


def encode_event(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def require_condition(condition, message):
    if not condition:
        raise ValueError(message)


def parse_request(protocol, content, headers):
    body = json.loads(content)
    json.dumps(body, ensure_ascii=False, allow_nan=False).encode()  # No NaN or lone surrogate.
    require_condition(body["model"] and body["stream"] is True, "name a model and ask for a stream")
    require_condition(body.get("tools") != [], "tools must not be empty")
    headers = {name.lower(): value for name, value in headers.items()}
    system, messages, tools, token_limit = protocol.parse_request(body, headers)
    require_condition(messages, "there are no messages")
    require_condition(
        isinstance(token_limit, int) and token_limit >= protocol.min_output_tokens,
        "the output cap is too low",
    )
    names = [name for name, _ in tools]
    require_condition(len(set(names)) == len(names), "tool names must be unique")
    for name, parameters in tools:
        require_condition(_TOOL_NAME_PATTERN.fullmatch(name), f"illegal tool name {name!r}")
        require_condition(parameters["type"] == "object", "a tool's parameters must be an object")
    _validate_tool_results(messages)
    texts = [system, *(json.dumps(tool, ensure_ascii=False) for tool in tools)]
    for message in messages:
        texts += [
            message["text"],
            *(tool_call["arguments"] for tool_call in message.get("calls", ())),
        ]
    tokens = len(messages) + sum(map(count_tokens, texts))
    return RecordedRequest(
        protocol.provider, body, headers, system, messages, names, token_limit, tokens
    )


def _validate_tool_results(messages):
    pending_call_ids = set()
    for message in messages:
        if message["role"] == "tool":
            require_condition(
                message["call_id"] in pending_call_ids, "a tool result answers no call"
            )
            pending_call_ids.remove(message["call_id"])
            continue
        require_condition(not pending_call_ids, "a tool call has no result")
        for tool_call in message.get("calls", ()):
            require_condition(
                tool_call["id"] and tool_call["id"] not in pending_call_ids,
                "call ids must be unique",
            )
            require_condition(
                _TOOL_NAME_PATTERN.fullmatch(tool_call["name"]), "a call has an illegal name"
            )
            pending_call_ids.add(tool_call["id"])
    require_condition(not pending_call_ids, "a tool call has no result")


def validate_strict_schema(schema, is_root=True):
    require_condition(
        not is_root or schema.get("type") == "object", "the schema's root must be an object"
    )
    supported_keywords = {"type", "title", "description", "enum", "items", "properties", "required"}
    require_condition(
        schema.keys() <= supported_keywords | {"additionalProperties"}, "unsupported schema keyword"
    )
    if schema["type"] == "array":
        validate_strict_schema(schema["items"], is_root=False)
    if schema["type"] == "object":
        require_condition(schema["additionalProperties"] is False, "objects must be closed")
        require_condition(
            set(schema["required"]) == set(schema["properties"]), "require every property"
        )
        for child in schema["properties"].values():
            validate_strict_schema(child, is_root=False)


def get_or_add_assistant_message(messages):
    """Return the last message if it is the assistant's.

    Otherwise append and return an empty one.
    """
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "text": "", "calls": []})
    return messages[-1]

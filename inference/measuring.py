"""Upper bounds on input tokens, for holds. No tokenizer makes more than one token of a byte."""

import unicodedata
from collections.abc import Iterable

from inference.adapter import Adapter, write_parameters
from inference.conversation import (
    AssistantMessage,
    Message,
    Request,
    ToolResult,
    UserMessage,
)
from inference.plain_json import WRONG_SHAPE, write_json
from inference.registry import ADAPTERS
from inference.schemas import narrow_schema, state_schema

_MESSAGE_FRAMING = 16
_TOOL_FRAMING = 48


def measure_messages(provider: str, messages: Iterable[Message]) -> int:
    """Return the most input tokens that these messages can add to a request."""
    adapter = ADAPTERS[provider]
    return sum(_MESSAGE_FRAMING + _measure_message(adapter, message) for message in messages)


def measure_request(provider: str, request: Request) -> int:
    """Return the most input tokens that the provider can count for this request."""
    adapter = ADAPTERS[provider]
    total = adapter.framing_tokens + _measure_text(state_schema(request))
    if request.tools:
        total += adapter.preamble_tokens
    if schema := narrow_schema(request.schema):
        total += adapter.preamble_tokens + len(write_json(schema)) - len(write_json(request.schema))
    for tool in request.tools:
        spec = write_json([tool.name, tool.description, write_parameters(tool)])
        total += _TOOL_FRAMING + _measure_text(spec)
    return total + measure_messages(provider, request.messages)


def _measure_message(adapter: Adapter, message: Message) -> int:
    match message:
        case UserMessage(text):
            return _measure_text(text)
        case ToolResult(call_id, content):
            return _TOOL_FRAMING + _measure_text(call_id) + _measure_text(content)
        case AssistantMessage(raw):
            try:
                return _measure_text(write_json(adapter.write_reply(raw)))
            except WRONG_SHAPE:
                return 0  # It can't be sent, and the call will say why.


def _measure_text(text: str) -> int:
    if text.isascii():
        return len(text)
    # Some tokenizers normalize first, which turns one character into as many as eighteen.
    forms = (text, unicodedata.normalize("NFKC", text))
    return max(len(form.encode(errors="surrogatepass")) for form in forms)

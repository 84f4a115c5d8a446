"""The server side of the Chat Completions API."""

import itertools
import json

from tests.support.model_server.protocol import (
    TOKEN_BOUNDARY,
    require_condition,
)


class ChatCompletionsProtocol:
    provider = "compatible"
    min_output_tokens = 1

    def parse_request(self, body, headers):
        system, messages = "", []
        for message in body["messages"]:
            role, text = message["role"], message.get("content") or ""
            if role == "system":
                system += text
            elif role == "tool":
                messages.append({"role": role, "text": text, "call_id": message["tool_call_id"]})
            elif role == "user":
                messages.append({"role": role, "text": text})
            else:
                tool_calls = [
                    {"id": c["id"], **c["function"]} for c in message.get("tool_calls", ())
                ]
                require_condition(text or tool_calls, "an assistant message is empty")
                parsed = (json.loads(tool_call["arguments"]) for tool_call in tool_calls)
                require_condition(
                    all(isinstance(p, dict) for p in parsed), "arguments must be an object"
                )
                messages.append({"role": role, "text": text, "calls": tool_calls})
        functions = [tool["function"] for tool in body.get("tools", ())]
        tools = [(function["name"], function["parameters"]) for function in functions]
        return system, messages, tools, body["max_tokens"]

    def build_error(self, turn):
        error = {"message": turn.message, "code": turn.code or turn.status}
        if turn.code == "context_length_exceeded":
            error = {"message": "This model's maximum context length is 8192 tokens.", "code": 400}
        return {"error": error}

    def generate_events(self, request, turn, parts, is_truncated):
        yield self._build_chunk({"role": "assistant", "content": None})
        indexes = itertools.count()
        for part in parts:
            if part.kind == "call":
                index = next(indexes)
                call_header = {"id": part.id, "type": "function", "function": {"name": part.name}}
                yield self._build_chunk({"tool_calls": [{"index": index, **call_header}]})
            for token in part.tokens:
                yield TOKEN_BOUNDARY
                if part.kind == "call":
                    delta = {"tool_calls": [{"index": index, "function": {"arguments": token}}]}
                else:
                    delta = {"content" if part.kind == "text" else "reasoning_content": token}
                yield self._build_chunk(delta)
        yield TOKEN_BOUNDARY
        reason = "tool_calls" if turn.tool_calls else "stop"
        yield self._build_chunk(
            {}, "length" if is_truncated else "content_filter" if turn.refuse else reason
        )
        if request.body.get("stream_options", {}).get("include_usage") and not turn.omit_usage:
            cache = {"cached_tokens": turn.cached_tokens}
            cache["cache_write_tokens"] = turn.cache_write_tokens
            usage = {"prompt_tokens": turn.input_tokens, "completion_tokens": turn.output_tokens}
            usage["prompt_tokens_details"] = cache if any(cache.values()) else None
            yield {"object": "chat.completion.chunk", "choices": [], "usage": usage}
        yield "[DONE]"

    def _build_chunk(self, delta, reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return {"object": "chat.completion.chunk", "choices": [choice]}

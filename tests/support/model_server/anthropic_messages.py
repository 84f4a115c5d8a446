"""The server side of Anthropic's Messages API."""

import json

from tests.support.model_server.protocol import (
    TOKEN_BOUNDARY,
    get_or_add_assistant_message,
    id_sequence,
    require_condition,
    validate_strict_schema,
)


class MessagesProtocol:
    provider = "anthropic"
    min_output_tokens = 1

    def parse_request(self, body, headers):
        require_condition("anthropic-version" in headers, "anthropic-version is required")
        if "output_config" in body:
            validate_strict_schema(body["output_config"]["format"]["schema"])
        messages, blocks = [], [*body.get("system", ()), *body.get("tools", ())]
        for turn in body["messages"]:
            require_condition(turn["content"], "a message is empty")
            require_condition(
                turn["content"][-1]["type"] != "thinking", "a message ends in thinking"
            )
            blocks += turn["content"]
            for block in turn["content"]:
                self._parse_block(turn["role"], block, messages)
        require_condition(
            messages[-1]["role"] != "assistant", "the last message must be the user's"
        )
        require_condition(
            all(b["text"].strip() for b in blocks if "text" in b), "a text block is blank"
        )
        require_condition(
            sum("cache_control" in block for block in blocks) <= 4, "too many cache marks"
        )
        system = "".join(block["text"] for block in body.get("system", ()))
        tools = [(tool["name"], tool["input_schema"]) for tool in body.get("tools", ())]
        return system, messages, tools, body["max_tokens"]

    def _parse_block(self, role, block, messages):
        if block["type"] == "tool_result":
            require_condition(
                block["content"] or not block.get("is_error"), "an error result is empty"
            )
            result = {"text": block["content"], "call_id": block["tool_use_id"]}
            messages.append({"role": "tool", **result})
        elif role == "user":
            messages.append({"role": "user", "text": block["text"]})
        elif block["type"] == "tool_use":
            require_condition(isinstance(block["input"], dict), "a call's input must be an object")
            arguments = json.dumps(block["input"], ensure_ascii=False)
            tool_call = {"id": block["id"], "name": block["name"], "arguments": arguments}
            get_or_add_assistant_message(messages)["calls"].append(tool_call)
        elif block["type"] == "thinking":
            require_condition(
                block["signature"] == f"signed:{block['thinking']}", "thinking was altered"
            )
        else:
            get_or_add_assistant_message(messages)["text"] += block.get("text", "")

    def build_error(self, turn):
        error_types = {
            401: "authentication_error",
            429: "rate_limit_error",
            529: "overloaded_error",
        }
        kind = error_types.get(
            turn.status, "api_error" if turn.status >= 500 else "invalid_request_error"
        )
        error = {"type": turn.code or kind, "message": turn.message}
        if turn.code == "context_length_exceeded":
            error = {"type": kind, "message": "prompt is too long: 200001 tokens > 200000 maximum"}
        return {"type": "error", "error": error}

    def generate_events(self, request, turn, parts, is_truncated):
        usage = {
            "input_tokens": turn.input_tokens - turn.cached_tokens - turn.cache_write_tokens,
            "cache_read_input_tokens": turn.cached_tokens,
            "cache_creation_input_tokens": turn.cache_write_tokens,
            "output_tokens": min(1, turn.output_tokens),
        }
        message = {"id": f"msg_{next(id_sequence)}", "type": "message", "role": "assistant"}
        message |= {"model": request.model, "content": []}
        yield {
            "type": "message_start",
            "message": message if turn.omit_usage else {**message, "usage": usage},
        }
        yield {"type": "ping"}
        for index, part in enumerate(parts):
            yield from self._generate_block_events(index, part)
        yield TOKEN_BOUNDARY
        reason = "tool_use" if turn.tool_calls else "end_turn"
        reason = "max_tokens" if is_truncated else "refusal" if turn.refuse else reason
        final_usage = None if turn.omit_usage else {"output_tokens": turn.output_tokens}
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": final_usage}
        yield {"type": "message_stop"}

    def _generate_block_events(self, index, part):
        if part.kind == "call":
            block = {"type": "tool_use", "id": part.id, "name": part.name, "input": {}}
            kind, name = "input_json_delta", "partial_json"
        else:
            block, kind, name = {"type": part.kind, part.kind: ""}, f"{part.kind}_delta", part.kind
        yield {"type": "content_block_start", "index": index, "content_block": block}
        delta = {"type": "content_block_delta", "index": index}
        for token in part.tokens:
            yield TOKEN_BOUNDARY
            yield {**delta, "delta": {"type": kind, name: token}}
        if part.kind == "thinking" and part.is_complete:
            yield {
                **delta,
                "delta": {"type": "signature_delta", "signature": f"signed:{part.text}"},
            }
        yield {"type": "content_block_stop", "index": index}

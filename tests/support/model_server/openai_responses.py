"""The server side of OpenAI's Responses API."""

import itertools

from tests.support.model_server.protocol import (
    TOKEN_BOUNDARY,
    get_or_add_assistant_message,
    id_sequence,
    require_condition,
    validate_strict_schema,
)


class ResponsesProtocol:
    provider = "openai"
    min_output_tokens = 16

    def parse_request(self, body, headers):
        require_condition(
            len(body.get("prompt_cache_key", "")) <= 64, "prompt_cache_key is too long"
        )
        if "text" in body:
            validate_strict_schema(body["text"]["format"]["schema"])
        messages = []
        for item, next_item in itertools.pairwise([*body["input"], {}]):
            kind = item.get("type", "message")
            if kind == "reasoning":
                require_condition(item.get("encrypted_content"), "reasoning items are not stored")
                require_condition("id" in next_item, "reasoning lacks its following item")
            elif kind == "function_call":
                tool_call = {
                    "id": item["call_id"],
                    "name": item["name"],
                    "arguments": item["arguments"],
                }
                get_or_add_assistant_message(messages)["calls"].append(tool_call)
            elif kind == "function_call_output":
                messages.append(
                    {"role": "tool", "text": item["output"], "call_id": item["call_id"]}
                )
            elif item["role"] == "user":
                messages.append({"role": "user", "text": item["content"]})
            else:
                texts = (part.get("text") or part.get("refusal", "") for part in item["content"])
                get_or_add_assistant_message(messages)["text"] += "".join(texts)
        tools = [(tool["name"], tool["parameters"]) for tool in body.get("tools", ())]
        return body.get("instructions", ""), messages, tools, body["max_output_tokens"]

    def build_error(self, turn):
        kind = "server_error" if turn.status >= 500 else "invalid_request_error"
        message = turn.message
        if turn.code == "context_length_exceeded":
            message = "The input exceeds the context window of this model."
        return {"type": "error", "error": {"type": kind, "code": turn.code, "message": message}}

    def generate_events(self, request, turn, parts, is_truncated):
        response = {"id": f"resp_{next(id_sequence)}", "model": request.model, "output": []}
        yield {"type": "response.created", "response": {**response, "status": "in_progress"}}
        for index, part in enumerate(parts):
            initial_item, item, stream = self._build_item(request, turn, part)
            yield {
                "type": "response.output_item.added",
                "output_index": index,
                "item": initial_item,
            }
            for token in part.tokens:
                yield TOKEN_BOUNDARY
                yield {"type": f"response.{stream}.delta", "output_index": index, "delta": token}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
            response["output"].append(item)
        yield TOKEN_BOUNDARY
        cache = {"cached_tokens": turn.cached_tokens, "cache_write_tokens": turn.cache_write_tokens}
        usage = {"input_tokens": turn.input_tokens, "output_tokens": turn.output_tokens}
        response["usage"] = None if turn.omit_usage else {**usage, "input_tokens_details": cache}
        response["status"] = "incomplete" if is_truncated else "completed"
        response["incomplete_details"] = {"reason": "max_output_tokens"} if is_truncated else None
        yield {"type": f"response.{response['status']}", "response": response}

    def _build_item(self, request, turn, part):
        """Return the initial item, the final item and the name of the delta event for `part`."""
        item = {"id": f"item_{next(id_sequence)}"}
        if part.kind == "thinking":
            item |= {"type": "reasoning", "summary": []}
            included = "reasoning.encrypted_content" in request.body.get("include", ())
            encrypted = {"encrypted_content": f"sealed:{part.text}" if included else None}
            return item, item | encrypted, "reasoning_summary_text"
        item["status"] = "in_progress"
        final_status = {"status": "completed" if part.is_complete else "incomplete"}
        if part.kind == "call":
            item |= {
                "type": "function_call",
                "call_id": part.id,
                "name": part.name,
                "arguments": "",
            }
            return item, item | final_status | {"arguments": part.text}, "function_call_arguments"
        item |= {"type": "message", "role": "assistant", "content": []}
        kind, name = ("refusal", "refusal") if turn.refuse else ("output_text", "text")
        return item, item | final_status | {"content": [{"type": kind, name: part.text}]}, kind

"""Converts a model reply to the step result that the program receives."""

import re
from dataclasses import asdict
from typing import Any

from django.core.exceptions import ValidationError

from agents.runtime.offered_tools import OfferedTools
from agents.tools.base import Json
from common.db.jsontext import validate_json
from common.json_limits import parse_json
from common.schemas import validate_untrusted_schema
from inference import Reply

CODE_FENCE_PATTERN = re.compile(r"\A\s*```(?:json)?(.*)```\s*\Z", re.DOTALL)


def build_reply_result(reply: Reply, request: Json, offered_tools: OfferedTools) -> Json:
    result: Json = {
        "text": reply.text,
        "tool_calls": [
            {"id": call.id, "name": call.name, "arguments": call.arguments}
            | ({"error": call.error} if call.error else {})
            | ({"concurrent": True} if offered_tools.can_overlap(call.name, call.arguments) else {})
            for call in reply.tool_calls
        ],
        "stop": reply.stop,
        "usage": asdict(reply.usage),
    }
    if reply.stop == "refusal":
        result["error"] = "The model refused to answer."
    elif reply.stop == "length" and not request.get("tools"):
        result["error"] = (
            "The reply was truncated at the model's output limit. Request less output."
        )
    elif "schema" in request and not reply.tool_calls:
        result |= _parse_structured_output(reply.text, request["schema"])
    return result


def _parse_structured_output(text: str, schema: Json) -> Json:
    try:
        value: Any = parse_json(CODE_FENCE_PATTERN.sub(r"\1", text))
        validate_json(value)
    except ValueError, ValidationError:
        return {"error": "The model's reply is not valid JSON."}
    if validation_error := validate_untrusted_schema(schema, value):
        return {"error": f"The model's reply does not match the schema: {validation_error}"}
    return {"value": value}

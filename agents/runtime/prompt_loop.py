"""The program of every agent that has a prompt.

This file runs in the sandbox, like an agent's own code, and is stored with the runs that used it.
"""

import json
from functools import partial
from itertools import groupby
from typing import Any

CONTINUE_PROMPT = "Your reply was cut off. Go on exactly where it stopped."


def main(run: Any) -> str:
    request = {"system": run.prompt, "messages": [build_user_message(describe_triggers(run))]}
    output = ""
    while True:
        position = run.position
        reply = run.step("model", "model", {**request, "tools": True})
        if "error" in reply:
            raise run.Error(reply["error"])
        if reply["tool_calls"]:
            output, messages = "", call_tools(run, reply["tool_calls"])
        elif reply["stop"] == "length":
            output, messages = output + reply["text"], [build_user_message(CONTINUE_PROMPT)]
        else:
            return str(output + reply["text"])
        request = {"after": position, "messages": messages}


def describe_triggers(run: Any) -> str:
    parts = []
    for trigger in run.triggers:
        description = " ".join(filter(None, [trigger["kind"], trigger["type"], trigger["subject"]]))
        parts.append(f"Trigger: {description}, at {trigger['at']}")
        if trigger["input"] is not None:
            parts.append(f"Input: {to_json(trigger['input'])}")
    return "\n".join(["Carry out your task now.", *parts])


def call_tools(run: Any, calls: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Make `calls` in order, overlapping adjacent ones that the worker marked as concurrent."""
    messages = []
    for is_concurrent, group in groupby(calls, lambda call: "concurrent" in call):
        batch = list(group)
        if is_concurrent and len(batch) > 1:
            messages += run.map(partial(call_tool, run), batch, concurrency=len(batch))
        else:
            messages += [call_tool(run, call) for call in batch]
    return messages


def call_tool(run: Any, call: dict[str, Any]) -> dict[str, Any]:
    name, arguments = call["name"], call["arguments"]
    try:
        if "error" in call:
            result = {"error": call["error"]}
        elif name == "ask_person":
            kind = "approval" if arguments.pop("approval", False) else "confirmation"
            result = run.step("interrupt", kind, arguments)
        else:
            result = run.step("tool", name, arguments)
    except ValueError as error:
        result = {"error": str(error)}
    message = {"role": "tool", "call_id": call["id"], "content": to_json(result)}
    return {**message, "is_error": True} if "error" in result else message


def build_user_message(content: str) -> dict[str, str]:
    return {"role": "user", "content": content}


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)

"""The blocks that an expanded step shows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from agents.models import Step, StepKind
from agents.web.step_summaries import is_wait_start
from common.web.formatting import format_credits, format_duration, format_json

EDITED_CALL_MESSAGE = "A user edited this call before approving it. This is the edited request."
WAIT_START_MESSAGE = (
    "This entry stores the files that changed before the wait. The wait is recorded when it ends."
)


@dataclass(frozen=True)
class Block:
    label: str
    value: Any
    style: str = "code"
    """One of "code", "markdown", "json", "text" and "error"."""


def build_blocks(step: Step) -> Iterator[Block]:
    """Yield the display blocks of `step`.

    Keys without a dedicated block appear in the generic "Request" and "Result" blocks.
    """
    request = dict(step.request) if isinstance(step.request, dict) else {"request": step.request}
    result = dict(step.result or {})
    if step.kind == StepKind.CACHE and step.call is None:
        yield Block("", _format_cache_summary(result), "text")
        return
    if is_wait_start(step):
        yield Block("", WAIT_START_MESSAGE, "text")
        result.clear()
    if step.kind == StepKind.MODEL:
        yield from _build_model_call_blocks(request, result)
    elif step.kind == StepKind.INTERRUPT:
        yield Block("Agent's question", request.pop("question", ""))
        yield Block("Arguments", request.pop("arguments", None))
        request.pop("tool", None)
        if "approved" in result:
            verb = "Approved" if result.pop("approved") else "Rejected"
            yield Block("", f"{verb} by {result.pop('by')}. {result.pop('note')}", "text")
        yield Block("Response", result.pop("value", None))
        if result.pop("edited", False):
            yield Block("Arguments as edited", result.pop("arguments"))
    else:
        if result.pop("edited", False):
            for name in ("arguments", "message", "note"):
                result.pop(name, None)
            yield Block("", EDITED_CALL_MESSAGE, "text")
        yield Block("Command", request.pop("command", ""))
        if step.name == "write_file":
            yield Block(f"Content of {request.pop('path', '')}", request.pop("content", ""))
    yield Block("Request", request)
    if result.pop("interrupted", False):
        yield Block("Output before the interruption", result.pop("output", ""))
    yield Block("Error", result.pop("error", ""), "error")
    for name, label in (("stdout", "Output"), ("stderr", "Error output"), ("content", "Content")):
        yield Block(label, result.pop(name, ""))
    match result:
        case {"hosts": {"reached": list(reached), "refused": dict(refused)}}:
            del result["hosts"]
            yield Block("Hosts contacted", ", ".join(map(str, reached)), "text")
            yield Block(
                "Hosts blocked",
                "\n".join(f"{host}: {reason}" for host, reason in refused.items()),
                "error",
            )
    if result.get("exit_code") == 0:
        del result["exit_code"]
    yield Block("Result", {name: value for name, value in result.items() if value is not False})


def _build_model_call_blocks(request: dict[str, Any], result: dict[str, Any]) -> Iterator[Block]:
    yield Block("System prompt", request.pop("system", ""))
    messages = request.pop("messages", [])
    for message in messages if isinstance(messages, list) else [messages]:
        match message:
            case {"role": "user", "content": content}:
                yield Block("Prompt", content)
            case {"role": "tool"}:
                pass  # The tool's own step displays this message.
            case _:
                yield Block("Message", message)
    yield Block("Schema", request.pop("schema", None))
    text = result.pop("text", "")
    if "value" in result:
        yield Block("Response", format_json(result.pop("value")), "json")
    else:
        yield Block("Response", text, "markdown")
    for call in result.pop("tool_calls", []):
        yield Block(f"Tool call: {call['name']}", call["arguments"])
        yield Block("Error", call.get("error"), "error")
    usage = result.pop("usage", {})
    counts = [
        "estimated" if count is True else f"{count:,} {name.replace('_', ' ')}"
        for name, count in usage.items()
        if count
    ]
    stop = f"Stop reason: {result.pop('stop')}." if "stop" in result else ""
    yield Block("", f"{', '.join(counts)}. {stop}".lstrip(". "), "text")
    request.clear()


def _format_cache_summary(stats: dict[str, Any]) -> str:
    if not stats["reused_steps"]:
        return "There were no steps to reuse, so the run restarted from the beginning."
    return (
        f"Steps up to {stats['through_position']} were reused from the journal "
        f"({stats['reused_steps']:,} in total), with no new execution or charge. This saved "
        f"{stats['saved_tokens']:,} tokens, {format_credits(stats['saved_credits'])} credits and "
        f"{format_duration(stats['saved_ms'] / 1000)}."
    )

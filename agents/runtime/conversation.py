"""Rebuilds conversations from model steps, each of which stores only its new messages."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from agents.models import Step
from agents.runtime.activity import CHARACTERS_PER_TOKEN
from agents.tools.base import build_parameters_schema
from billing.reservations import CallSize
from inference import (
    AssistantMessage,
    Message,
    Request,
    ToolResult,
    UserMessage,
    measure_messages,
    measure_request,
)

OMITTED = "[This result was left out to make room. Call the tool again if you need it.]"

_STRING_SCHEMA = {"type": "string"}
REQUEST_SCHEMA = build_parameters_schema(
    {
        "messages": {
            "type": "array",
            "minItems": 1,
            "items": build_parameters_schema(
                {"role": {"enum": ["user", "tool"]}, "content": {**_STRING_SCHEMA, "minLength": 1}},
                {"call_id": _STRING_SCHEMA, "is_error": {"type": "boolean"}},
            ),
        }
    },
    {
        "system": _STRING_SCHEMA,
        "after": {"type": ["integer", "string"]},
        "tools": {"type": "boolean"},
        "schema": {"type": "object"},
    },
)
"""The schema of a model step's request. `after` is the call whose conversation it continues."""


@dataclass(frozen=True)
class Turn:
    """A completed model step, linked to the previous turn."""

    step: Step
    previous: Turn | None
    system: str

    @cached_property
    def request_messages(self) -> list[Message]:
        return parse_messages(self.step.request)

    @property
    def reply(self) -> AssistantMessage:
        return AssistantMessage(self.step.exchange["reply"])


class Conversation:
    """The input of the next model call: the previous turns, plus a step's new messages."""

    def __init__(self, request: dict[str, Any], last_turn: Turn | None) -> None:
        self.last_turn = last_turn
        self.system: str = request.get("system", last_turn.system if last_turn else "")
        self.omitted_count: int = (
            last_turn.step.result.get("omitted_results", 0) if last_turn else 0
        )
        """The number of oldest tool results that are replaced by the OMITTED placeholder."""
        self._new_messages = parse_messages(request)
        turns = []
        while last_turn:
            turns.append(last_turn)
            last_turn = last_turn.previous
        previous_messages = (
            message for turn in reversed(turns) for message in (*turn.request_messages, turn.reply)
        )
        self._messages = [*previous_messages, *self._new_messages]

    @property
    def messages(self) -> list[Message]:
        messages = list(self._messages)
        for index, result in self._list_long_results()[: self.omitted_count]:
            messages[index] = replace(result, content=OMITTED)
        return messages

    def omit_old_results(self) -> bool:
        """Omit the older half, by size, of the remaining tool results.

        Return False if none remain.
        """
        sizes = [
            len(result.content) for _, result in self._list_long_results()[self.omitted_count :]
        ]
        excess = sum(sizes) / 2
        for size in sizes:
            if excess <= 0:
                break
            excess -= size
            self.omitted_count += 1
        return bool(sizes)

    def estimate_size(self, provider: str, request: Request, config_digest: str) -> CallSize:
        """Return the maximum and estimated token counts of `request`.

        If it extends the previous request, use the provider's token count for the shared prefix.
        """
        prefix_tokens, usage = 0, self.last_turn.step.result["usage"] if self.last_turn else None
        if (
            self.last_turn
            and usage
            and not usage["estimated"]
            and self._has_same_prefix(self.last_turn, config_digest)
        ):
            prefix_tokens = usage["input_tokens"]
            new_tokens = measure_messages(provider, [self.last_turn.reply, *self._new_messages])
        else:
            new_tokens = measure_request(provider, request)
        estimated_tokens = prefix_tokens + new_tokens // CHARACTERS_PER_TOKEN + 1
        return CallSize(prefix_tokens + new_tokens, estimated_tokens, request.max_output_tokens)

    def _has_same_prefix(self, last_turn: Turn, config_digest: str) -> bool:
        omitted_count = last_turn.step.result.get("omitted_results", 0)
        return bool(
            last_turn.step.exchange["frame"] == config_digest
            and omitted_count == self.omitted_count
        )

    def _list_long_results(self) -> list[tuple[int, ToolResult]]:
        return [
            (index, message)
            for index, message in enumerate(self._messages)
            if isinstance(message, ToolResult) and len(message.content) > len(OMITTED)
        ]


class ConversationRegistry:
    """The turns of one attempt, indexed by call path."""

    def __init__(self) -> None:
        self._turns: dict[str, Turn] = {}

    def record_turn(self, step: Step) -> None:
        if step.call is not None and step.exchange:
            previous_turn = self._turns.get(str(step.request.get("after")))
            system = step.request.get("system", previous_turn.system if previous_turn else "")
            self._turns[step.get_call_path()] = Turn(step, previous_turn, system)

    def get_conversation(self, request: dict[str, Any]) -> Conversation | None:
        """Return the conversation for `request`, or None if its `after` matches no turn."""
        last_turn = self._turns.get(str(request.get("after")))
        return Conversation(request, last_turn) if last_turn or "after" not in request else None


def parse_messages(request: dict[str, Any]) -> list[Message]:
    return [
        UserMessage(message["content"])
        if message["role"] == "user"
        else ToolResult(
            message.get("call_id", ""), message["content"], message.get("is_error", False)
        )
        for message in request["messages"]
    ]

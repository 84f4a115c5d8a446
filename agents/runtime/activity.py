"""The progress of an unfinished step. The worker publishes it several times per second."""

import time
from dataclasses import dataclass, field
from typing import Any

from agents.models import Step
from sandbox import Excerpt

OUTPUT_TAIL_LENGTH = 4000
MAX_PUBLISHED_LENGTH = 40_000
CHARACTERS_PER_TOKEN = 4


@dataclass
class Activity:
    step: Step
    created_at: float = field(default_factory=time.monotonic)
    has_started: bool = False
    """True once the step has passed its checks. From then on it is journaled if interrupted."""
    output: Excerpt = field(default_factory=Excerpt)
    reservation_id: int | None = None

    def add_output(self, text: str, length: int = 0) -> None:
        self.output = self.output.append(text, length)

    def add_excerpt(self, excerpt: Excerpt) -> None:
        self.add_output(*excerpt)

    def begin_request(self, reservation_id: int) -> None:
        self.has_started, self.output, self.reservation_id = True, Excerpt(), reservation_id

    @property
    def streamed_tokens(self) -> int:
        return -(-self.output.length // CHARACTERS_PER_TOKEN)

    def serialize_progress(self, max_length: int) -> dict[str, Any]:
        request_summary = {
            name: value[:max_length] if isinstance(value, str) else value
            for name, value in self.step.request.items()
            if not isinstance(value, dict | list)
        }
        return {
            "call_path": self.step.call_path,
            "position": self.step.position,
            "kind": self.step.kind,
            "name": self.step.name,
            "request": request_summary,
            "output": self.output.text[-max_length:],
            "started_at": self.step.started_at.isoformat() if self.has_started else None,
        }


def serialize_activities(activities: list[Activity]) -> list[dict[str, Any]] | None:
    """Return the value of `Attempt.activities`. With more steps, each has a shorter excerpt."""
    max_length = min(OUTPUT_TAIL_LENGTH, MAX_PUBLISHED_LENGTH // max(len(activities), 1))
    return [activity.serialize_progress(max_length) for activity in activities] or None

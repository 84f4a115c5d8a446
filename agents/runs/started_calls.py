"""The write-ahead marker that is committed before an external call is sent.

It contains the step to record if no result arrives. When a crash, handover or cancellation closes
the attempt, the marker is written to the journal, so the call is never repeated.
"""

import base64
from datetime import datetime
from typing import Any
from uuid import UUID

from agents.models import StartedCall, Step

UNKNOWN_OUTCOME = "unknown"
COPIED_STEP_FIELDS = ("call", "kind", "name", "digest", "request")


def record_started_call(step: Step, result: dict[str, Any]) -> None:
    """Store `step` and the `result` to journal if the outcome is lost. The run must be locked."""
    fields = {name: getattr(step, name) for name in COPIED_STEP_FIELDS} | {
        "result": result | {"outcome": UNKNOWN_OUTCOME},
        "started_at": step.started_at.isoformat(),
        "checkpoint": base64.b64encode(step.checkpoint or b"").decode(),
    }
    StartedCall.objects.bulk_create(
        [StartedCall(run_id=step.run_id, call_path=step.call_path, step=fields)],
        update_conflicts=True,
        unique_fields=["run", "call_path"],
        update_fields=["step"],
    )


def clear_started_call(step: Step) -> None:
    StartedCall.objects.filter(run=step.run_id, call_path=step.call_path).delete()


def take_unknown_outcomes(run_id: UUID) -> list[Step]:
    """Delete the markers of a locked run, and return their steps, which have no position yet."""
    markers = StartedCall.objects.filter(run=run_id).order_by("id")
    steps = [
        Step(
            run_id=run_id,
            call_path=marker.call_path,
            **{name: marker.step[name] for name in COPIED_STEP_FIELDS},
            result=marker.step["result"],
            checkpoint=base64.b64decode(marker.step["checkpoint"]) or None,
            started_at=datetime.fromisoformat(marker.step["started_at"]),
        )
        for marker in markers
    ]
    if steps:
        markers.delete()
    return steps

"""Worker updates to attempt rows. The batch updates skip locked rows instead of blocking."""

from collections.abc import Collection, Mapping
from typing import Any
from uuid import UUID

from agents import queries
from agents.models import Attempt
from common.db.jsontext import dump_json
from common.db.statements import execute_statement


def update_heartbeats(attempt_ids: Collection[UUID]) -> list[UUID]:
    """Update the heartbeat of `attempt_ids`, and return the ids of those that are closed."""
    if not attempt_ids:
        return []
    execute_statement(queries.UPDATE_HEARTBEATS, attempt_ids=list(attempt_ids))
    closed_attempts = Attempt.objects.filter(id__in=attempt_ids).exclude(ended_at=None)
    return list(closed_attempts.values_list("id", flat=True))


def record_sandbox_start(attempt: Attempt, image: str) -> None:
    """Start metering the sandbox time of `attempt`, and record `image` if its run has none."""
    if not attempt.run.sandbox_image:
        execute_statement(
            queries.UPDATE_SANDBOX_IMAGE,
            image=image,
            run_id=attempt.run_id,
            attempt_number=attempt.number,
        )
    execute_statement(queries.UPDATE_SANDBOX_START, attempt_id=attempt.id)


def update_activities(activities: Mapping[UUID, Any]) -> set[UUID]:
    """Save `activities` by attempt id, and return the ids that could not be updated."""
    updated_rows = execute_statement(
        queries.UPDATE_ACTIVITIES,
        attempt_ids=list(activities),
        activities=[dump_json(activity) for activity in activities.values()],
    )
    return activities.keys() - {id for [id] in updated_rows}

"""Batch processing of schedule and event triggers, which have no caller to report errors to."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from uuid import UUID

from django.db import InterfaceError, OperationalError, connection
from django.db.models import Func, IntegerField, Model, QuerySet

from agents.models import Agent
from agents.runs.admission import Trigger, decide_triggers
from agents.runs.policy import BlockReason
from common.errors import ServiceUnavailableError

log = logging.getLogger(__name__)

BATCH_SIZE = 500
MAX_BATCH_BYTES = 8 * 1024 * 1024
OUTAGE_ERRORS = (ServiceUnavailableError, OperationalError, InterfaceError)
PLATFORM_ERROR_REASON = BlockReason(
    "platform_error",
    "An internal error occurred while processing this trigger. See the server log.",
)


def read_batch[Row: Model](rows: QuerySet[Row], large_field: str) -> list[Row]:
    """Return up to BATCH_SIZE of `rows`, stopping once `large_field` totals MAX_BATCH_BYTES."""
    size = Func(large_field, function="octet_length", output_field=IntegerField())
    row_count = total_bytes = 0
    for length in rows.values_list(size, flat=True)[:BATCH_SIZE]:
        if total_bytes < MAX_BATCH_BYTES:
            row_count, total_bytes = row_count + 1, total_bytes + (length or 0)
    return list(rows[:row_count])


def load_agents(ids: Iterable[UUID]) -> dict[UUID, Agent]:
    """Return agents by id, deferring the large version fields that admission does not read."""
    agents = Agent.objects.select_related("version").defer(
        "version__prompt", "version__code", "version__tools"
    )
    return agents.in_bulk(set(ids))


def process_round_robin(decide_batch: Callable[[UUID], bool], ids: Iterable[UUID]) -> bool:
    """Call `decide_batch` once per organization or project id. Return True if any progressed."""
    has_progress = False
    for id in ids:
        try:
            has_progress |= decide_batch(id)
        except OUTAGE_ERRORS as error:
            log.warning("Trigger processing for %s is deferred (%s).", id, type(error).__name__)
        except Exception:
            log.exception("Trigger processing failed for %s.", id)
    return has_progress


def decide_with_fault_isolation(organization_id: UUID, triggers: Sequence[Trigger]) -> None:
    """Decide `triggers`, bisecting the batch on error to isolate and suppress a failing trigger.

    OUTAGE_ERRORS propagate, so that the triggers are retried after the outage.
    """
    if not triggers:
        return
    try:
        decide_triggers(organization_id, triggers)
    except Exception as error:
        if isinstance(error, OUTAGE_ERRORS) or connection.needs_rollback:
            raise
        if midpoint := len(triggers) // 2:
            decide_with_fault_isolation(organization_id, triggers[:midpoint])
            decide_with_fault_isolation(organization_id, triggers[midpoint:])
            return
        (trigger,) = triggers
        log.exception("Trigger processing failed for agent %s.", trigger.agent.id)
        if trigger.block_reason != PLATFORM_ERROR_REASON:
            stripped_trigger = replace(
                trigger, input=None, subject="", block_reason=PLATFORM_ERROR_REASON
            )
            decide_with_fault_isolation(organization_id, [stripped_trigger])

"""Saves and reads the log output of a run's program."""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from agents import queries
from agents.models import Run
from common.db.statements import execute_statement
from sandbox import Excerpt


class LogSnapshot(NamedTuple):
    run_id: UUID
    attempt_number: int
    excerpt: Excerpt
    call_count: int


def save_logs(snapshots: Sequence[LogSnapshot]) -> set[UUID]:
    """Save `snapshots`, skipping locked runs, and return the ids of the processed runs."""
    rows = execute_statement(
        queries.UPDATE_LOGS,
        run_ids=[snapshot.run_id for snapshot in snapshots],
        attempt_numbers=[snapshot.attempt_number for snapshot in snapshots],
        texts=[snapshot.excerpt.render() for snapshot in snapshots],
        lengths=[snapshot.excerpt.length for snapshot in snapshots],
        call_counts=[snapshot.call_count for snapshot in snapshots],
    )
    return {run_id for [run_id] in rows}


def read_log(run_id: UUID) -> Excerpt:
    text, length = Run.with_replays.values_list("log", "log_length").get(id=run_id)
    if not (text and length):  # Retention has removed it, or release 0.1.0 stored it.
        return Excerpt(text, len(text))
    return Excerpt().append(text, length)  # This drops the stored text's omission marker.

"""Logging context that adds the current run id to each log record."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from uuid import UUID

current_run_id: ContextVar[UUID | None] = ContextVar("current_run_id", default=None)


@contextmanager
def bind_run_to_logs(run_id: UUID) -> Iterator[None]:
    token = current_run_id.set(run_id)
    try:
        yield
    finally:
        current_run_id.reset(token)

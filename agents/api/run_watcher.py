"""Change detection for runs. One polling query serves all event streams in a process."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

from django.db import Error as DatabaseError

from agents import queries
from common.api.database import run_query_in_thread
from common.db.statements import execute_statement

POLL_SECONDS = 0.1


class RunWatcher:
    def __init__(self) -> None:
        self._listeners: dict[asyncio.Event, UUID] = {}
        self._poll_task: asyncio.Task[None] | None = None

    @contextmanager
    def watch_run(self, run_id: UUID) -> Iterator[asyncio.Event]:
        """Yield an event that is set whenever run `run_id` changes. The caller must clear it."""
        event = asyncio.Event()
        self._listeners[event] = run_id
        if self._poll_task is None or self._poll_task.done():
            self._poll_task = asyncio.create_task(self._poll_runs())
        try:
            yield event
        finally:
            del self._listeners[event]

    async def _poll_runs(self) -> None:
        previous: dict[asyncio.Event, Any] = {}
        while listeners := dict(self._listeners):
            with suppress(DatabaseError):
                fingerprints = await run_query_in_thread(
                    _read_fingerprints, set(listeners.values())
                )
                latest = {event: fingerprints.get(run_id) for event, run_id in listeners.items()}
                for event, fingerprint in latest.items():
                    if previous.get(event) != fingerprint:
                        event.set()
                previous = latest
            await asyncio.sleep(POLL_SECONDS)


def _read_fingerprints(run_ids: set[UUID]) -> dict[UUID, str]:
    return dict(execute_statement(queries.SELECT_RUN_FINGERPRINTS, run_ids=list(run_ids)))


watch_run = RunWatcher().watch_run

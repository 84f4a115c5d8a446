"""Tracks the liveness of workers and schedulers through heartbeats."""

import logging
import os
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from datetime import timedelta
from math import inf
from pathlib import Path
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.db import DatabaseError, connection
from django.db.models import QuerySet
from django.db.models.functions import Now
from redis import RedisError

from agents.models import Process, ProcessKind

log = logging.getLogger(__name__)

HEARTBEATS_PER_TIMEOUT = 8
MIN_MESSAGE_TIMEOUT_SECONDS = 10


def list_live_processes() -> QuerySet[Process]:
    """Return the processes with a heartbeat in the last SILENCE_SECONDS."""
    return Process.objects.filter(
        last_heartbeat_at__gt=Now() - timedelta(seconds=settings.SILENCE_SECONDS)
    )


def count_healthy_processes() -> dict[str, int]:
    """Return the number of live processes that report no error, by kind."""
    counts = Counter(list_live_processes().filter(last_error="").values_list("kind", flat=True))
    return {kind: counts[kind] for kind in ProcessKind.values}


def delete_dead_processes() -> None:
    Process.objects.filter(last_heartbeat_at__lt=Now() - timedelta(days=1)).delete()


def start_periodic_thread(
    job: Callable[[], object], interval_seconds: float, stop_event: threading.Event
) -> threading.Thread:
    """Start a thread that calls `job` every `interval_seconds` until `stop_event` is set.

    The first call is immediate. Exceptions are logged and do not stop the thread.
    """

    def run_loop() -> None:
        while not stop_event.is_set():
            try:
                job()
            except Exception as error:
                include_traceback = not isinstance(error, DatabaseError | RedisError)
                log.warning(
                    "%s failed (%s).",
                    job.__name__,
                    type(error).__name__,
                    exc_info=include_traceback,
                )
                connection.close()
            stop_event.wait(interval_seconds)
        connection.close()

    thread = threading.Thread(target=run_loop, name=job.__name__, daemon=True)
    thread.start()
    return thread


class ConsumerWatchdog:
    """Reports a control worker that starts no task although beat is alive."""

    def __init__(self) -> None:
        self.reset_timer()

    def reset_timer(self) -> None:
        self._last_message_at = time.monotonic()

    def get_status(self) -> dict[str, Any]:
        """Return the fields for the worker's `Process` row."""
        if not list_live_processes().filter(kind=ProcessKind.SCHEDULER).exists():
            self.reset_timer()
        timeout = max(settings.SILENCE_SECONDS, MIN_MESSAGE_TIMEOUT_SECONDS)
        if time.monotonic() - self._last_message_at <= timeout:
            return {"last_error": ""}
        return {
            "last_error": (
                f"No task received for over {timeout:g} s. Check Redis, then restart this worker "
                "and beat."
            )
        }


class Presence:
    """Maintains this process's `Process` row. `on_heartbeat` returns extra field values for it."""

    def __init__(
        self, kind: ProcessKind, on_heartbeat: Callable[[], dict[str, Any]] = dict
    ) -> None:
        self.id = uuid4()
        self._identity = {"kind": kind, "host": socket.gethostname(), "pid": os.getpid()}
        self._on_heartbeat = on_heartbeat
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None
        self._outage_ended_at = -inf
        self._last_heartbeat_at = inf
        self._max_heartbeat_gap: float = settings.SILENCE_SECONDS / 2

    @property
    def can_detect_stalls(self) -> bool:
        """False during and shortly after a Postgres outage, when no heartbeat could be written."""
        has_waited = time.monotonic() - self._outage_ended_at > settings.SILENCE_SECONDS
        return has_waited and not self._is_heartbeat_overdue()

    def start(self) -> None:
        interval_seconds = settings.SILENCE_SECONDS / HEARTBEATS_PER_TIMEOUT
        self._thread = start_periodic_thread(self.send_heartbeat, interval_seconds, self._stopped)

    def send_heartbeat(self) -> None:
        # This thread keeps its connection, so that pool exhaustion cannot delay the heartbeat.
        try:
            fields = self._on_heartbeat()
            if not Process.objects.filter(id=self.id).update(last_heartbeat_at=Now(), **fields):
                Process.objects.create(id=self.id, **self._identity, **fields)
        except DatabaseError:
            self._outage_ended_at = inf
            raise
        if self._is_heartbeat_overdue():
            self._outage_ended_at = inf
        self._last_heartbeat_at = time.monotonic()
        self._outage_ended_at = min(self._outage_ended_at, self._last_heartbeat_at)
        if settings.HEARTBEAT_FILE and not fields.get("last_error"):
            Path(settings.HEARTBEAT_FILE).touch()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread:
            self._thread.join()
        Process.objects.filter(id=self.id).delete()

    def _is_heartbeat_overdue(self) -> bool:
        """Return True if the time since the last heartbeat exceeds `_max_heartbeat_gap`.

        An unresponsive Postgres raises no error. It only delays the heartbeats of every process.
        """
        return time.monotonic() - self._last_heartbeat_at > self._max_heartbeat_gap

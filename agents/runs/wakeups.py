"""Messages to workers, sent after the commit. A periodic task compensates for lost messages."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from uuid import UUID

from celery import current_app
from django.db import Error as DatabaseError
from django.db import transaction
from kombu.exceptions import OperationalError
from redis import RedisError

from common.db.pooling import release_connection
from common.redis import build_redis_key, circuit_breaker, get_redis

log = logging.getLogger(__name__)

MAX_PENDING_WAKEUPS = 100
"""More messages are redundant, because an active worker claims the next run without one."""
SENDER_THREADS = 4

_executor = ThreadPoolExecutor(SENDER_THREADS, "sender")


def call_after_commit(callback: Callable[[], object]) -> None:
    """Call `callback` on this thread after the commit. An outage is logged, and not raised."""
    transaction.on_commit(partial(_call_logging_outage, callback))


def send_after_commit(send: Callable[[], object]) -> None:
    """Call `send` on a background thread after the commit, so the caller never waits for Redis."""
    transaction.on_commit(lambda: submit_send(send))


def submit_send(send: Callable[[], object]) -> None:
    """Run `send` on the executor. The interpreter finishes all submitted calls before exiting."""
    try:
        _executor.submit(_call_in_background, send)
    except RuntimeError:  # The interpreter is exiting, and the executor accepts no more calls.
        _call_logging_outage(send)


def wake_workers(count: int = 1) -> None:
    def publish_wakeups() -> None:
        pending_count = get_redis().llen(build_redis_key("runs")) if count > 1 else 0
        for _ in range(min(count, max(MAX_PENDING_WAKEUPS - pending_count, 1))):
            _publish_task("agents.work")

    if count:
        send_after_commit(publish_wakeups)


def wake_consumer(**_: object) -> None:
    send_after_commit(partial(_publish_task, "agents.consume"))


def get_stop_channel() -> str:
    return build_redis_key("stop")


def publish_attempt_closed(attempt_id: UUID) -> None:
    """After the commit, publish `attempt_id` so that its worker stops executing the attempt."""
    send_after_commit(lambda: get_redis().publish(get_stop_channel(), str(attempt_id)))


def _publish_task(name: str) -> None:
    """Send the Celery task `name`, applying the circuit breaker explicitly.

    Celery has its own Redis connections, which bypass the circuit breaker.
    """
    circuit_breaker.raise_if_open()
    try:
        current_app.send_task(name, ignore_result=True)
    except OperationalError:
        circuit_breaker.open()
        raise


def _call_in_background(send: Callable[[], object]) -> None:
    try:
        _call_logging_outage(send)
    except Exception:
        log.exception("An after-commit call failed.")
    finally:
        release_connection()


def _call_logging_outage(callback: Callable[[], object]) -> None:
    try:
        callback()
    except (RedisError, OperationalError, DatabaseError) as error:
        log.warning(
            "An after-commit call failed (%s). A periodic task will retry.", type(error).__name__
        )

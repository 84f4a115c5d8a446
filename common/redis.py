"""The Redis client. Calls have a timeout, and keep the database connection only in a transaction.

After one timeout, a circuit breaker fails the process's other calls immediately until Redis
responds.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import redis
from django.conf import settings
from redis.backoff import NoBackoff
from redis.retry import Retry

from common.db.pooling import release_connection

TIMEOUT_SECONDS = 2
TIMEOUTS = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}


def get_redis() -> redis.Redis:
    return _create_client(settings.REDIS_URL)


def build_redis_key(*parts: object) -> str:
    """Return a key or channel name for `parts`, namespaced by the installation id."""
    return ":".join(map(str, ("corral", settings.INSTALLATION, *parts)))


def ping_redis(url: str) -> None:
    """Send PING on a new connection, whatever the state of the circuit breaker."""
    with redis.Redis.from_url(url, **TIMEOUTS) as client:
        client.ping()


def probe_redis() -> None:
    """Open the circuit breaker if Redis is unresponsive. Call it before a transaction uses Redis.

    The transaction then fails at once, and does not hold its connection and locks for the timeout.
    """
    with suppress(redis.RedisError):
        get_redis().ping()


class CircuitBreaker:
    """A circuit breaker that, while open, pings Redis from one background thread.

    Callers fail immediately instead of waiting for a timeout.
    """

    def __init__(self) -> None:
        self._open_lock = threading.Lock()

    @property
    def is_open(self) -> bool:
        return self._open_lock.locked()

    def raise_if_open(self) -> None:
        if self.is_open:
            raise redis.ConnectionError(f"Redis did not respond within {TIMEOUT_SECONDS} s.")

    def open(self) -> None:
        if self._open_lock.acquire(blocking=False):
            threading.Thread(target=self._close_on_response, name="redis", daemon=True).start()

    def _close_on_response(self) -> None:
        """Close the breaker once Redis responds or refuses the connection, which fails fast."""
        try:
            while True:
                with suppress(redis.TimeoutError):
                    return ping_redis(settings.REDIS_URL)
        except redis.RedisError:
            return None
        finally:
            self._open_lock.release()


circuit_breaker = CircuitBreaker()


class ConnectionPool(redis.BlockingConnectionPool):
    """The pool of `get_redis` and of Django's cache."""

    def __init__(self, **options: Any) -> None:
        defaults = {
            **TIMEOUTS,
            "timeout": TIMEOUT_SECONDS,
            "retry": _CircuitBreakerRetry(NoBackoff(), 0),
        }
        super().__init__(**defaults | options)  # type: ignore[no-untyped-call]


class _CircuitBreakerRetry(Retry):
    """A retry policy that applies the circuit breaker to each connect, command and pipeline."""

    def call_with_retry(self, do: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
        circuit_breaker.raise_if_open()
        release_connection()
        try:
            return super().call_with_retry(do, *args, **kwargs)
        except redis.TimeoutError:
            circuit_breaker.open()
            raise


@cache
def _create_client(url: str) -> redis.Redis:
    return redis.Redis(connection_pool=ConnectionPool.from_url(url, decode_responses=True))

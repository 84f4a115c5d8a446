"""The fencing token check, which prevents writes by a worker that no longer owns its run."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from django.db import Error as DatabaseError
from django.db import InterfaceError, OperationalError, connection, transaction

from agents import queries
from agents.models import Run
from agents.runs.finalization import TerminalState
from agents.runs.policy import RunPolicy
from agents.runs.semaphores import lock_semaphores
from agents.runs.transitions import lock_run
from agents.runtime.exceptions import AttemptClosedError, PolicyBlockedError
from billing.models import Account
from common.db.pooling import release_connection
from common.db.statements import Write, execute_statement, execute_writes
from common.secrets import hash_token

log = logging.getLogger(__name__)

# SQLSTATE prefixes: connection, rollback, resources, shutdown, I/O, read-only, idle timeout.
TRANSIENT_SQLSTATES = ("08", "40", "53", "57", "58", "25006", "25P03")
RETRY_INTERVAL_SECONDS = 0.5
MAX_OUTAGE_SECONDS = 3600

COUNTER_FIELDS = ("tokens", "credits", "tool_calls", "iterations", "crash_count")
"""Only the fencing token's holder changes these, so they can be assigned absolute values."""


class Fence:
    """Guards an attempt's writes with its fencing token.

    The database connection is released after each use, so that none is held during a wait.
    """

    account: Account
    """Account snapshot from the last successful policy check."""

    def __init__(self, run: Run, fencing_token: str) -> None:
        self._run = run
        self._key = {"run_id": run.id, "fencing_token_hash": hash_token(fencing_token)}
        self._policy_snapshot = ""
        self._retries_stopped = threading.Event()

    def retry_operation(self, operation: Callable[[], object]) -> None:
        """Call `operation` until Postgres is available. A call that failed may have committed."""
        if connection.in_atomic_block:
            operation()
            return
        deadline = time.monotonic() + MAX_OUTAGE_SECONDS
        for retry_count in count():
            try:
                operation()
                return
            except DatabaseError as error:
                if not _is_transient(error):
                    raise
                connection.close()
                if not retry_count:
                    log.warning("Postgres failed (%s). Retrying.", type(error).__name__)
                if (
                    self._retries_stopped.wait(RETRY_INTERVAL_SECONDS)
                    or time.monotonic() > deadline
                ):
                    raise

    def stop_retries(self) -> None:
        self._retries_stopped.set()

    def check_policy(self) -> None:
        """Raise AttemptClosedError if the token is stale, or PolicyBlockedError if blocked."""
        try:
            self.retry_operation(lambda: self._check_policy(queries.SELECT_POLICY))
        finally:
            release_connection()

    def write_counters(self, *writes: Write) -> None:
        """Save the run's counters and execute `writes`, in one statement."""
        counters = {name: getattr(self._run, name) for name in COUNTER_FIELDS}
        with self._borrow_connection():
            if not execute_writes(Write(queries.UPDATE_COUNTERS, self._key | counters), *writes):
                raise AttemptClosedError

    def write_if_unchanged(self, *writes: Write) -> bool:
        """Execute `writes` in one statement.

        Return False if the token or policy snapshot is stale.
        """
        parameters = self._key | {"policy_snapshot": self._policy_snapshot}
        with self._borrow_connection():
            return execute_writes(Write(queries.LOCK_RUN_IF_POLICY_UNCHANGED, parameters), *writes)

    @contextmanager
    def begin_work(self) -> Iterator[None]:
        """Open a transaction that checks the token and policy, and locks the run until commit."""
        with self._borrow_connection(), transaction.atomic():
            self._check_policy(queries.LOCK_RUN_AND_SELECT_POLICY)
            yield

    @contextmanager
    def begin_admission(self) -> Iterator[None]:
        """Like `begin_work`, but first take the organization's admission lock."""
        with self._borrow_connection(), lock_semaphores(self._run.organization_id):
            self._check_policy(queries.LOCK_RUN_AND_SELECT_POLICY)
            yield

    @contextmanager
    def commit_work(self) -> Iterator[None]:
        """Open a transaction that checks only the token, so a pause loses no finished work."""
        with self._borrow_connection(), transaction.atomic():
            self._query_value(queries.LOCK_OWNED_RUN)
            yield

    @contextmanager
    def close_attempt(self) -> Iterator[Run]:
        """Open the transaction that closes the attempt, and yield the reloaded, locked run."""
        with self._borrow_connection(), transaction.atomic():
            run = lock_run(self._run.id)
            if run.fencing_token_hash != self._key["fencing_token_hash"]:
                raise AttemptClosedError
            yield run

    def _check_policy(self, query: str) -> None:
        policy_snapshot = self._query_value(query)
        if policy_snapshot != self._policy_snapshot:
            policy = RunPolicy(self._run.organization_id)
            if block_reason := policy.get_block_reason(self._run.agent_id):
                raise PolicyBlockedError(TerminalState.from_block_reason(block_reason))
            assert policy.account
            self.account, self._policy_snapshot = policy.account, policy_snapshot

    def _query_value(self, query: str) -> str:
        if not (rows := execute_statement(query, **self._key)):
            raise AttemptClosedError
        return str(rows[0][0])

    @contextmanager
    def _borrow_connection(self) -> Iterator[None]:
        try:
            self.retry_operation(connection.ensure_connection)
            yield
        finally:
            release_connection()


def _is_transient(error: DatabaseError) -> bool:
    if sqlstate := getattr(error.__cause__, "sqlstate", None):
        return bool(sqlstate.startswith(TRANSIENT_SQLSTATES))
    return isinstance(error, OperationalError | InterfaceError)  # The server sent no response.

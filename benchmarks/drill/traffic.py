"""The drill's simulated clients, which read from Postgres and write only through the API."""

import itertools
import json
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.client import HTTPException
from typing import Any, Self
from uuid import UUID, uuid4

from benchmarks.drill.cluster import RECOVERY_TIMEOUT_SECONDS, Cluster
from benchmarks.drill.mock_services import MockModel
from benchmarks.drill.program import REPLY_EVENT_TYPE, parse_script
from benchmarks.drill.scripts import WORKFLOW_BURST, TriggerSpec, generate_triggers
from benchmarks.drill.tenants import EVENT_TYPE, Tenant
from tests.support.stack import Response

MAX_ACTIVE_RUNS = 14
MAX_CONCURRENT_REQUESTS = 6
POLL_INTERVAL_SECONDS = 0.2
SUBJECT_COUNT = 3

RUN_COUNTS_SQL = """
    SELECT organization_id, count(*) FILTER (WHERE strpos(input, '"burst-') = 0) AS created_count,
        count(*) FILTER (WHERE has_permit) AS permit_count,
        count(*) FILTER (WHERE status IN ('queued', 'running')) AS active_run_count,
        count(*) FILTER (WHERE finished_at IS NULL) AS unfinished_run_count
    FROM agents_run WHERE status <> 'skipped' GROUP BY 1
"""
OPEN_INTERRUPTS_SQL = """
    SELECT id, project_id, question, arguments FROM agents_interrupt
    WHERE state IN ('pending', 'escalated')
"""
OPEN_EVENT_WAITS_SQL = """
    SELECT run.id AS run_id, run.project_id, wait.event_subject FROM agents_wait wait
    JOIN agents_run run ON run.id = wait.run_id
    WHERE wait.kind = 'event' AND wait.resolved_at IS NULL AND wait.wake_at IS NULL
"""
EARLY_EVENT_RUNS_SQL = """
    SELECT id, project_id, input FROM agents_run
    WHERE started_at IS NOT NULL AND finished_at IS NULL AND replay_of_id IS NULL
        AND strpos(input, '"early-event"') > 0
"""
FINISHED_RUNS_SQL = """
    SELECT id::text, status, (SELECT count(*) FROM agents_step WHERE run_id = run.id) AS steps
    FROM agents_run run WHERE id = ANY(%s::uuid[]) AND finished_at IS NOT NULL
"""
SET_FIRE_TIME_SQL = """
    UPDATE agents_schedule SET next_fire_time = now() + %s WHERE next_fire_time > now()
    RETURNING next_fire_time
"""


@dataclass(frozen=True)
class ApiCall:
    """An API request and the response to its last attempt."""

    kind: str
    subject: str
    response: Response
    attempt_count: int
    received_at: datetime


class TrafficGenerator:
    """Sends triggers until `target_run_count` runs exist, with their responses and follow-ups."""

    def __init__(
        self, cluster: Cluster, tenants: list[Tenant], model: MockModel, seed: int
    ) -> None:
        self.target_run_count = self.created_run_count = self.unfinished_run_count = 0
        self.api_calls: list[ApiCall] = []
        self.server_errors: list[str] = []
        self.fire_times: list[datetime] = []
        self.peak_permit_counts = Counter[UUID]()
        self.is_idle = False
        self._cluster, self._model = cluster, model
        self._tenants = {tenant.name: tenant for tenant in tenants}
        self._tenant_names = {tenant.project_id: tenant.name for tenant in tenants}
        self._triggers = generate_triggers(seed)
        self._burst_keys = (f"burst-{number}" for number in itertools.count())
        self._runs: dict[str, tuple[TriggerSpec, str]] = {}
        self._pending_follow_ups: dict[str, TriggerSpec] = {}
        self._answered_interrupt_ids: set[UUID] = set()
        self._sent_replies: set[tuple[UUID, str]] = set()
        self._futures: list[Future[object]] = []
        self._executor = ThreadPoolExecutor(64)
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        self._poll_future = self._executor.submit(self._run_poll_loop)
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        self._executor.shutdown()

    def raise_if_failed(self) -> None:
        if self._poll_future.done():
            self._poll_future.result()

    def submit_burst(self, run_count: int, operations: list[str]) -> None:
        """Submit `run_count` jobs concurrently. They are excluded from `created_run_count`."""
        for key in itertools.islice(self._burst_keys, run_count):
            self._submit_task(
                self._send_trigger, TriggerSpec("default", "code", key, operations, "", 0)
            )

    def submit_workflow_burst(self) -> None:
        """Submit the jobs of `WORKFLOW_BURST` in order, with one subject."""
        for tenant, agent, operations in WORKFLOW_BURST:
            key = next(self._burst_keys)
            self._send_trigger(TriggerSpec(tenant, agent, key, operations, "", 0))

    def make_schedule_due(self) -> None:
        """Set the next fire time to now, because cron fires at most once per minute."""
        self.fire_times += [
            row.next_fire_time for row in self._cluster.execute_sql(SET_FIRE_TIME_SQL, timedelta())
        ]

    def postpone_schedule(self) -> bool:
        """Postpone the next fire time by one day. Return False if the schedule is currently due."""
        return bool(self._cluster.execute_sql(SET_FIRE_TIME_SQL, timedelta(days=1)))

    def _run_poll_loop(self) -> None:
        while not self._closed.wait(POLL_INTERVAL_SECONDS):
            for future in [future for future in self._futures if future.done()]:
                self._futures.remove(future)
                future.result()
            active_run_count = self._update_run_counts()
            self._answer_interrupts()
            self._send_replies()
            self._cancel_stalled_runs()
            self._send_follow_ups()
            capacity = min(
                self.target_run_count - self.created_run_count,
                MAX_ACTIVE_RUNS - active_run_count,
                MAX_CONCURRENT_REQUESTS,
            )
            for _ in range(capacity - len(self._futures)):
                self._submit_task(self._send_trigger, next(self._triggers))
            self.is_idle = not (
                self._futures or self._pending_follow_ups or self.unfinished_run_count
            )

    def _update_run_counts(self) -> int:
        rows = self._cluster.execute_sql(RUN_COUNTS_SQL)
        self.created_run_count, self.unfinished_run_count = (
            sum(row.created_count for row in rows),
            sum(row.unfinished_run_count for row in rows),
        )
        self.peak_permit_counts |= Counter({row.organization_id: row.permit_count for row in rows})
        return sum(row.active_run_count for row in rows)

    def _answer_interrupts(self) -> None:
        for row in self._cluster.execute_sql(OPEN_INTERRUPTS_SQL):
            response = row.question or json.loads(row.arguments)["response"]
            if response != "ignore" and row.id not in self._answered_interrupt_ids:
                self._answered_interrupt_ids.add(row.id)
                tenant = self._tenant_names[row.project_id]
                path = f"interrupts/{row.id}/{response}/"
                self._submit_task(self._post_with_retries, tenant, response, str(row.id), path)

    def _send_replies(self) -> None:
        """Send one event for each wait: once it is open, or for "early-event" once its run starts.

        These waits have no timeout, so a run whose event is lost never finishes.
        """
        replies = list(self._cluster.execute_sql(OPEN_EVENT_WAITS_SQL))
        for run_id, project_id, input in self._cluster.execute_sql(EARLY_EVENT_RUNS_SQL):
            key, operations = parse_script(json.loads(input))
            replies += [
                (run_id, project_id, f"early {key}/{index}")
                for index, operation in enumerate(operations)
                if operation == "early-event"
            ]
        for run_id, project_id, subject in replies:
            if (run_id, subject) not in self._sent_replies:
                self._sent_replies.add((run_id, subject))
                event = {"project": str(project_id), "type": REPLY_EVENT_TYPE, "subject": subject}
                body = event | {"data": {"key": subject.removeprefix("early ")}}
                tenant = self._tenant_names[project_id]
                self._submit_task(
                    self._post_with_retries, tenant, "reply", subject, "events/", body
                )

    def _cancel_stalled_runs(self) -> None:
        for _ in range(self._model.stalled.qsize()):
            if trigger_and_run := self._runs.get(self._model.stalled.get()):
                self._submit_task(self._cancel_run, *trigger_and_run)

    def _send_follow_ups(self) -> None:
        for row in self._cluster.execute_sql(FINISHED_RUNS_SQL, list(self._pending_follow_ups)):
            trigger = self._pending_follow_ups.pop(row.id)
            request = (
                trigger.tenant,
                trigger.follow_up,
                row.id,
                f"runs/{row.id}/{trigger.follow_up}/",
            )
            if trigger.follow_up == "fork" and row.steps:
                self._submit_task(
                    self._post_with_retries,
                    *request,
                    {"position": int(trigger.fraction * row.steps)},
                )
            elif trigger.follow_up == "replay" and row.status == "succeeded":
                self._submit_task(self._post_with_retries, *request)

    def _send_trigger(self, trigger: TriggerSpec) -> None:
        tenant, script = (
            self._tenants[trigger.tenant],
            {"key": trigger.key, "operations": trigger.operations},
        )
        if trigger.agent == "subscriber":
            subject = "shared" if trigger.fraction < 0.5 else ""
            event = {"project": str(tenant.project_id), "type": EVENT_TYPE, "subject": subject}
            self._post_with_retries(
                trigger.tenant, "event", trigger.key, "events/", event | {"data": script}
            )
            return
        path = f"agents/{tenant.agents[trigger.agent]}/runs/"
        job: dict[str, Any] = {"input": script}
        if trigger.agent == "serial":
            job["subject"] = f"customer-{int(trigger.fraction * SUBJECT_COUNT)}"
        response = self._post_with_retries(trigger.tenant, "job", trigger.key, path, job)
        if response.status_code != 202:
            return
        run = response.json()["id"]
        self._runs[trigger.key] = trigger, run
        if trigger.follow_up == "cancel":
            time.sleep(1.5 * trigger.fraction)
            self._cancel_run(trigger, run)
        elif trigger.follow_up in ("fork", "replay"):
            self._pending_follow_ups[run] = trigger

    def _cancel_run(self, trigger: TriggerSpec, run: str) -> None:
        self._post_with_retries(trigger.tenant, "cancel", run, f"runs/{run}/cancel/")

    def _submit_task(self, function: Callable[..., object], *arguments: Any) -> None:
        self._futures.append(self._executor.submit(function, *arguments))

    def _post_with_retries(
        self, tenant: str, kind: str, subject: str, path: str, body: Any = None
    ) -> Response:
        """POST `body` to `path`, retrying with one idempotency key after a 5xx status."""
        api, headers = self._tenants[tenant].api, {"Idempotency-Key": str(uuid4())}
        deadline, attempt_count = time.monotonic() + RECOVERY_TIMEOUT_SECONDS, 0
        while time.monotonic() < deadline:
            attempt_count += 1
            with suppress(OSError, HTTPException):
                response = api.post(path, body or {}, headers=headers)
                if response.status_code < 500:
                    self.api_calls.append(
                        ApiCall(kind, subject, response, attempt_count, datetime.now(UTC))
                    )
                    return response
                if response.status_code != 503:
                    self.server_errors.append(f"POST {path} got {response.status_code}.")
            if self._closed.wait(0.5):
                break
        raise TimeoutError(f"POST {path} got no response in {attempt_count} attempts.")

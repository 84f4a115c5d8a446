"""The drill's main sequence: generate traffic, inject faults and run the checks."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from functools import partial

from django.db import connection

from agents.models import StepKind
from benchmarks.drill.checks import CHECKS
from benchmarks.drill.checks.evidence import DrillRecords, list_own_steps
from benchmarks.drill.cluster import RECOVERY_TIMEOUT_SECONDS, Cluster
from benchmarks.drill.faults import OPEN_ATTEMPTS_SQL, FaultInjector
from benchmarks.drill.mock_services import MockModel, respond_to_endpoint_call
from benchmarks.drill.scripts import TENANT_WEIGHTS
from benchmarks.drill.tenants import create_tenant
from benchmarks.drill.traffic import POLL_INTERVAL_SECONDS, TrafficGenerator
from corral.stack.process import wait_until
from tests.support.http_server import MockHttpServer
from tests.support.model_server import ModelServer

MAX_PRINTED_FINDINGS = 10
PENDING_WORK_SQL = """
    SELECT FROM content_stream stream LEFT JOIN agents_consumer consumer USING (project_id)
    WHERE stream.head > coalesce(consumer.cursor, 0)
    UNION ALL SELECT FROM agents_run WHERE finished_at IS NULL
"""


class RecoveryError(Exception):
    pass


def run_drill(
    cluster: Cluster, seed: int, run_count: int, fault_names: list[str] | None
) -> list[str]:
    """Run the drill, print its progress, and return the findings."""
    model = MockModel(seed)
    with ExitStack() as stack:
        endpoint_server = stack.enter_context(
            closing(MockHttpServer(partial(respond_to_endpoint_call, seed), "127.0.0.1", None))
        )
        tenants = []
        for name in TENANT_WEIGHTS:
            server = stack.enter_context(ModelServer())
            server.respond = model.respond
            tenants.append(create_tenant(name, run_count, cluster.url, server, endpoint_server.url))
        connection.close()
        connection.close_pool()

        with TrafficGenerator(cluster, tenants, model, seed) as traffic:
            faults = FaultInjector(cluster, model, traffic, seed)
            try:
                _inject_faults(
                    cluster,
                    traffic,
                    faults,
                    faults.build_sequence(run_count, fault_names),
                    run_count,
                )
            except RecoveryError as error:
                faults.findings.append(str(error))
        for finding in faults.findings:
            print(f"FAIL {finding}")
        records = DrillRecords(cluster, tenants, traffic, model, endpoint_server)
        _print_statistics(records)
        return faults.findings + _run_checks(records)


def _inject_faults(
    cluster: Cluster,
    traffic: TrafficGenerator,
    faults: FaultInjector,
    fault_sequence: list[str],
    run_count: int,
) -> None:
    """Divide `run_count` equally among the faults, and inject each halfway through its interval."""
    start_time, runs_per_fault = time.monotonic(), run_count / len(fault_sequence)
    traffic.submit_workflow_burst()
    for number, name in enumerate(fault_sequence, 1):
        traffic.target_run_count = round(number * runs_per_fault)
        _wait_until(
            cluster,
            traffic,
            lambda: traffic.created_run_count >= traffic.target_run_count - runs_per_fault / 2,
        )
        traffic.make_schedule_due()
        wait_until(lambda: cluster.execute_sql(OPEN_ATTEMPTS_SQL), 3)
        running = len(cluster.execute_sql(OPEN_ATTEMPTS_SQL))
        progress = f"{traffic.created_run_count:5} runs created, {running:2} running"
        print(f"{time.monotonic() - start_time:6.1f} s {progress}: {name}", flush=True)
        faults.inject_fault(name)
    _wait_until(cluster, traffic, lambda: traffic.created_run_count >= run_count)
    traffic.target_run_count = 0
    faults.wait_until_resumed(*cluster.commands)
    _wait_until(cluster, traffic, traffic.postpone_schedule)
    _wait_until(
        cluster, traffic, lambda: not cluster.execute_sql(PENDING_WORK_SQL) and traffic.is_idle
    )
    print(f"{time.monotonic() - start_time:6.1f} s {traffic.created_run_count:5} runs finished")


def _wait_until(
    cluster: Cluster, traffic: TrafficGenerator, condition: Callable[[], object]
) -> None:
    deadline = time.monotonic() + RECOVERY_TIMEOUT_SECONDS
    while not condition():
        traffic.raise_if_failed()
        if dead := [command.name for command in cluster.commands if not command.process.is_alive()]:
            raise RecoveryError(f"{dead[0]} exited unexpectedly.")
        if time.monotonic() > deadline:
            raise RecoveryError(f"Corral had not recovered after {RECOVERY_TIMEOUT_SECONDS} s.")
        time.sleep(POLL_INTERVAL_SECONDS)


def _print_statistics(records: DrillRecords) -> None:
    runs, served = records.runs, records.model.served.values()
    steps = [step for run in runs for step in list_own_steps(run) if step.call is not None]
    categories: dict[str, Iterable[str]] = {
        "Decisions": (
            f"{decision.trigger} {decision.cause or decision.outcome}"
            for decision in records.decisions
        ),
        "Runs": (f"{run.status} ({run.cause})".removesuffix(" ()") for run in runs),
        "Attempts": (attempt.outcome or "open" for run in runs for attempt in run.attempts.all()),
        "Steps in branches": (step.name for step in steps if "." in step.call_path),
        "Waits": (step.name for step in steps if step.kind == StepKind.WAIT),
        "Child runs": (run.status for run in runs if run.parent_id),
        "Requests": (
            f"{api_call.kind} {api_call.response.status_code}" for api_call in records.api_calls
        ),
        "Model calls": (
            "failed" if call.failed else "served" for calls in served for call in calls
        ),
        "External calls": (request.path for request in records.endpoint_server.requests),
    }
    for title, labels in categories.items():
        counts = (f"{count:,} {label}" for label, count in Counter(labels).most_common())
        print(f"{title}: {', '.join(counts)}")
    print(f"Lost model calls: {records.lost_call_counts.total():,}")
    for organization_id, tenant in records.tenants.items():
        quota = tenant.plan.monthly_token_quota
        print(
            f"Tokens of {tenant.name}: {tenant.server.tokens_served:,} served, "
            f"{records.sum_billed_tokens(organization_id):,} billed, of which "
            f"{records.sum_cancel_estimates(organization_id):,} for canceled calls"
            + (f"; the quota is {quota:,}" if quota else "")
        )


def _run_checks(records: DrillRecords) -> list[str]:
    findings = []
    for check in CHECKS:
        violations = list(check(records))
        print(f"{'FAIL' if violations else 'ok  '} {check.__doc__}", flush=True)
        for finding in violations[:MAX_PRINTED_FINDINGS]:
            print(f"       {finding}")
        findings += violations
    return findings

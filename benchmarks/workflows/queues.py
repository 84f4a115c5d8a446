"""Drains a long queue, and measures the tick, admission and claiming beside it.

The run worker is frozen. This process starts and ends the runs without sandboxes or billing, so the
time per run is the cost of queueing. An optional argument replaces the queue length of 10,000.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import batched, pairwise
from statistics import median
from uuid import uuid4

from django.db import transaction

from benchmarks.installation import Installation, start_installation
from benchmarks.reporting import format_ms, print_row
lazy from agents.models import Agent, Run, Status, TriggerKind
lazy from agents.runs.admission import Trigger, decide_triggers
lazy from agents.runs.attempts import Claim, claim_run
lazy from agents.runs.finalization import TerminalState, finalize_run
lazy from agents.runs.permits import grant_permits
lazy from agents.runs.semaphores import list_permit_holders
lazy from agents.runs.transitions import lock_run
lazy from agents.tasks import process_tick
lazy from benchmarks.population import add_projects
lazy from tests.support.queues import finish_run

DEFAULT_LENGTH, SCALE, SEGMENT_COUNT = 10_000, 10, 5
CONCURRENCY, SUBJECT_COUNT, BATCH_SIZE, SAMPLE_COUNT = 20, 100, 500, 30
WORKER_ID = uuid4()


def create_agents(corral: Installation) -> tuple[Agent, Agent]:
    """Return a queueing agent and a default agent, in a new organization."""
    [project] = add_projects(1, concurrency_limit=CONCURRENCY + 1, hourly_limit=1_000_000)
    definition = {"project": str(project), "name": "Agent", "code": "def main(run): pass"}
    limits = {"max_concurrent_runs": CONCURRENCY, "max_concurrent_runs_per_subject": 1}
    agents = Agent.objects.select_related("version", "project")
    return (
        agents.get(id=corral.post("agents/", definition | limits | {"overflow": "queue"})["id"]),
        agents.get(id=corral.post("agents/", definition)["id"]),
    )


def fill_queue(agent: Agent, numbers: range) -> None:
    for batch in batched(numbers, BATCH_SIZE, strict=False):
        triggers = [
            Trigger(agent, TriggerKind.JOB, "Benchmark", number, str(number % SUBJECT_COUNT))
            for number in batch
        ]
        decide_triggers(agent.project.organization_id, triggers)


@transaction.atomic
def finalize_claims(claims: list[Claim]) -> None:
    for claim in claims:
        finalize_run(lock_run(claim.run.id), TerminalState(Status.SUCCEEDED))


def time_drain(agent: Agent, run_count: int) -> float:
    """Execute at least `run_count` of the agent's runs, and return the seconds per run."""
    start_time, finished_count = time.perf_counter(), 0
    while finished_count < run_count:
        grant_permits(agent.project.organization_id)
        holders = list_permit_holders(agent.project.organization_id).order_by("due_at")
        with transaction.atomic():
            for run in holders.only("id"):
                finish_run(run)
                finished_count += 1
    return (time.perf_counter() - start_time) / finished_count


def time_call(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def print_latencies(corral: Installation, agent: Agent, other_agent: Agent, label: str) -> None:
    """Print median latencies while the queueing agent is at its limit."""
    held_claims, samples = list(iter(partial(claim_run, WORKER_ID, ""), None)), []
    for _ in range(SAMPLE_COUNT):
        tick_time = time_call(process_tick)
        other_job_time = time_call(partial(corral.start_run, str(other_agent.id)))
        start_time = time.perf_counter()
        claim = claim_run(WORKER_ID, "")
        claim_time = time.perf_counter() - start_time
        assert claim
        finalize_claims([claim])
        job_time = time_call(partial(corral.start_run, str(agent.id)))
        samples.append((tick_time, job_time, other_job_time, claim_time))
    print_row(label, *(format_ms(median(column)) for column in zip(*samples, strict=True)))
    finalize_claims(held_claims)


def check_order(agent: Agent) -> None:
    runs = Run.objects.filter(agent=agent).exclude(started_at=None).exclude(subject="")
    numbers = list(runs.order_by("started_at").values_list("input", flat=True))
    assert numbers == list(range(len(numbers))), "Runs started out of order."


def run_benchmark(queue_length: int) -> None:
    segment_length = queue_length // SEGMENT_COUNT
    with (
        start_installation(CORRAL_POOL_SIZE=0, CORRAL_SILENCE_SECONDS=3600) as corral,
        corral.freeze_process("worker"),
    ):
        corral.set_up_django()
        agent, _ = create_agents(corral)
        fill_queue(agent, range(queue_length))
        print_row("Queued runs", "Time per run")
        for length in range(queue_length, 0, -segment_length):
            print_row(f"{length:,}", format_ms(time_drain(agent, segment_length)))
        check_order(agent)

        agent, other_agent = create_agents(corral)
        print_row("Queued runs", "Tick", "Job that queues", "Another agent's job", "Claim")
        for added_count, length in pairwise((0, SUBJECT_COUNT, queue_length, queue_length * SCALE)):
            fill_queue(agent, range(added_count, length))
            grant_permits(agent.project.organization_id)
            print_latencies(corral, agent, other_agent, f"{length:,}")
        print_row(f"Time per run at {length:,}", format_ms(time_drain(agent, segment_length // 2)))
        check_order(agent)


if __name__ == "__main__":
    run_benchmark(int(sys.argv[1]) if sys.argv[1:] else DEFAULT_LENGTH)

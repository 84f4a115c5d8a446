"""Any completion order and any crash point give the same result, and repeat no effect."""

import random
import time
from collections import Counter
from datetime import timedelta

import pytest
from django.utils import timezone

from agents.controls.reconciliation import list_discrepancies
from agents.models import Attempt, Run
from agents.runs.attempts import recover_stalled_runs
from agents.runs.files import open_workspace
from agents.runs.forks import fork_run
from agents.runs.permits import grant_all_permits
from billing.models import Charge
from connections.models import HttpEndpoint
from tests.support.crashing_worker import start_crashing_workers
from tests.support.http_server import MockResponse
from tests.support.model_server import build_text_turn
from tests.support.runs import fire_next_timer, read_files

# Each operation appends its label to a list and to a file that all branches share.
PROGRAM = """
    def main(run):
        order = []

        def execute_operation(operation, label):
            if operation == "model":
                label = run.model(label)
            elif operation == "shell":
                run.shell(f"echo {label} >> shell.log")
            elif operation == "document":
                run.tool("documents_create", title=label)
            elif operation == "post":
                run.step("tool", "http_crm", {"label": label})
            elif operation == "sleep":
                run.sleep(3600)
            elif operation == "confirm":
                assert run.confirm(label)
            else:
                run.now()
            order.append(label)
            with open("order.log", "a") as file:
                print(label, file=file)
            return label

        def execute_branch(items):
            return [
                run.map(execute_branch, item["map"], item["concurrency"])
                if "map" in item else execute_operation(**item)
                for item in items
            ]

        return {"labels": execute_branch(run.input), "order": order}
"""
OPERATION_WEIGHTS = {
    "model": 5,
    "post": 3,
    "shell": 2,
    "document": 2,
    "clock": 1,
    "sleep": 1,
    "confirm": 1,
}
LABEL_SCHEMA = {"type": "object", "properties": {"label": {"type": "string"}}}


def generate_map(rng, operations_by_label, depth=0):
    def generate_item():
        if depth == 0 and rng.random() < 0.25:
            return generate_map(rng, operations_by_label, depth + 1)
        [operation] = rng.choices(list(OPERATION_WEIGHTS), OPERATION_WEIGHTS.values())
        label = f"label{len(operations_by_label)}"
        operations_by_label[label] = operation
        return {"operation": operation, "label": label}

    branches = [[generate_item() for _ in range(2)] for _ in range(4 - 2 * depth)]
    return {"map": branches, "concurrency": rng.randint(2, 4)}


def list_labels(items):
    return [list(map(list_labels, i["map"])) if "map" in i else i["label"] for i in items]


@pytest.mark.parametrize("seed", range(4))
def test_result_and_effects_ignore_completion_order_and_crashes(
    seed,
    service_env,
    connect_model,
    model_server,
    start_http_server,
    make_connection,
    make_agent,
    submit_job,
    answer_interrupt,
    execute_due_runs,
    execute_replay,
    worker,
    actor,
):
    rng, latencies, operations_by_label = random.Random(seed), random.Random(seed), {}
    items = [generate_map(rng, operations_by_label)]

    def delay_response(response):
        time.sleep(latencies.uniform(0, 0.05))
        return response

    def select_labels(operation):
        return sorted(label for label, each in operations_by_label.items() if each == operation)

    def run_to_completion(run, execute):
        while (run := Run.objects.get(id=run.id)).is_nonterminal:
            if run.waiting_for == "person":
                answer_interrupt(run, closed_at=None)
            elif run.waiting_for == "timer":
                fire_next_timer(run)
            Run.objects.filter(id=run.id).update(due_at=timezone.now(), crash_count=0)
            grant_all_permits()
            execute()
        assert run.status == "succeeded", run.reason
        assert run.result["labels"] == list_labels(items)
        files = read_files(open_workspace(run))
        assert files["order.log"].decode().split() == run.result["order"]
        assert sorted(run.result["order"]) == sorted(operations_by_label)
        assert sorted(files.get("shell.log", b"").decode().split()) == select_labels("shell")
        return run

    def execute_until_crash():
        if run_worker(crash_boundaries.pop() if crash_boundaries else -1) is None:
            stale_timestamp = timezone.now() - timedelta(minutes=1)
            Attempt.objects.filter(ended_at=None).update(last_heartbeat_at=stale_timestamp)
            recover_stalled_runs()

    connect_model()
    model_server.respond = lambda request: delay_response(
        build_text_turn(request.messages[-1]["text"])
    )
    site = start_http_server(lambda _: delay_response(MockResponse("ok")))
    make_connection(HttpEndpoint, site.url, parameters=LABEL_SCHEMA)
    agent = make_agent(PROGRAM, tools={"documents_create": "allow", "http_crm": "allow"})
    crash_boundaries = [rng.randrange(6, 22) for _ in range(3)]
    env = service_env | {"CORRAL_OUTBOUND_NETWORKS": "127.0.0.1"}

    with start_crashing_workers(env) as run_worker:
        run = run_to_completion(submit_job(agent, items), execute_until_crash)

    assert run.attempts.filter(outcome="lost").exists()
    titles = run.project.documents.values_list("title", flat=True)
    assert sorted(titles) == select_labels("document")
    assert set(Counter(request.body for request in site.requests).values()) <= {1}
    assert Charge.objects.exclude(model="").count() == len(select_labels("model"))
    assert run.interrupts.count() == len(select_labels("confirm"))
    assert execute_replay(run).matched
    fork = fork_run(run, rng.randrange(run.steps.count()), actor=actor).run
    run_to_completion(fork, execute_due_runs)
    assert list_discrepancies() == []

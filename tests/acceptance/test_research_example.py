"""Runs examples/research.yaml on real processes, through a killed worker."""

import threading

from agents.controls.reconciliation import list_discrepancies
from agents.definitions.examples import load_examples
from agents.models import Attempt, Run
from tests.support.model_server import build_text_turn
from tests.support.waiting import wait_for


def test_research_fans_out_under_one_ceiling_through_a_killed_worker(
    start_worker, connect_model, model_server, api, project
):
    connect_model()
    gate = threading.Event()
    model_server.respond = lambda request: build_text_turn(
        "Yes." if "Answer from" in request.messages[0]["text"] else "Some notes.", gate=gate
    )
    definition = load_examples()["research"].definition
    agent = api.post("agents/", {"project": project.id, **definition}).json()
    worker = start_worker()
    run_id = api.post(f"agents/{agent['id']}/runs/", {"input": "Are heat pumps cheap?"}).json()[
        "id"
    ]
    wait_for(lambda: len(model_server.requests) >= 3, 120)

    worker.kill()
    gate.set()
    start_worker()
    wait_for(lambda: not Run.objects.get(id=run_id).is_nonterminal, 180, interval=0.2)

    run = api.get(f"runs/{run_id}/").json()
    children = api.get(f"runs/?parent={run_id}").json()["results"]
    assert (run["status"], run["result"]) == ("succeeded", "Yes.")
    assert [child["result"] for child in children] == ["Some notes."] * 10
    assert model_server.requests[-1].messages[0]["text"].count("Some notes.") == 10
    assert run["total_tokens"] == sum(each["tokens"] for each in [run, *children])
    assert run["tokens"] < run["total_tokens"] <= definition["max_tokens"]
    assert Attempt.objects.filter(outcome="lost").count() >= 3
    assert list_discrepancies() == []

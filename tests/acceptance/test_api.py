"""End-to-end job execution over HTTP, with real web processes, a worker and containers."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest

from tests.support.domain import make_token, update_fields
from tests.support.model_server import build_call_turn, build_text_turn
from tests.support.stack import HttpApiClient, get_free_port
from tests.support.waiting import wait_for


@pytest.fixture
def start_web(start_process, owner, project):
    def start_web(workers=1):
        port = get_free_port()
        start_process("web", f"--port={port}", f"--workers={workers}")
        api = HttpApiClient(f"http://127.0.0.1:{port}", make_token(owner))

        def is_serving():
            with suppress(ConnectionError):
                return api.get("agents/").status_code == 200

        wait_for(is_serving, 120)
        return api

    return start_web


def test_prompt_agent_run_is_executed_billed_and_audited(
    start_web, start_process, sandbox_image, connect_model, model_server, owner
):
    start_process("worker", CORRAL_POOL_SIZE=0)
    connect_model("anthropic")
    token_counts = {"input_tokens": 1000, "cached_tokens": 400, "output_tokens": 50}
    model_server.enqueue_turns(
        build_call_turn("write_file", path="sum.py", content="print(40 + 2)").replace(
            **token_counts
        ),
        build_call_turn("shell", command="python3 sum.py").replace(**token_counts),
        build_text_turn("It is 42.", **token_counts),
    )
    api = start_web()
    agent = api.create_agent(prompt="Add up the secret numbers.")

    run_id = api.start_run(agent, {"numbers": [40, 2]})["id"]
    stream = api.get(f"runs/{run_id}/events/").text

    run = api.get(f"runs/{run_id}/").json()
    assert (run["status"], run["result"]) == ("succeeded", "It is 42.")
    assert (run["tokens"], run["tool_calls"]) == (3150, 2)
    steps = api.get(f"runs/{run_id}/steps/").json()["results"]
    assert [step["name"] for step in steps] == ["model", "write_file", "model", "shell", "model"]
    assert steps[3]["result"]["stdout"] == "42\n"
    assert (stream.count("event: step\n"), stream.count("event: end\n")) == (5, 1)
    assert api.get(f"runs/{run_id}/files/content/?path=sum.py").text == "print(40 + 2)"
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    message["params"] = {"name": "get_run", "arguments": {"run": run_id}}
    mcp_response = api.post(
        "/mcp", message, headers={"Accept": "application/json, text/event-stream"}
    )
    assert mcp_response.json()["result"]["structuredContent"] == run

    # Each call costs 600 * 3 + 400 * 0.30 + 50 * 15 microdollars. One credit is one cent.
    assert [step["credits"] for step in steps[::2]] == ["0.267000"] * 3
    [usage_record] = api.get(f"usage/?run={run_id}").json()["results"]
    assert {name: usage_record[name] for name in token_counts} == {
        name: 3 * token_counts[name] for name in token_counts
    }
    seconds = Decimal(usage_record["sandbox_seconds"])
    assert seconds > 0
    assert abs(Decimal(usage_record["credits"]) - Decimal("0.801") - seconds * 10 / 3600) < Decimal(
        "1e-6"
    )
    assert (usage_record["credits"], usage_record["estimated"]) == (run["credits"], False)
    assert usage_record["attributed_to"] in (owner.email, str(owner.id))

    [entry] = api.get(f"audit/?run={run_id}").json()["results"]
    assert (entry["action"], entry["data"]["credits"]) == ("run.billed", run["credits"])
    assert {name: entry["data"][name] for name in token_counts} == {
        name: usage_record[name] for name in token_counts
    }
    assert "secret numbers" not in api.get("audit/").text


def test_admission_limits_are_exact_under_concurrent_requests(start_web, agent, plan):
    update_fields(plan, max_concurrent_runs=5, max_runs_per_hour=8)
    api = start_web(workers=2)

    def submit_concurrent_jobs():
        with ThreadPoolExecutor(30) as executor:
            futures = [executor.submit(api.post, f"agents/{agent.id}/runs/", {}) for _ in range(30)]
        return Counter(future.result().status_code for future in futures)

    assert submit_concurrent_jobs() == {202: 5, 429: 25}
    for run in api.get("runs/?status=queued").json()["results"]:
        api.post(f"runs/{run['id']}/cancel/")
    assert submit_concurrent_jobs() == {202: 3, 429: 27}

    skipped = api.get("runs/?status=skipped").json()["results"]
    assert sum(row["skipped_count"] for row in skipped) == 52
    assert len({row["cause"] for row in skipped}) == 2

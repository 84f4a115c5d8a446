"""Follow docs/tutorial.md against a real `corral up`."""

import re
import shlex
import subprocess

import pytest

from tests.support.manual import read_example
from tests.support.model_server import build_call_turn, build_text_turn
from tests.support.stack import run_corral
from tests.support.waiting import wait_for

FIRE_SCHEDULES_NOW = "Schedule.objects.update(next_fire_time=timezone.now())"


@pytest.fixture
def run_script(stack, tmp_path):
    """Return a function that runs a shell script in `tmp_path` and returns its output lines."""

    def run_script(script):
        script = f'corral() {{ {shlex.join(stack.command)} "$@"; }}\n{script}'
        result = subprocess.run(
            ["bash", "-e", "-c", script],
            env=stack.env,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    return run_script


def wait_for_interrupt(api, agent_name):
    """Return the oldest open interrupt of the agent named `agent_name`."""

    def list_interrupts():
        interrupts = api.get("interrupts/?waiting_for=me").json()["results"]
        return [interrupt for interrupt in interrupts if interrupt["agent_name"] == agent_name]

    return min(wait_for(list_interrupts, 60, interval=0.05), key=lambda row: row["deadline"])


def test_code_agent_waits_for_approval_and_runs_on_schedule(stack, run_script, tmp_path):
    api = stack.api
    (tmp_path / "indexer.yaml").write_text(read_example("docs/tutorial.md", "name: Indexer"))

    _, run_id = run_script(read_example("docs/tutorial.md", "corral run Indexer"))
    wait_for_interrupt(api, "Indexer")
    requests = run_script(read_example("docs/tutorial.md", "corral attention"))
    [request_id] = re.findall(r"corral approve ([\w-]+)", "\n".join(requests))
    approval_script = read_example("docs/tutorial.md", "corral approve")
    output = run_script(approval_script.replace("REQUEST_ID", request_id).replace("RUN_ID", run_id))

    assert output[-1] == "Published."
    documents = api.get("documents/").json()["results"]
    [index] = [document for document in documents if document["title"].startswith("Index of")]
    assert index["state"] == "published"
    body = api.get(f"documents/{index['id']}/").json()["body"]
    assert body.splitlines() == ["- Spring opening hours", "- Start here"]
    wait_for(lambda: "Copy editor" in api.get("runs/?trigger=event").text, 60, interval=0.05)

    run_script(read_example("docs/tutorial.md", ">> indexer.yaml"))
    stack.run_command("shell", "-c", FIRE_SCHEDULES_NOW)
    interrupt = wait_for_interrupt(api, "Indexer")
    run_rows = run_script(read_example("docs/tutorial.md", "corral runs"))
    api.post(f"interrupts/{interrupt['id']}/reject/", {})

    [run_row] = [row for row in run_rows if row.startswith(interrupt["run"])]
    assert {"schedule", "waiting"} <= set(run_row.split())
    assert api.wait_for_run({"id": interrupt["run"]})["result"] == "Left as a draft."

    run_script(read_example("docs/tutorial.md", "sed -i"))

    agents = {agent["name"]: agent for agent in api.get("agents/").json()["results"]}
    assert agents["Indexer"]["schedule"] == "0 9 * * MON-FRI"


def test_prompt_agent_waits_for_approval(stack, run_script, model_server, tmp_path):
    api = stack.api
    model_env = {
        "CORRAL_MODEL": "compatible:scripted",
        "CORRAL_MODEL_URL": model_server.get_base_url("compatible"),
    }
    # `corral up` runs `bootstrap` at each start, so this has the effect of the tutorial's restart.
    assert run_corral("bootstrap", env=stack.env | model_env).returncode == 0
    project_id = api.get("projects/").json()["results"][0]["id"]
    draft = api.post("documents/", {"project": project_id, "title": "Titles"}).json()
    model_server.enqueue_turns(
        build_call_turn("documents_publish", id=draft["id"]), build_text_turn("Done.")
    )
    (tmp_path / "writer.yaml").write_text(read_example("docs/tutorial.md", "name: Writer"))

    _, run_id = run_script(read_example("docs/tutorial.md", "corral run Writer"))
    interrupt = wait_for_interrupt(api, "Writer")
    api.post(f"interrupts/{interrupt['id']}/approve/", {})

    assert (interrupt["kind"], interrupt["tool"]) == ("approval", "documents_publish")
    assert api.wait_for_run({"id": run_id})["result"] == "Done."
    assert api.get(f"documents/{draft['id']}/").json()["state"] == "published"

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from agents.models import Agent, AgentVersion, Run
from agents.runs.finalization import cancel_run
from config.environment import STACK_FILE, write_variables
from corral.cli import build_parser
from corral.client.commands import run_client_command
from tests.support.children import build_chain
from tests.support.domain import make_project, update_fields
from tests.support.http_server import MockResponse
from tests.support.stack import build_clean_env, get_free_port, run_corral
from tests.support.state import read_state, seed_state
from tests.support.waiting import wait_for

EXAMPLES = sorted(Path(__file__).parents[3].glob("examples/*.yaml"))
CRITIC_YAML = "name: Critic\nenabled: yes\nmax_tokens: 9000\nprompt: |\n  Review it.\n  Be kind.\n"


@pytest.fixture
def run_cli(asgi_server_url, api, capsys):
    """Return a function that runs a client command in-process, to avoid interpreter startup."""

    def run_cli(*arguments):
        argv = [*map(str, arguments), f"--url={asgi_server_url}", f"--token={api.token}"]
        code = run_client_command(build_parser()[0].parse_args(argv))
        return SimpleNamespace(code=code, **capsys.readouterr()._asdict())

    return run_cli


@pytest.fixture
def write_agent_file(tmp_path):
    def write_agent_file(text):
        (tmp_path / "agent.yaml").write_text(text)
        return tmp_path / "agent.yaml"

    return write_agent_file


@pytest.fixture
def start_and_follow_run(run_cli):
    """Return a function that runs `corral run --follow` and passes the new run to `callback`."""

    def start_and_follow_run(arguments, callback):
        existing_run_ids = list(Run.objects.values_list("id", flat=True))
        with ThreadPoolExecutor() as executor:
            future = executor.submit(run_cli, "run", *arguments, "--follow")
            callback(wait_for(Run.objects.exclude(id__in=existing_run_ids).first))
            return future.result()

    return start_and_follow_run


def test_apply_is_idempotent_and_dry_run_prints_diff(run_cli, write_agent_file):
    assert run_cli("apply", write_agent_file(CRITIC_YAML)).out == "Critic: created (version 1)\n"
    assert run_cli("apply", write_agent_file(CRITIC_YAML)).out == "Critic: unchanged (version 1)\n"
    edited = write_agent_file(CRITIC_YAML.replace("kind", "brief").replace("9000", "500"))

    preview = run_cli("apply", edited, "--dry-run").out

    assert "Critic: would be updated" in preview
    assert "max_tokens: 9000 -> 500" in preview
    assert "-Be kind.\n    +Be brief." in preview
    assert Agent.objects.get().version.max_tokens == 9000
    assert json.loads(run_cli("apply", edited, "--json").out)[0]["action"] == "updated"


def test_examples_apply_and_export_round_trips(
    run_cli, write_agent_file, make_agent, connect_model
):
    assert EXAMPLES
    assert run_cli("apply", *EXAMPLES).code == 0
    edge_case_fields = {
        "name": "2027-01-04",
        "prompt": " null \n\tcafé\r \n\n",
        "max_tool_calls": 0,
    }
    make_agent(**edge_case_fields, model=connect_model(), enabled=False, schedule="*/5 * * * *")

    exported = run_cli("export").out
    outcomes = json.loads(run_cli("apply", write_agent_file(exported), "--json").out)

    assert [row["action"] for row in outcomes] == ["unchanged"] * (len(EXAMPLES) + 1)
    assert AgentVersion.objects.count() == len(outcomes)
    assert run_cli("export", "2027-01-04").out in exported
    assert "2027-01-04" in run_cli("agents").out


def test_validation_errors_report_line_and_field_and_apply_nothing(run_cli, write_agent_file):
    path = write_agent_file(
        f"{CRITIC_YAML}---\nname: B\nprompt: Go.\nmax_token: 5\n---\nname: C\nevents:\n- a\n- []\n"
    )

    result = run_cli("apply", path)

    assert result.code == 2
    assert f"{path}, line 10: max_token: There is no such field. Did you mean" in result.err
    assert f"{path}, line 15: events.1: Not a valid string." in result.err
    assert (
        "also defined" in run_cli("apply", write_agent_file(f"{CRITIC_YAML}---\n{CRITIC_YAML}")).err
    )
    assert not Agent.objects.exists()


def test_project_is_required_when_multiple_projects_exist(
    run_cli, write_agent_file, owner, project
):
    other = update_fields(make_project(owner), name="Shop")

    assert "Select a project" in run_cli("apply", write_agent_file(CRITIC_YAML)).err
    assert (
        "line 1: project: There is no"
        in run_cli("apply", write_agent_file(f"project: Shpo\n{CRITIC_YAML}")).err
    )
    run_cli("apply", write_agent_file(f"project: Shop\n{CRITIC_YAML}"))
    run_cli("apply", write_agent_file(f"project: Shop\n{CRITIC_YAML}"), "--project", project.id)

    assert {agent.project for agent in Agent.objects.all()} == {project, other}
    assert "Several agents" in run_cli("run", "Critic").err
    assert run_cli("run", "Critic", "--project", "Shop").out == f"{other.runs.get().id}\n"


def test_follow_prints_steps_and_maps_run_status_to_exit_code(
    start_and_follow_run, make_agent, execute_due_runs
):
    code = r"""
        def main(run):
            run.shell(r"printf '\033[2Jcleared'")
            return {"half": 1 / run.input}
    """
    make_agent(code, name="Halver")

    success = start_and_follow_run(["Halver", "--input", "2"], execute_due_runs)
    failure = start_and_follow_run(["Halver", "--input", "0", "--json"], execute_due_runs)

    assert (success.code, success.out) == (0, '{"half": 0.5}\n')
    assert "0  shell printf" in success.err
    assert "\\u001b[2Jcleared" in success.err
    assert (failure.code, json.loads(failure.out)["status"]) == (1, "failed")
    assert "ZeroDivisionError" in failure.err


def test_follow_prints_call_paths_and_what_the_run_waits_for(start_http_server, capsys):
    step = {"position": 1, "call_path": "0.2.0", "name": "sleep", "request": {"seconds": 7200}}
    step |= {"result": {"slept_seconds": 7200}, "reused": False, "tokens": 0, "duration_ms": 7.2e6}
    end = {"status": "succeeded", "tokens": 0, "credits": "0"}
    events = [
        ("status", {"status": "waiting", "waiting_for": "timer", "reason": "Sleeping until noon."}),
        ("step", step),
        ("end", end | dict.fromkeys(["reason", "traceback", "result"], "")),
    ]
    body = "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in events)
    server = start_http_server(lambda request: MockResponse(body))
    argv = ["follow", "7d0f3c1e-52b8-4a56-9d3e-0c6f1b2a9e41", f"--url={server.url}", "--token=t"]

    run_client_command(build_parser()[0].parse_args(argv))

    assert "Sleeping until noon.\n   1  [0.2.0] sleep 7200 (2 h)\n" in capsys.readouterr().err


def test_canceled_and_skipped_runs_have_distinct_exit_codes(
    run_cli, start_and_follow_run, agent, plan, actor
):
    update_fields(plan, max_runs_per_hour=1)

    assert start_and_follow_run([agent.id], lambda run: cancel_run(run, actor=actor)).code == 3
    assert run_cli("run", agent.name).code == 7


def test_runs_are_listed_and_canceled(run_cli, agent, submit_job):
    first, second = submit_job(agent), submit_job(agent)

    assert run_cli("cancel", first.id, "--reason", "Not needed").code == 0

    _, newest, oldest = run_cli("runs", agent.name).out.splitlines()
    assert newest.startswith(str(second.id))
    assert oldest.endswith("Not needed")
    [run] = json.loads(run_cli("runs", "--status", "canceled", "--json").out)
    assert run["id"] == str(first.id)
    repeated_cancel = run_cli("cancel", first.id, "--json")
    assert (repeated_cancel.code, json.loads(repeated_cancel.out)["status"]) == (2, 409)


def test_interrupts_are_listed_approved_and_rejected(run_cli, make_interrupt):
    first, second = make_interrupt(), make_interrupt("approve")
    assert f"corral approve {first.id}" in run_cli("attention").out

    assert run_cli("approve", first.id).out.startswith("Approved")
    response = json.loads(run_cli("reject", second.id, "--note", "No.", "--json").out)

    assert (response["approved"], response["note"]) == (False, "No.")
    assert "already approved" in run_cli("reject", first.id).err
    assert run_cli("attention").out == "No requests are awaiting your response.\n"


def test_requests_of_one_run_are_answered_with_edits_or_together(
    run_cli, run_agent, execute_due_runs
):
    code = """
        def main(run):
            return run.map(lambda call: call(), [
                lambda: run.request_input("Count?", {"type": "integer"}),
                lambda: run.request_input("Name?", default="Ada"),
                lambda: run.confirm("Continue?"),
                lambda: run.tool("documents_create", title="Draft")["title"],
            ])
        """
    run = run_agent(code, tools={"documents_create": "confirm"})
    question, gate = run.interrupts.get(question="Count?"), run.interrupts.exclude(tool="").get()
    assert f"approve {question.id} --value JSON" in run_cli("attention", "--run", run.id).out

    edit = run_cli("approve", gate.id, "--arguments", '{"title": "Final"}')
    bulk = run_cli("approve", "--run", run.id)
    assert "--value, line 1" in run_cli("approve", question.id, "--value", "three").err
    run_cli("approve", question.id, "--value", "0")

    assert edit.out == 'Edited and approved: documents_create {"title": "Final"}\n'
    assert (bulk.code, bulk.out) == (2, "Approved 2 of 3 requests.\n")
    assert f"{question.id}: value: This request has no default" in bulk.err
    assert execute_due_runs(run).result == [0, "Ada", True, "Final"]


def test_client_discovers_local_stack_without_importing_server_modules(
    asgi_server_url, api, agent, tmp_path
):
    write_variables(tmp_path / STACK_FILE, {"CORRAL_URL": asgi_server_url})
    (tmp_path / "owner-token").write_text(f"{api.token}\n")
    env = build_clean_env(CORRAL_DATA_DIR=tmp_path, PYTHONPROFILEIMPORTTIME=1)

    result = run_corral("agents", env=env)

    assert agent.name in result.stdout
    for module in ("django.db", "config.settings", "celery", "docker"):
        assert f" {module}\n" not in result.stderr
    other_url_result = run_corral("agents", "--url", f"http://127.0.0.1:{get_free_port()}", env=env)
    assert "Set CORRAL_TOKEN" in other_url_result.stderr


def test_follow_resumes_from_last_event_id_after_disconnect(start_http_server, capsys):
    id = "7d0f3c1e-52b8-4a56-9d3e-0c6f1b2a9e41"
    step = {"position": 4, "name": "now", "request": {}, "result": {}, "reused": True, "tokens": 0}
    end = {"status": "halted", "tokens": 0, "credits": "0"} | dict.fromkeys(
        ["reason", "log", "traceback", "result"], ""
    )
    response_bodies = iter(
        [
            f"event: step\ndata: {json.dumps(step)}\n\nevent: end\ndata: {{",
            f"event: end\ndata: {json.dumps(end)}\n\n",
        ]
    )
    server = start_http_server(lambda request: MockResponse(next(response_bodies)))

    code = run_client_command(
        build_parser()[0].parse_args(["follow", id, f"--url={server.url}", "--token=t"])
    )

    assert code == 4
    assert [request.headers["Last-Event-ID"] for request in server.requests] == ["", "4"]


def test_non_ascii_arguments_and_output_work_under_an_ascii_locale(
    asgi_server_url, api, write_agent_file, tmp_path
):
    env = build_clean_env(
        CORRAL_URL=asgi_server_url, CORRAL_TOKEN=api.token, CORRAL_DATA_DIR=tmp_path
    )
    env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    applied = run_corral(
        "apply", write_agent_file("name: Café 東京\nprompt: Review it.\n"), env=env
    )
    started = run_corral("run", "Café 東京", "--input", '"é"', env=env)
    canceled = run_corral("cancel", started.stdout.strip(), "--reason", "Déjà fait", env=env)

    assert applied.stdout == "Café 東京: created (version 1)\n"
    assert canceled.returncode == 0
    listed = run_corral("agents", env=env | {"PYTHONIOENCODING": "koi8-r"})
    assert r"Caf\xe9 \u6771\u4eac" in listed.stdout
    run = Run.objects.get()
    assert run.input == "é"
    assert "Déjà fait" in run.reason


def test_logs_prints_log_and_follows_across_interrupt(
    run_cli, run_agent, answer_interrupt, execute_due_runs
):
    run = run_agent("def main(run): print('a', end=''); run.confirm('Go on?'); print('b\\033')")
    assert run_cli("logs", run.id).out == "a"

    with ThreadPoolExecutor() as executor:
        future = executor.submit(run_cli, "logs", run.id, "--follow")
        answer_interrupt(run)
        execute_due_runs()

    assert (future.result().code, future.result().out) == (0, "ab\\u001b\n")


def test_state_commands_list_print_and_delete_keys(run_cli, agent):
    seed_state(agent, {"a:1": None, "a:2": "é\x1b\x9b", "b": {"count": 1}})

    listing = run_cli("state", agent.name, "--prefix=a:").out.splitlines()
    assert [line.split()[0] for line in listing] == ["KEY", "a:1", "a:2"]
    truncated = run_cli("state", agent.name, "--limit=2", "--json")
    assert (len(json.loads(truncated.out)), "More keys" in truncated.err) == (2, True)
    assert run_cli("state", agent.name, "a:1").out == "null\n"
    assert run_cli("state", agent.name, "a:2").out == '"é\\u001b\\u009b"\n'
    assert run_cli("state", agent.name, "missing").code == 2

    with pytest.raises(SystemExit):
        run_cli("clear-state", agent.name)
    assert run_cli("clear-state", agent.name, "").code == 2
    assert run_cli("clear-state", agent.name, "b").out == "Deleted 1 key.\n"
    assert run_cli("clear-state", agent.name, "--all").out == "Deleted 2 keys.\n"
    assert read_state(agent) == {}


def test_runs_are_filtered_by_parent(run_cli, agent, submit_job):
    parent, child = build_chain(submit_job(agent), 2)

    _, row = run_cli("runs", "--parent", parent.id).out.splitlines()

    assert row.startswith(str(child.id))
    assert run_cli("runs", "--parent", "7").code == 2

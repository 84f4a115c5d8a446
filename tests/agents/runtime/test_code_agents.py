from datetime import datetime

import pytest
from django.utils import timezone

from agents.runs.files import open_workspace
from audit.models import Entry
from billing.models import UsageRecord
from tests.support.model_server import build_text_turn

LABEL_SCHEMA = {"type": "object", "properties": {"label": {"enum": ["bug"]}}, "required": ["label"]}


def test_every_step_is_recorded_in_order(connect_model, model_server, run_agent):
    connect_model()
    model_server.enqueue_turns(build_text_turn('```json\n{"label": "bug"}\n```'))

    run = run_agent(
        f"""
        def main(run):
            print("Looking at", run.input["text"], "from", run.triggers[0]["kind"])
            label = run.model(run.input["text"], schema={LABEL_SCHEMA})
            run.write_file("notes.md", "two words")
            words = run.shell("wc -w < notes.md").stdout
            return [label, words, run.now().isoformat(), run.random()]
        """,
        {"text": "It crashes."},
    )

    label, word_count, now, random_value = run.result
    assert (run.status, label, word_count) == ("succeeded", {"label": "bug"}, "2\n")
    assert run.started_at < datetime.fromisoformat(now) < run.finished_at < timezone.now()
    assert run.log == "Looking at It crashes. from job\n"
    steps = list(run.steps.all())
    assert [step.position for step in steps] == [0, 1, 2, 3, 4]
    assert [step.kind for step in steps] == ["model", "tool", "tool", "clock", "random"]
    assert steps[2].request == {"command": "wc -w < notes.md"}
    assert steps[4].result == {"value": random_value}
    assert (steps[0].tokens, run.tool_calls) == (model_server.tokens_served, 2)


def test_empty_run_succeeds_with_one_usage_record_and_one_audit_entry(run_agent, owner):
    run = run_agent("def main(run): pass")

    usage_record = UsageRecord.objects.get(run_id=run.id)
    assert (run.status, run.result, usage_record.attributed_to) == ("succeeded", None, owner)
    assert (
        Entry.objects.get(run_id=run.id).data["credits"]
        == str(usage_record.credits)
        == str(run.credits)
    )


def test_program_exception_is_agent_error(run_agent):
    run = run_agent("def main(run):\n    open('kept', 'w').close()\n    return {}['missing']")

    assert (run.status, run.fault, run.reason) == ("failed", "agent", "KeyError: 'missing'")
    assert "line 3" in run.traceback
    assert [entry.path for entry in open_workspace(run).list_entries()] == ["kept"]


def test_arbitrary_bytes_are_stored_and_replayed(run_agent, execute_replay):
    run = run_agent(
        r"""
        def main(run):
            junk = run.shell(r"printf 'a\0b\xff\xfe'").stdout
            run.step("tool", "\0\ud800", {"\0": "\udfff"})
            print("\0\ud800")
            raise ValueError(junk + run.input)
        """,
        "\0\ud800",
    )

    assert (run.status, run.reason) == ("failed", "ValueError: a\ufffdb" + "\ufffd" * 4)
    assert run.steps.first().result["stdout"] == "a\0b\ufffd\ufffd"
    assert execute_replay(run).matched


def test_sandbox_has_no_root_network_provider_key_or_other_run_files(
    connect_model, model_server, run_agent
):
    connect_model()
    model_server.enqueue_turns(build_text_turn("Hello."))
    run_agent("def main(run): run.shell('touch mine /tmp/mine ~/mine')")

    run = run_agent(
        """
        import gc, os, socket
        def main(run):
            run.model("Hi.")
            memory = repr([obj for obj in gc.get_objects() if isinstance(obj, dict)])
            return {
                "user": os.getuid(),
                "interfaces": [name for _, name in socket.if_nameindex()],
                "key": "-key-for-".join(["provider", "tests"]) in memory + run.shell("env").stdout,
                "files": run.shell("find /workspace /tmp ~ -name mine").stdout,
            }
        """
    )

    assert run.result.pop("user") != 0
    assert run.result == {"interfaces": ["lo"], "key": False, "files": ""}
    assert model_server.requests[0].key == "provider-key-for-tests"


@pytest.mark.parametrize(
    ("reply", "schema", "expected_error"),
    [
        ("It is a bug.", LABEL_SCHEMA, "not valid JSON"),
        ('{"label": NaN}', LABEL_SCHEMA, "not valid JSON"),
        ('{"label": "idea"}', LABEL_SCHEMA, "label: 'idea' is not one of"),
        ("{}", {"type": "thing"}, "Invalid model request: schema: type"),
    ],
)
def test_response_schema_violation_raises_catchable_error(
    reply, schema, expected_error, connect_model, model_server, run_agent
):
    connect_model()
    model_server.enqueue_turns(build_text_turn(reply))

    run = run_agent(
        """
        def main(run):
            try:
                run.model("Classify.", schema=run.input)
            except run.Error as error:
                return str(error)
        """,
        schema,
    )

    assert expected_error in run.result


def test_unbounded_command_output_is_truncated_and_flagged(run_agent):
    run = run_agent("def main(run): run.shell('yes', timeout_seconds=0.3)")

    result = run.steps.get().result
    assert (run.status, result["truncated"], result["timed_out"]) == ("succeeded", True, True)
    assert len(result["stdout"]) < 200_000


def test_exceeded_sandbox_limit_is_reported_and_does_not_affect_next_run(run_agent):
    run = run_agent("def main(run): run.shell('truncate -s 10G sparse')")

    assert (run.status, run.fault) == ("failed", "agent")
    assert "size limit of 512 MB" in run.reason
    assert run_agent("def main(run): return 1").result == 1


def test_prompt_agent_without_model_fails_with_configuration_hint(run_agent):
    run = run_agent(prompt="Hello.")

    assert (run.status, run.fault) == ("failed", "platform")
    assert "CORRAL_MODEL" in run.reason

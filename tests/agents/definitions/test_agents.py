import pytest
from django.core.exceptions import ValidationError

from accounts.actions.organizations import set_runtime_enabled
from agents.definitions.agents import archive_agent, edit_agent, restore_agent, set_agent_enabled
from agents.models import Run
from agents.runs import admission
from audit.models import Entry
from billing.models import LanguageModel
from common.errors import ConflictError


def test_edit_creates_version_and_existing_run_keeps_its_version(make_agent, submit_job, actor):
    agent = make_agent(prompt="First.")
    run = submit_job(agent)

    agent = edit_agent(agent, {"prompt": "Second."}, actor=actor)
    agent = edit_agent(agent, {"prompt": "Second."}, actor=actor)

    assert [(v.number, v.prompt) for v in agent.versions.order_by("number")] == [
        (1, "First."),
        (2, "Second."),
    ]
    assert Run.objects.get(id=run.id).version.prompt == "First."
    assert submit_job(agent).version.prompt == "Second."


def test_changes_are_audited_without_the_prompt(make_agent, actor):
    agent = edit_agent(make_agent(prompt="Private."), {"prompt": "Private too."}, actor=actor)
    set_agent_enabled(agent, False, actor=actor)

    entries = Entry.objects.filter(action__startswith="agent.").order_by("number")
    assert [entry.action for entry in entries] == [
        "agent.created",
        "agent.edited",
        "agent.disabled",
    ]
    assert entries[1].data["changed"] == ["prompt"]
    assert "Private" not in str(list(entries.values()))


def test_bom_and_crlf_in_code_do_not_create_version(make_agent, actor):
    agent = make_agent("def main(run):\n    return 1\n")

    edited = edit_agent(agent, {"code": "\ufeffdef main(run):\r\n    return 1\r\n"}, actor=actor)

    assert edited.version == agent.version


@pytest.mark.parametrize(
    ("definition", "field", "expected_message"),
    [
        ({"prompt": " "}, "prompt", "Provide a prompt or code"),
        ({"prompt": "Hi.", "code": "def main(run): ..."}, "code", "not both"),
        ({"code": "def main(run):\n    return ("}, "code", "Line 2"),
        ({"code": "def start(run): ..."}, "code", "main"),
        ({"code": "main = " + "-" * 100_000 + "1"}, "code", ""),
        ({"prompt": "x" * 200_001}, "prompt", "200000"),
        ({"prompt": "a\0b"}, "prompt", "Null"),
        ({"name": ""}, "name", "blank"),
        ({"time_limit_seconds": 0}, "time_limit_seconds", "1"),
        ({"max_tokens": 0}, "max_tokens", "1"),
    ],
)
def test_validation_error_names_invalid_field(make_agent, definition, field, expected_message):
    with pytest.raises(ValidationError) as exc_info:
        make_agent(**definition)
    assert expected_message in exc_info.value.message_dict[field][0]


def test_model_outside_plan_is_rejected(plan, make_agent):
    small, large = (LanguageModel.objects.create(provider="openai", name=n) for n in ("s", "l"))
    plan.allowed_models.add(small)

    assert make_agent(model=small).version.model == small
    with pytest.raises(ValidationError, match="plan does not include openai:l"):
        make_agent(model=large)


def test_archiving_cancels_runs_and_blocks_triggers_until_restored(agent, submit_job, actor):
    run = submit_job(agent)

    agent = archive_agent(agent, actor=actor)

    assert Run.objects.get(id=run.id).status == "canceled"
    assert Entry.objects.get(action="run.canceled", run_id=run.id).actor_id == actor.id
    assert admission.submit_job(agent, actor=actor).cause == "archived"
    with pytest.raises(ConflictError, match="archived"):
        set_agent_enabled(agent, True, actor=actor)
    assert submit_job(
        set_agent_enabled(restore_agent(agent, actor=actor), True, actor=actor)
    ).is_nonterminal


def test_triggers_are_suppressed_while_runtime_is_disabled(organization, agent, actor):
    set_runtime_enabled(organization, False, actor=actor)

    decision = admission.submit_job(agent, actor=actor)

    assert (decision.outcome, decision.cause, decision.run) == ("suppressed", "runtime_off", None)

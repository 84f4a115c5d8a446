from datetime import timedelta
from uuid import uuid4

import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

from agents.controls.enforcement import halt_runs_past_sandbox_hours
from agents.definitions.agents import edit_agent
from agents.models import KillSwitch, Run
from agents.runs.attempts import claim_run
from agents.runs.files import open_workspace
from agents.runs.finalization import cancel_run
from agents.runs.forks import fork_run, replay_run
from audit.models import Entry
from billing.models import Charge, UsageRecord
from common.errors import ConflictError, LimitExceededError
from common.redis import get_redis
from content.actions.documents import create_document
from tests.support.domain import update_fields
from tests.support.model_server import build_call_turn, build_text_turn
from tests.support.pages import read_text
from tests.support.runs import read_files

TWO_MODEL_CALLS_PROGRAM = """
    def main(run):
        first = run.model("One.")
        run.shell("echo more >> log")
        return [run.input, run.triggers[0]["kind"], first, run.model("Two."), run.read_file("log")]
"""


@pytest.fixture
def execute_fork(actor, execute_due_runs):
    return lambda run, position=None: execute_due_runs(fork_run(run, position, actor=actor).run)


@pytest.fixture
def run(connect_model, model_server, run_agent):
    connect_model()
    model_server.enqueue_turns(build_text_turn("a"), build_text_turn("b"), build_text_turn("c"))
    return run_agent(TWO_MODEL_CALLS_PROGRAM, "input")


def test_replay_makes_no_model_calls_or_charges(run, execute_replay, model_server):
    def count_rows():
        return [model.objects.count() for model in (Run, Charge, UsageRecord, Entry)]

    initial_counts = count_rows()

    assert execute_replay(run).matched is True
    assert (count_rows(), len(model_server.requests)) == (initial_counts, 2)
    assert not run.steps.filter(reused=True).exists()


@pytest.mark.parametrize(
    ("body", "position", "expected_reason"),
    [
        ("run.now(); run.random(); run.shell(f'echo {time.time_ns()}')", 2, "different arguments"),
        ("run.now(); return time.time_ns()", 1, "different result"),
        ("run.now(); raise ValueError(time.time_ns())", 1, "a different one"),
        ("run.now(); run.confirm(str(time.time_ns()))", 1, "asked about"),
    ],
)
def test_replay_reports_divergence_position_for_unrecorded_clock_read(
    body, position, expected_reason, run_agent, execute_replay, actor
):
    run = run_agent(f"import time\ndef main(run): {body}")

    replay_result = execute_replay(cancel_run(run, actor=actor) if run.is_nonterminal else run)

    assert (replay_result.matched, replay_result.diverged_at) == (False, position)
    assert expected_reason in replay_result.reason


def test_replay_of_canceled_or_timed_out_run_matches_recorded_steps(
    run_agent, execute_replay, actor
):
    waiting_run = run_agent("def main(run): run.now(); run.confirm('Go?')")
    with pytest.raises(ConflictError, match="still active"):
        replay_run(waiting_run)
    timed_out_run = run_agent(
        "def main(run):\n    run.now()\n    while True: pass", time_limit_seconds=1
    )

    assert execute_replay(cancel_run(waiting_run, actor=actor)).matched
    assert execute_replay(timed_out_run).matched


def test_replay_counts_toward_concurrency_and_hourly_limits(
    plan, run, submit_job, actor, execute_replay
):
    update_fields(plan, max_concurrent_runs=1, max_runs_per_hour=3)
    other_run = submit_job(run.agent)
    with pytest.raises(LimitExceededError, match="concurrency"):
        replay_run(run)

    cancel_run(other_run, actor=actor)

    assert execute_replay(run).matched
    get_redis().flushall()  # The count is rebuilt from Postgres.
    with pytest.raises(LimitExceededError, match="hourly"):
        replay_run(run)
    assert submit_job(run.agent).cause == "max_runs_per_hour"


def test_replay_counts_toward_sandbox_hours(plan, run, submit_job):
    update_fields(plan, max_sandbox_hours=1)
    replay = replay_run(run)
    claim_run(uuid4(), "")
    replay.attempts.update(sandbox_started_at=timezone.now() - timedelta(hours=1))
    charge_count = Charge.objects.count()

    halt_runs_past_sandbox_hours()

    assert Run.with_replays.get(id=replay.id).cause == "max_sandbox_hours"
    assert Charge.objects.count() == charge_count
    with pytest.raises(LimitExceededError, match="sandbox time"):
        replay_run(run)
    assert submit_job(run.agent).status == "skipped"


def test_kill_switch_blocks_replay(run, execute_due_runs):
    queued = replay_run(run)
    KillSwitch.objects.create(reason="Incident.", by_staff=True)

    assert (execute_due_runs(queued).matched, execute_due_runs(queued).cause) == (
        False,
        "kill_switch",
    )
    with pytest.raises(ConflictError, match="Incident"):
        replay_run(run)


def test_replay_enforces_time_limit(run_agent, execute_replay):
    run = run_agent(
        "import time\ndef main(run): time.sleep(run.input); run.now()", 0, time_limit_seconds=1
    )
    update_fields(run, input=600)

    assert execute_replay(run).status == "timed_out"


def test_fork_reuses_earlier_steps_and_is_charged_only_for_new_steps(
    run, execute_fork, execute_replay, actor
):
    edit_agent(run.agent, {"code": "def main(run): pass", "deadline_seconds": 600}, actor=actor)

    forked = execute_fork(run, 1)

    assert forked.result == ["input", "job", "a", "c", "more\n"]
    steps = list(forked.steps.all())
    assert [(step.name, step.reused) for step in steps] == [
        ("model", True),
        ("shell", True),
        ("resume", False),
        ("model", False),
        ("read_file", False),
    ]
    assert (forked.trigger, forked.forked_from, forked.tool_calls) == ("fork", run, 1)
    assert forked.deadline - forked.due_at == timedelta(days=30)
    assert UsageRecord.objects.get(run_id=forked.id).tokens == steps[3].tokens
    assert execute_replay(forked).matched
    assert execute_fork(forked, 4).result == forked.result


def test_fork_is_subject_to_admission_limits(plan, run, actor):
    update_fields(plan, max_runs_per_hour=1)

    skipped_run = fork_run(run, 0, actor=actor).run

    assert (skipped_run.status, skipped_run.steps.count()) == ("skipped", 0)
    with pytest.raises(ConflictError, match="skipped"):
        fork_run(skipped_run, actor=actor)
    with pytest.raises(ValidationError, match="steps 0 to 3"):
        fork_run(run, 4, actor=actor)


def test_continue_resumes_halted_run_with_reset_counters(run_agent, execute_fork, actor):
    code = "def main(run): return [run.shell('echo x >> f; wc -l < f').stdout for _ in range(3)]"
    halted = run_agent(code, max_tool_calls=2)

    continued = execute_fork(halted)

    assert (halted.status, continued.result) == ("halted", ["1\n", "2\n", "3\n"])
    with pytest.raises(ConflictError, match="succeeded"):
        fork_run(continued, actor=actor)


def test_continue_repeats_truncated_model_call(
    account, connect_model, model_server, run_agent, execute_fork
):
    connect_model()
    model_server.enqueue_turns(
        build_call_turn("shell", command="true"),
        build_text_turn(" word" * 8000),
        build_text_turn("In full."),
    )
    update_fields(account, max_tokens=6000)

    assert execute_fork(run_agent(prompt="Talk.")).result == "In full."


@pytest.mark.parametrize(("position", "requires_approval"), [(0, True), (2, True), (3, False)])
def test_fork_before_approved_action_requires_new_approval(
    position, requires_approval, run_agent, answer_interrupt, execute_due_runs, execute_fork
):
    run = run_agent("def main(run): run.approve('Pay?') and run.now() and run.shell('echo paid')")
    answer_interrupt(run)
    assert [step.name for step in execute_due_runs(run).steps.all()] == [
        "approval",
        "resume",
        "clock",
        "shell",
    ]

    assert execute_fork(run, position).status == ("waiting" if requires_approval else "succeeded")


PAYMENT_PROGRAM = """
    def main(run):
        if run.approve("Pay?") and run.confirm("Today?"):
            run.shell("echo prepared >> log")
            with open("log", "a") as file:
                print("checked", file=file)
            run.shell("echo paid >> log")
            run.shell("echo filed >> log")
"""


@pytest.fixture
def prepared_fork(run_agent, answer_interrupt, execute_due_runs, execute_fork):
    """A fork positioned after a tool call that is unrelated to the run's two interrupts."""
    run = run_agent(PAYMENT_PROGRAM)
    while run.is_nonterminal:
        answer_interrupt(run)
        run = execute_due_runs(run)
    return execute_fork(run, run.steps.filter(name="shell").first().position)


def read_log(run):
    return read_files(open_workspace(run))["log"].decode().split()


def test_fork_requires_new_approval_after_unrelated_tool_call(
    prepared_fork, answer_interrupt, execute_due_runs, execute_fork, execute_replay, owner_client
):
    interrupt = prepared_fork.interrupts.get()
    assert (interrupt.kind, interrupt.question) == ("approval", "Pay?\n\nToday?")
    assert (prepared_fork.status, read_log(prepared_fork)) == ("waiting", ["prepared", "checked"])
    assert "Rejecting cancels the fork." in read_text(
        owner_client.get(f"/runs/{prepared_fork.id}/")
    )

    answer_interrupt(prepared_fork)

    forked = execute_due_runs(prepared_fork)
    assert (forked.status, forked.interrupts.count()) == ("succeeded", 1)
    assert read_log(forked) == ["prepared", "checked", "paid", "filed"]
    assert execute_replay(forked).matched
    payment_step = forked.steps.filter(name="shell")[1]
    assert execute_fork(forked, payment_step.position).status == "waiting"


def test_rejected_fork_approval_cancels_run_before_action(
    prepared_fork, answer_interrupt, execute_due_runs, execute_fork
):
    answer_interrupt(prepared_fork, False)

    forked = execute_due_runs(prepared_fork)

    assert (forked.status, forked.cause, forked.tool_calls) == ("canceled", "not_renewed", 0)
    assert read_log(forked) == ["prepared", "checked"]
    assert execute_fork(forked).status == "waiting"


def test_renewed_fork_approval_does_not_bypass_tool_gate(
    project, actor, run_agent, answer_interrupt, execute_due_runs, execute_fork
):
    code = """
        def main(run):
            run.approve("Go?")
            run.shell("true")
            run.tool("documents_publish", id=run.input)
    """
    document = create_document(project, "Prices", "Tea costs 3.", actor=actor)
    run = run_agent(code, str(document.id), tools={"documents_publish": "confirm"})
    answer_interrupt(run)
    forked = execute_fork(run, execute_due_runs(run).steps.get(name="shell").position)

    answer_interrupt(forked)

    interrupts = (
        execute_due_runs(forked).interrupts.order_by("created_at").values_list("tool", "state")
    )
    assert list(interrupts) == [("", "answered"), ("documents_publish", "pending")]

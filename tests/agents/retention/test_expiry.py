import threading
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection, transaction
from django.utils import timezone

from agents.controls.reconciliation import list_discrepancies
from agents.models import Decision, Interrupt, Run, Step
from agents.retention import expiry as retention
from agents.runs.files import open_workspace
from agents.runs.finalization import cancel_run
from agents.runs.forks import fork_run, replay_run
from agents.triggers.skips import retry_skipped_triggers
from common.errors import ConflictError
from content.actions.events import emit_events
from content.models import Event
from tests.agents.web.factories import add_steps, create_open_interrupt, finalize_run_as
from tests.support.api import read_problem
from tests.support.concurrency import run_concurrently
from tests.support.domain import update_fields
from tests.support.model_server import build_text_turn
from tests.support.pages import read_text
from tests.support.retention import make_content, reload_run, write_file
from tests.support.runs import read_files
from tests.support.triggers import consume_all_events, run_scheduler, send_test_events

ONE_DAY_RETENTION = {"journals": 1, "files": 1, "decisions": 1, "events": 1}
SECRET = "swordfish"


@pytest.fixture
def failed_run(agent, submit_job, set_retention):
    run = submit_job(agent, SECRET)
    write_file(run, "a", make_content(0))
    return finalize_run_as(run, "failed", log=SECRET, traceback=SECRET, reason=SECRET)


def list_tables_containing(text):
    with connection.cursor() as cursor:
        matching_tables = []
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT FROM {table} t WHERE strpos(t::text, %s) > 0", [text])
            matching_tables += [table] * bool(cursor.rowcount)
    return matching_tables


def test_default_retention_removes_no_user_data(failed_run, project, prune_after_days):
    send_test_events(project)
    consume_all_events()

    assert [prune_after_days(4000), prune_after_days(2)] == [{}, {}]
    assert read_files(open_workspace(reload_run(failed_run))) == {"a": make_content(0)}
    assert (Decision.objects.count(), Event.objects.count()) == (1, 1)


def test_journal_removal_deletes_content_and_records_still_reconcile(
    connect_model,
    model_server,
    run_agent,
    answer_interrupt,
    execute_due_runs,
    execute_replay,
    set_retention,
    request,
):
    connect_model()
    model_server.enqueue_turns(build_text_turn(SECRET))
    code = """
        def main(run):
            print(run.model(run.input))
            run.shell(f"seq 20000 > {run.input}")
            run.confirm(run.input)
            run.tool("documents_create", title=run.input, body=run.input)
            return run.input
    """
    run = run_agent(code, SECRET, tools={"documents_create": "confirm"})
    answer_interrupt(run)
    answer_interrupt(execute_due_runs(run), False)
    run = execute_due_runs(run)
    assert execute_replay(run).matched
    assert len(list_tables_containing(SECRET)) >= 4
    set_retention(journals=30)
    prune_after = request.getfixturevalue("prune_after_days")

    assert prune_after(29) == {}
    assert prune_after(2) == {"Journals": 1}
    assert prune_after(1) == {"Stored files": 1}

    assert list_tables_containing(SECRET) == []
    pruned_run = reload_run(run)
    assert (pruned_run.status, pruned_run.tokens, pruned_run.credits) == (
        "succeeded",
        run.tokens,
        run.credits,
    )
    assert run.tokens > 0
    assert list_discrepancies() == []
    call_command("verify_audit", stdout=StringIO())


@pytest.mark.parametrize(
    ("kind", "field_prefix"),
    [("journals", "journal"), ("files", "files"), ("decisions", "triggers")],
)
def test_page_and_api_report_removed_data_and_reject_dependent_actions(
    kind, field_prefix, failed_run, set_retention, prune_after_days, owner, make_api_client, client
):
    set_retention(**{kind: 1})
    prune_after_days(2)
    api, path = make_api_client(owner), f"runs/{failed_run.id}/"
    client.force_login(owner)

    run_data, page = api.get(path).json(), read_text(client.get(f"/{path}"))
    assert run_data[f"{field_prefix}_removed_at"]
    assert run_data["status"] == "failed"
    assert field_prefix in run_data["removal"]
    assert run_data["removal"] in page
    assert "Continue" not in page
    assert "Fork from here" not in page
    assert (SECRET in page) == (kind != "journals")
    for action, body in (("replay", None), ("continue", None), ("fork", {"position": 0})):
        problem = read_problem(api.post(f"{path}{action}/", body), 409)
        assert problem["detail"].startswith(run_data["removal"])
    assert api.get(f"{path}steps/").status_code == (409 if kind == "journals" else 200)
    for files in (api.get(f"{path}files/?position=0"), client.get(f"/{path}files/")):
        assert files.status_code == (200 if kind == "decisions" else 409)


def test_run_without_files_is_replayable_after_file_retention(
    agent, submit_job, set_retention, prune_after_days
):
    run = finalize_run_as(submit_job(agent), "succeeded")
    set_retention(files=1)

    assert prune_after_days(2) == {}
    assert replay_run(run).is_nonterminal


def test_waiting_run_is_not_pruned(agent, submit_job, set_retention, prune_after_days):
    create_open_interrupt(run := submit_job(agent, SECRET))
    write_file(run, "a", make_content(0))
    set_retention(**ONE_DAY_RETENTION)

    assert [prune_after_days(100), prune_after_days(2)] == [{}, {}]
    assert read_files(open_workspace(reload_run(run))) == {"a": make_content(0)}
    assert (run.decisions.get().input, Interrupt.objects.count()) == (SECRET, 1)


@pytest.mark.parametrize("derived_kind", ["fork", "replay"])
def test_run_is_not_pruned_while_its_fork_or_replay_is_nonterminal(
    derived_kind, failed_run, actor, set_retention, prune_after_days
):
    derived_run = (
        fork_run(failed_run, actor=actor).run if derived_kind == "fork" else replay_run(failed_run)
    )
    set_retention(**ONE_DAY_RETENTION)
    assert prune_after_days(100) == {}

    cancel_run(derived_run, actor=actor)
    assert prune_after_days(0) == {"Journals": 1, "Decisions": 1}


def test_fork_keeps_files_and_triggers_after_origin_journal_is_removed(
    failed_run, actor, set_retention, prune_after_days
):
    prune_after_days(20)
    fork = finalize_run_as(fork_run(failed_run, actor=actor).run, "failed")
    set_retention(journals=30)

    assert [prune_after_days(11), prune_after_days(2)] == [{"Journals": 1}, {}]
    assert read_files(open_workspace(fork)) == {"a": make_content(0)}
    assert failed_run.decisions.get().input == SECRET
    assert prune_after_days(20) == {"Journals": 1}
    assert list_tables_containing(SECRET) == []


def test_fork_is_not_replayable_after_origin_triggers_are_removed(
    failed_run, actor, set_retention, prune_after_days
):
    prune_after_days(20)
    fork = finalize_run_as(fork_run(failed_run, actor=actor).run, "failed")
    set_retention(decisions=30)

    assert prune_after_days(11) == {"Decisions": 1}
    with pytest.raises(ConflictError, match="triggers were removed"):
        replay_run(fork)


def test_a_skipped_trigger_is_never_run_twice(
    agent, plan, submit_job, actor, set_retention, prune_after_days
):
    update_fields(plan, max_concurrent_runs=1)
    first_run, skipped_run = submit_job(agent), submit_job(agent)
    cancel_run(first_run, actor=actor)
    finalize_run_as(retry_skipped_triggers(skipped_run, actor=actor)[0].run, "succeeded")
    # Simulate clock skew between two hosts: the timestamps are out of order.
    skipped_run.decisions.update(created_at=timezone.now() + timedelta(days=5))
    set_retention(decisions=1)

    assert prune_after_days(2) == {"Decisions": 1}
    with pytest.raises(ConflictError, match="already been retried"):
        retry_skipped_triggers(skipped_run, actor=actor)
    assert prune_after_days(5) == {"Decisions": 2}
    with pytest.raises(ConflictError, match="triggers were removed"):
        retry_skipped_triggers(skipped_run, actor=actor)


def test_skipped_fork_with_removed_journal_does_not_block_other_triggers(
    failed_run, agent, plan, submit_job, actor, set_retention, prune_after_days
):
    update_fields(plan, max_runs_per_hour=1)
    skipped_run = fork_run(failed_run, actor=actor).run
    assert submit_job(agent) == skipped_run
    update_fields(plan, max_runs_per_hour=10)
    set_retention(journals=1)
    prune_after_days(2)

    assert {
        decision.cause or decision.outcome
        for decision in retry_skipped_triggers(skipped_run, actor=actor)
    } == {
        "fired",
        "removed",
    }


def test_decision_of_latest_fire_time_is_retained(
    make_agent, actor, clock, set_retention, prune_after_days
):
    agent = make_agent(schedule="@hourly")
    for _ in range(2):
        agent.schedule.refresh_from_db()
        clock.move_to(agent.schedule.next_fire_time + timedelta(seconds=1))
        run_scheduler()
        cancel_run(agent.runs.get(status="queued"), actor=actor)
    set_retention(decisions=1)

    assert prune_after_days(2) == {"Decisions": 1}
    assert agent.decisions.get().fire_time == agent.schedule.next_fire_time


def test_event_is_retained_until_consumed_and_past_deduplication_window(
    project, make_agent, set_retention, prune_after_days, client, owner
):
    def emit_webhook_event():
        return emit_events(project.id, [Event(type="hook", delivery_key="key")])

    agent = make_agent(events=["ticket.created"])
    send_test_events(project)
    emit_webhook_event()
    set_retention(events=1)

    assert prune_after_days(2) == {}
    consume_all_events()
    assert prune_after_days(0) == {"Events": 1}
    assert emit_webhook_event() == []
    finalize_run_as(agent.runs.get(), "succeeded")  # Until then, it could wait for the event.
    assert prune_after_days(6) == {"Events": 1}
    assert emit_webhook_event()[0].number == 3
    client.force_login(owner)
    assert "(removed)" in read_text(client.get(f"/decisions/{agent.decisions.get().id}/"))


def test_batch_is_limited_by_step_count_and_removes_whole_journals(agent, submit_job):
    for count in (retention.STEPS_PER_BATCH + 2, 5, 5):
        add_steps(run := submit_job(agent), count)
        finalize_run_as(run, "succeeded")

    batches = [(retention.remove_journals(timezone.now()), Step.objects.count()) for _ in range(3)]

    assert batches == [(1, 10), (2, 0), (None, 0)]


def test_pruning_skips_run_with_uncommitted_fork(transactional_db, failed_run, actor):
    with transaction.atomic():
        fork_run(failed_run, actor=actor)
        for remove_batch in (retention.remove_journals, retention.remove_decisions):
            assert run_concurrently(lambda remove=remove_batch: remove(timezone.now())) == [None]


def test_fork_concurrent_with_removal_is_rejected(transactional_db, failed_run, actor):
    removed, forking = threading.Event(), threading.Event()

    @transaction.atomic
    def remove_files_in_transaction():
        retention.remove_files(timezone.now())
        removed.set()
        assert forking.wait(30)

    def fork_during_removal():
        assert removed.wait(30)
        forking.set()
        return fork_run(failed_run, actor=actor)

    _, error = run_concurrently(remove_files_in_transaction, fork_during_removal)

    assert isinstance(error, ConflictError)
    assert Run.objects.count() == 1

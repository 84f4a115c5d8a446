"""A long queue must not increase the rows that the tick, admission and claiming read."""

from uuid import uuid4

from django.db import connection

from agents.models import Run, TriggerKind
from agents.runs.admission import Trigger, build_run, decide_triggers
from agents.runs.attempts import claim_run
from agents.runs.finalization import cancel_run
from agents.runs.queue_status import get_queue_status
from agents.tasks import process_tick, run_sweep
from common.db.bulk import insert_rows
from tests.support.domain import update_fields

RUN_COUNT = 3000
MAX_ROWS_PER_STATEMENT = 500
GENERIC_PLAN_THRESHOLD = 6
"""Postgres can switch a prepared statement to a generic plan at this execution."""
ROWS_READ_SQL = """
    SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'agents_run'
"""


def analyze_runs():
    connection.cursor().execute("ANALYZE agents_run")


def list_scanning_statements(function):
    """Call `function`, and return the SQL of each statement that read too many runs."""
    statements, database = set(), connection.connection

    def count_rows(execute, sql, *arguments):
        [initial_count] = database.execute(ROWS_READ_SQL).fetchone()
        result = execute(sql, *arguments)
        if database.execute(ROWS_READ_SQL).fetchone()[0] - initial_count > MAX_ROWS_PER_STATEMENT:
            statements.add(" ".join(sql.split()))
        return result

    with connection.execute_wrapper(count_rows):
        for _ in range(GENERIC_PLAN_THRESHOLD):
            function()
    return sorted(statements)


def test_no_statement_scans_a_long_queue_with_stale_or_current_statistics(
    plan, organization, make_agent, submit_job, actor
):
    update_fields(plan, max_sandbox_hours=1000)
    agent = make_agent(max_concurrent_runs=2, max_concurrent_runs_per_subject=1, overflow="queue")
    other_agent = make_agent(coalesce_seconds=60)
    history = [build_run(organization.id, agent, TriggerKind.JOB) for _ in range(RUN_COUNT)]
    for run in history:
        run.status, run.has_permit, run.finished_at = "succeeded", False, run.created_at
    insert_rows(history)
    analyze_runs()
    subjects = [str(index % 10) if index % 2 else "" for index in range(RUN_COUNT)]
    decide_triggers(
        organization.id, [Trigger(agent, TriggerKind.JOB, "", subject=key) for key in subjects]
    )

    def use_queue():
        for subject in ("", "1"):
            assert get_queue_status(submit_job(agent, subject=subject))
            submit_job(other_agent, subject=subject)
        while claim := claim_run(uuid4(), ""):
            cancel_run(claim.run, actor=actor)
        process_tick()
        run_sweep()

    assert list_scanning_statements(use_queue) == []
    analyze_runs()
    assert list_scanning_statements(use_queue) == []
    assert Run.objects.filter(agent=agent, status="canceled").count() == 4 * GENERIC_PLAN_THRESHOLD

import pytest
from django.db import IntegrityError, connection
from django.db.models import F
from django.forms import model_to_dict

from agents import queries
from agents.models import Agent, AgentVersion, Run, Step
from common.db.statements import ModelQuery, Write, build_insert, execute_statement, execute_writes

SELECT_RUNS = ModelQuery(
    """
    SELECT {columns} FROM agents_run run
    JOIN agents_agent agent ON agent.id = run.agent_id
    JOIN agents_agentversion version ON version.id = run.version_id
    WHERE agent.id = %(agent_id)s AND run.status = %(status)s ORDER BY run.created_at
    """,
    run=Run,
    agent=Agent,
    version=AgentVersion,
    defer=["run.log"],
)


def test_model_query_returns_same_instances_as_queryset(make_agent, submit_job):
    agents = [make_agent(), make_agent()]
    inputs = [{"text": "100% \0 '; --"}, None, [1.5]]
    for input in inputs:
        submit_job(agents[0], input)

    rows = SELECT_RUNS.fetch_rows(agent_id=agents[0].id, status="queued")

    assert rows[0][0].get_deferred_fields() == {"log"}
    assert [run.input for run, _, _ in rows] == inputs
    assert [list(map(model_to_dict, row)) for row in rows] == [
        list(map(model_to_dict, (run, run.agent, run.version)))
        for run in agents[0].runs.order_by("created_at")
    ]
    assert SELECT_RUNS.fetch_rows(agent_id=agents[1].id, status="queued") == []
    assert SELECT_RUNS.fetch_rows(agent_id=agents[0].id, status="' OR true") == []


def test_insert_stores_any_content_and_assigns_id(agent, submit_job):
    step = Step(run=submit_job(agent), position=0, kind="tool", name="shell", request={})
    step.result, step.checkpoint = {"stdout": "\ud800"}, b"\0"

    execute_writes(build_insert(queries.INSERT_STEP, step))

    stored = Step.objects.get(id=step.id)
    assert (stored.name, stored.result, stored.checkpoint) == ("shell", step.result, b"\0")
    with pytest.raises(IntegrityError):
        execute_writes(build_insert(queries.INSERT_STEP, step))


@pytest.mark.parametrize("allowed", [True, False])
def test_writes_after_guard_are_all_or_nothing(agent, submit_job, allowed):
    run = submit_job(agent)
    steps = [Step(run=run, position=n, kind="clock", name="100%", request={}) for n in range(5)]
    guard = Write("SELECT WHERE %(allowed)s", {"allowed": allowed})
    inserts = [build_insert(queries.INSERT_STEP, step) for step in steps]

    assert execute_writes(guard, *inserts) is allowed

    inserted = [(step.id, step.position) for step in steps if step.id]
    assert list(run.steps.order_by("id").values_list("id", "position")) == inserted
    assert len(inserted) == (5 if allowed else 0)


def test_statement_is_prepared_once_and_orm_queries_are_not_prepared(db):
    for number in (1, 2**20, 2**40):
        assert execute_statement("SELECT %(n)s AS marker", n=number) == [(number,)]
        assert not Run.objects.filter(subject="marker").values(marker=F("id"))

    with connection.cursor() as cursor:
        cursor.execute("SELECT statement FROM pg_prepared_statements WHERE statement ~ 'marker'")
        assert cursor.fetchall() == [("SELECT $1 AS marker",)]


def test_connections_closed_by_server_are_discarded(services):
    [[first_pid]] = execute_statement("SELECT pg_backend_pid()")
    connection.close()
    services.postgres.stop()
    services.postgres.start()

    assert execute_statement("SELECT pg_backend_pid()") != [(first_pid,)]

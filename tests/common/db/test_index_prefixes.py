import json
import random
from datetime import timedelta
from itertools import product

import pytest
from django.db import connection
from django.db.models import Q
from django.utils import timezone

from agents.models import Agent, Decision, Run
from common.db.bulk import insert_rows
from common.db.index_prefixes import intersect_filters, select_top_rows
from tests.support.domain import make_project

STATUSES, TRIGGERS = ("succeeded", "failed", "halted"), ("job", "event", "schedule")


@pytest.fixture
def agents(make_agent):
    agents = [make_agent(name=f"Agent {number}") for number in range(4)]
    for agent in agents[2:]:
        Agent.objects.filter(id=agent.id).update(project=make_project())
    return list(Agent.objects.select_related("project").order_by("name"))


def add_runs(run_specs):
    now = timezone.now()
    insert_rows(
        [
            Run(
                organization_id=agent.project.organization_id,
                project=agent.project,
                agent=agent,
                version_id=agent.version_id,
                status=status,
                trigger=trigger,
                created_at=now - timedelta(seconds=age),
                finished_at=now,
            )
            for agent, status, trigger, age in run_specs
        ]
    )


def count_rows_read(rows):
    def count_node_rows(node):
        row_count = node["Actual Rows"] + node.get("Rows Removed by Filter", 0)
        is_table = node.get("Relation Name") == "agents_run"
        return is_table * row_count * node["Actual Loops"] + sum(
            map(count_node_rows, node.get("Plans", []))
        )

    return count_node_rows(json.loads(rows.explain(format="json", analyze=True))[0]["Plan"])


def test_top_rows_match_plain_ordering_for_any_filters(agents):
    rng = random.Random(1)
    add_runs([*map(rng.choice, (agents, STATUSES, TRIGGERS, range(20)))] for _ in range(300))
    projects = [agent.project_id for agent in agents]
    equality_filters = [
        *({"project": ids} for ids in (projects, projects[1:3], [], [None, projects[3]])),
        *({"project": [projects[2]]}, {"agent": [agents[0].id]}, {"agent__project": projects[:1]}),
        *({"status": ["failed"]}, {"status": STATUSES[1:]}),
        *({"trigger": ["job"]}, {"trigger": TRIGGERS[1:]}),
        {"organization": [agents[3].project.organization_id]},
    ]
    conditions = [
        *(~Q(status="halted"), Q(trigger="job") | Q(status="failed"), Q(id__in=[])),
        Q(project__in=Agent.objects.filter(name="Agent 2").values("project")),
        Q(created_at__lt=timezone.now() - timedelta(seconds=10)),
    ]

    for _ in range(200):
        rows = Run.objects.filter(*rng.sample(conditions, rng.randrange(2)))
        if rng.random() < 0.2:
            rows = Run.with_replays.filter(status="halted") | Run.with_replays.filter(trigger="job")
        expected, filters = rows, {}
        for added_filter in rng.sample(equality_filters, rng.randrange(4)):
            [(name, values)] = added_filter.items()
            expected = expected.filter(**{f"{name}__in": values})
            filters = intersect_filters(filters, added_filter)
        sign, count = rng.choice(["", "-"]), rng.choice([1, 7, 400])
        expected = expected.order_by(f"{sign}created_at", f"{sign}pk")[:count]

        assert list(select_top_rows(rows, f"{sign}created_at", count, filters)) == list(expected)


def test_rows_read_are_bounded_for_any_filters(agents):
    common_specs = [(agents[0], "succeeded", "job"), (agents[1], "failed", "event")]
    common_specs += [(agents[2], "halted", "job")]
    add_runs((*common_specs[age % 3], age) for age in range(6000))
    add_runs([(agents[0], "halted", "schedule", 9000), (agents[3], "failed", "job", 9000)])
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE agents_run")
    scopes = [{"project": [agents[0].project_id, agents[3].project_id]}, {"agent": [agents[0].id]}]
    statuses = [{}, *({"status": [status]} for status in STATUSES)]
    triggers = [{}, *({"trigger": [trigger]} for trigger in TRIGGERS)]

    for scope, status, trigger in product(scopes, statuses, triggers):
        filters = scope | status | trigger
        top_rows = select_top_rows(Run.objects.all(), "-created_at", 5, filters)

        assert count_rows_read(top_rows) < 50, filters


def test_index_is_scanned_backward_for_opposite_order(agent, submit_job):
    run = submit_job(agent)
    oldest = run.decisions.get()
    newest = Decision.objects.create(
        project=agent.project, agent=agent, run=run, outcome="coalesced"
    )

    decisions, filters = Decision.objects.all(), {"run": [run.id]}

    assert list(select_top_rows(decisions, "-created_at", 1, filters)) == [newest]
    assert list(select_top_rows(decisions, "created_at", 1, filters)) == [oldest]

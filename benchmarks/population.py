"""Bulk creation of organizations and agents. Import it after `Installation.set_up_django`."""

from datetime import datetime, timedelta
from itertools import cycle, islice
from uuid import UUID, uuid4

from django.db import transaction
from django.utils import timezone

from accounts.models import Project, User
from agents.models import Agent, AgentVersion, Schedule
from billing.models import Plan
from common.db.bulk import insert_rows
from tests.support.domain import make_project

ZONES = ("UTC", "America/New_York", "Europe/Paris", "Asia/Tokyo", "Australia/Sydney")
SETUP_MARGIN = timedelta(seconds=20)


def add_projects(count: int, *, concurrency_limit: int, hourly_limit: int) -> list[UUID]:
    """Create `count` projects, each in a new organization with the given limits."""
    plan = Plan.objects.create(
        name=uuid4(), max_concurrent_runs=concurrency_limit, max_runs_per_hour=hourly_limit
    )
    owner = User.objects.earliest("created_at")
    return [make_project(owner, plan).id for _ in range(count)]


def add_scheduled_agents(project_ids: list[UUID], count: int) -> datetime:
    """Distribute `count` hourly agents over `project_ids`, and return their first fire time."""
    fire_time = (timezone.now() + SETUP_MARGIN + timedelta(minutes=1)).replace(
        second=0, microsecond=0
    )
    cron_expression, owner = f"{fire_time.minute} * * * *", User.objects.earliest("created_at")
    projects = Project.objects.filter(id__in=project_ids)
    agents, schedules = [], []
    for project, zone in islice(zip(cycle(projects), cycle(ZONES)), count):
        agent = Agent(project=project, name="Scheduled", created_by=owner)
        agent.version = AgentVersion(
            agent=agent,
            number=1,
            code="def main(run): pass",
            schedule=cron_expression,
            timezone=zone,
        )
        agents.append(agent)
        foreign_keys = {"agent": agent, "organization_id": project.organization_id}
        schedules.append(
            Schedule(
                cron_expression=cron_expression,
                timezone=zone,
                next_fire_time=fire_time,
                **foreign_keys,
            )
        )
    with transaction.atomic():
        for rows in (agents, [agent.version for agent in agents], schedules):
            insert_rows(rows)
    return fire_time

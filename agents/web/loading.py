"""Object lookups by URL ID, with permission checks."""

from uuid import UUID

from django.http import HttpRequest
from django.shortcuts import get_object_or_404

from accounts.access import require_permission
from accounts.models import Permission
from accounts.web.callers import get_caller
from agents.models import Agent, Run
from agents.models.runs import LARGE_RUN_FIELDS


def load_agent(request: HttpRequest, id: UUID, permission: Permission) -> Agent:
    agents = Agent.objects.select_related("project__organization", "version")
    agent = get_object_or_404(agents, id=id)
    require_permission(get_caller(request), permission, agent.project)
    return agent


def load_run(request: HttpRequest, id: UUID, permission: Permission) -> Run:
    runs = Run.objects.select_related("project__organization", "agent").defer(*LARGE_RUN_FIELDS)
    run = get_object_or_404(runs, id=id)
    require_permission(get_caller(request), permission, run.project)
    return run

from typing import Any

from django import template

from accounts.access import get_permissions
from accounts.models import Project
from accounts.web.callers import get_caller
from agents.definitions.consent import list_withheld_secrets
from agents.models import Agent

register = template.Library()


@register.inclusion_tag(
    "agents/withheld_secrets.html", takes_context=True, name="show_withheld_secrets"
)
def render_withheld_secrets(
    context: template.RequestContext, scope: Agent | Project
) -> dict[str, Any]:
    """Render a notice for each unapproved host with bound secrets, for the agents in `scope`."""
    agents = (
        [scope]
        if isinstance(scope, Agent)
        else scope.agents.exclude(unapproved_hosts=[]).select_related("version").order_by("name")
    )
    secret_names: dict[tuple[Agent, str], list[str]] = {}
    for agent in agents:
        for host, secret in [] if agent.archived_at else list_withheld_secrets(agent):
            secret_names.setdefault((agent, host), []).append(secret.name)
    notices = [(agent, host, names) for (agent, host), names in secret_names.items()]
    if not notices:
        return {}
    project = scope.project if isinstance(scope, Agent) else scope
    permissions = get_permissions(get_caller(context.request), project)
    return {"notices": notices, "permissions": permissions}

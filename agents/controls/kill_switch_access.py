"""Permission checks for viewing, setting and clearing kill switches, for pages and the API."""

from django.core.exceptions import PermissionDenied
from django.db.models import Q, QuerySet

from accounts.access import Caller, filter_organizations, filter_projects, require_permission
from accounts.models import Organization, Permission
from agents.models import Agent, KillSwitch


def list_visible_switches(caller: Caller) -> QuerySet[KillSwitch]:
    """Return the kill switches that apply to agents which `caller` may read."""
    projects = filter_projects(caller, Permission.AGENT_READ)
    scope_filter = (
        Q(organization=None)
        | Q(organization__in=projects.values("organization"))
        | Q(organization__in=filter_organizations(caller, Permission.AGENT_READ))
    )
    switches = KillSwitch.objects.filter(
        Q(scope_filter, agent=None) | Q(agent__project__in=projects)
    )
    return switches.select_related("organization", "agent__project__organization")


def require_switch_permission(caller: Caller, target: Agent | Organization | None) -> None:
    """Require AGENT_WRITE on the agent's project or on the organization that is `target`.

    Always raise PermissionDenied if `target` is None, which means the installation.
    """
    if target is None:
        raise PermissionDenied("Staff set this kill switch. Only staff can lift it.")
    require_permission(
        caller, Permission.AGENT_WRITE, target.project if isinstance(target, Agent) else target
    )

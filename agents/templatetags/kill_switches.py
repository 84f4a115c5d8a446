from typing import Any

from django import template

from accounts.access import Caller, get_permissions_in_any_scope
from accounts.models import Permission, User
from agents.controls.kill_switch_access import list_visible_switches
from agents.models import KillSwitch

register = template.Library()


@register.inclusion_tag("agents/kill_switch_banner.html", name="kill_switch_banner")
def render_kill_switch_banner(user: User) -> dict[str, Any]:
    """Render the organization-wide and installation-wide kill switches that `user` can see.

    An agent's own switch is shown on its page.
    """
    caller = Caller(user)
    has_switches = KillSwitch.objects.filter(agent=None).exists()
    if has_switches and Permission.AGENT_READ in get_permissions_in_any_scope(caller):
        return {"switches": list_visible_switches(caller).filter(agent=None).order_by("created_at")}
    return {}

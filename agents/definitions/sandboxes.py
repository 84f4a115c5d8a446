"""Validates an agent's sandbox settings."""

from django.core.exceptions import ValidationError

from agents.models import AgentVersion
from common.outbound.hosts import matches_authority, normalize_host_pattern
from connections.actions.hosts import list_allowed_hosts


def clean_sandbox(version: AgentVersion, previous_version: AgentVersion | None) -> None:
    """Validate the profile and hosts that `version` adds relative to `previous_version`.

    Unchanged values are not checked against the allowlist or offered profiles, so they cannot block
    an unrelated edit.
    """
    profile = version.sandbox_profile
    if (
        profile
        and not profile.offered
        and not (previous_version and previous_version.sandbox_profile == profile)
    ):
        raise ValidationError({"sandbox_profile": f"The profile {profile} is no longer offered."})
    try:
        version.hosts = list(dict.fromkeys(map(normalize_host_pattern, version.hosts)))
    except ValidationError as error:
        raise ValidationError({"hosts": error}) from None
    if added_hosts := [
        host for host in version.hosts if not (previous_version and host in previous_version.hosts)
    ]:
        allowed_hosts = list_allowed_hosts(version.agent.project_id)
        if rejected_hosts := ", ".join(
            host for host in added_hosts if not matches_authority(allowed_hosts, host)
        ):
            remedy = "An approver or owner can allow hosts on its Connections page."
            raise ValidationError(
                {"hosts": f"The project does not allow {rejected_hosts}. {remedy}"}
            )

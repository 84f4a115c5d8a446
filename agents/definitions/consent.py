"""Agent settings that require an approver: `allow` on a sensitive tool, and bound secrets.

Consent is stored per agent and persists across edits until the setting is removed.
"""

from collections.abc import Collection, Iterable

from django.core.exceptions import ValidationError

from accounts.access import actor_has_permission
from accounts.models import Permission
from agents.models import Agent, AgentVersion, Gate
from audit.actors import Actor
from common.outbound import parse_url
from common.outbound.hosts import get_authority, matches_authority
from connections.models import ENDPOINT_PREFIX, MCP_PREFIX, BoundSecret

SENSITIVE_TOOLS = ("documents_publish", "documents_unpublish", "documents_delete", "web_fetch")
APPROVERS_DESCRIPTION = "an approver or owner (by API, with the attention.approve scope)"


def is_sensitive_tool(name: str) -> bool:
    return name in SENSITIVE_TOOLS or name.startswith((ENDPOINT_PREFIX, MCP_PREFIX))


def apply_consent_rules(agent: Agent, version: AgentVersion, actor: Actor) -> None:
    """Raise ValidationError if `version` adds a setting that `actor` cannot consent to.

    Otherwise update `agent.unapproved_hosts`, without saving. `agent.version` must still be the
    previous version.
    """
    previous = agent.version if agent.version_id else AgentVersion()
    newly_allowed_tools = [
        name
        for name, gate in sorted(version.tools.items())
        if is_sensitive_tool(name) and gate == Gate.ALLOW != previous.tools.get(name)
    ]
    approved_hosts = list_approved_hosts(previous.hosts, agent.unapproved_hosts)
    added_hosts = [
        host
        for host in version.hosts
        if host not in previous.hosts and not matches_authority(approved_hosts, host)
    ]
    unapproved_hosts = [host for host in agent.unapproved_hosts if host in version.hosts]
    if (newly_allowed_tools or added_hosts) and not actor_has_permission(
        actor, Permission.ATTENTION_APPROVE, agent.project
    ):
        unapproved_hosts += added_hosts
        errors = {
            "tools": [_describe_tool_error(newly_allowed_tools)] if newly_allowed_tools else [],
            "hosts": [
                f"The secret {secret.name} is bound to {host}, "
                f"so only {APPROVERS_DESCRIPTION} can add that "
                "host. Save without the host, then ask an approver to add it."
                for host, secret in _match_secrets(agent, added_hosts, version, unapproved_hosts)
            ],
        }
        if errors := {field: messages for field, messages in errors.items() if messages}:
            raise ValidationError(errors)
    agent.unapproved_hosts = unapproved_hosts


def list_approved_hosts(hosts: Iterable[str], unapproved_hosts: Collection[str]) -> list[str]:
    return [host for host in hosts if host not in unapproved_hosts]


def list_withheld_secrets(agent: Agent) -> list[tuple[str, BoundSecret]]:
    """Return (host, secret) for each secret that was bound after an editor had listed its host."""
    if not agent.unapproved_hosts:
        return []
    return _match_secrets(agent, agent.unapproved_hosts, agent.version, agent.unapproved_hosts)


def _match_secrets(
    agent: Agent, hosts: list[str], version: AgentVersion, unapproved_hosts: list[str]
) -> list[tuple[str, BoundSecret]]:
    """Pair each of `hosts` with its secrets, except those that an approved host also covers."""
    approved_hosts = list_approved_hosts(version.hosts, unapproved_hosts)
    secrets = BoundSecret.objects.filter(project=agent.project_id).order_by("name")
    authorities = [(get_authority(parse_url(secret.url)), secret) for secret in secrets]
    return [
        (host, secret)
        for authority, secret in authorities
        if not matches_authority(approved_hosts, authority)
        for host in hosts
        if matches_authority([host], authority)
    ]


def _describe_tool_error(tool_names: list[str]) -> str:
    return (
        f"Only {APPROVERS_DESCRIPTION} can set {', '.join(tool_names)} to allow. "
        "Choose confirm or approve, then ask an approver to change the gate."
    )

"""Creates, edits, enables, disables and archives agents."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from accounts.models import Project, User
from agents.definitions.consent import apply_consent_rules
from agents.definitions.sandboxes import clean_sandbox
from agents.models import Agent, AgentVersion, Gate, MinimumGate, Run
from agents.runs.finalization import cancel_run
from agents.runs.queues import list_runs_to_stop
from agents.triggers.synchronization import clean_triggers, sync_triggers
from audit.actors import Actor
from audit.trail import record_entry
from billing.accounts import get_account
from common.errors import ConflictError
from common.text import truncate_text


@transaction.atomic
def create_agent(
    project: Project,
    definition: Mapping[str, Any],
    *,
    enabled: bool = True,
    creator: User,
    actor: Actor,
) -> Agent:
    """Create an agent from `definition`, which contains a subset of DEFINITION_FIELDS.

    The caller must validate the tool names.
    """
    agent = Agent(project=project, enabled=enabled, created_by=creator)
    _add_version(agent, _build_version(agent, definition), number=1, actor=actor)
    _record_audit_entry(agent, "agent.created", actor, enabled=enabled, tools=agent.version.tools)
    return agent


@transaction.atomic
def edit_agent(
    agent: Agent, changes: Mapping[str, Any], *, base_version: int | None = None, actor: Actor
) -> Agent:
    """Create a new version if `changes` modifies the definition, and return the updated agent.

    Raise ConflictError if `base_version` is given and differs from the current version number.
    """
    agent = _lock_agent(agent)
    if base_version not in (None, agent.version.number):
        raise ConflictError(
            f"Version {agent.version.number} was just saved. Save again to merge it."
        )
    previous_definition = agent.version.definition
    version = _build_version(agent, {**previous_definition, **changes})
    changed_fields = [
        name for name, value in version.definition.items() if value != previous_definition[name]
    ]
    if changed_fields:
        _add_version(agent, version, number=agent.version.number + 1, actor=actor)
        _record_audit_entry(
            agent, "agent.edited", actor, changed=changed_fields, tools=version.tools
        )
    return agent


@transaction.atomic
def set_agent_enabled(agent: Agent, enabled: bool, *, actor: Actor) -> Agent:
    agent = _lock_agent(agent)
    if agent.enabled != enabled:
        agent.enabled = enabled
        sync_triggers(agent, reset_cursor=enabled)
        agent.save(update_fields=["enabled"])
        _record_audit_entry(agent, "agent.enabled" if enabled else "agent.disabled", actor)
    return agent


def archive_agent(agent: Agent, *, actor: Actor) -> Agent:
    """Archive `agent` and cancel its nonterminal runs. Its history is retained."""
    with transaction.atomic():
        agent = _lock_agent(agent)
        agent.enabled, agent.archived_at = False, timezone.now()
        sync_triggers(agent)
        agent.save(update_fields=["enabled", "archived_at"])
        _record_audit_entry(agent, "agent.archived", actor)
    for run in list_runs_to_stop(Run.with_replays.filter(agent=agent)):
        with suppress(ConflictError):  # The run finished concurrently.
            cancel_run(run, reason="The agent was archived.", actor=actor)
    return agent


@transaction.atomic
def restore_agent(agent: Agent, *, actor: Actor) -> Agent:
    """Unarchive `agent`, leaving it disabled."""
    if Agent.objects.filter(id=agent.id).exclude(archived_at=None).update(archived_at=None):
        _record_audit_entry(agent, "agent.restored", actor)
    agent.archived_at = None
    return agent


@transaction.atomic
def approve_host(agent: Agent, host: str, *, actor: Actor) -> Agent:
    """Allow `agent` to use the secrets bound to `host`, which an editor added."""
    agent = _lock_agent(agent)
    if host not in agent.version.hosts:
        host_list = ", ".join(agent.version.hosts) or "none"
        message = (
            f"The agent does not list {truncate_text(host, 80)!r}. Its hosts are: {host_list}."
        )
        raise ValidationError({"host": message})
    if host in agent.unapproved_hosts:
        agent.unapproved_hosts.remove(host)
        agent.save(update_fields=["unapproved_hosts"])
        _record_audit_entry(agent, "agent.host_approved", actor, host=host)
    return agent


@transaction.atomic
def set_minimum_gate(project: Project, tool: str, gate: Gate, *, actor: Actor) -> None:
    MinimumGate.objects.update_or_create(project=project, tool=tool, defaults={"gate": gate})
    record_entry(
        project.organization_id, "gate.set", actor=actor, project=project.id, tool=tool, gate=gate
    )


def _lock_agent(agent: Agent) -> Agent:
    # No join: it is evaluated before the lock is granted, so it would miss a concurrently added
    # version.
    agent = Agent.objects.select_for_update(no_key=True).get(id=agent.id)
    if agent.archived_at:
        raise ConflictError("This agent is archived. Restore it first.")
    return agent


def _build_version(agent: Agent, definition: Mapping[str, Any]) -> AgentVersion:
    version = AgentVersion(agent=agent, **definition)
    for name in ("prompt", "code"):
        text = getattr(version, name).removeprefix("\ufeff").replace("\r\n", "\n")
        setattr(version, name, text if text.strip() else "")
    version.full_clean(
        exclude=["agent", "number", "author"], validate_unique=False, validate_constraints=False
    )
    clean_triggers(version)
    clean_sandbox(version, agent.version if agent.version_id else None)
    if version.model:
        account = get_account(agent.project.organization_id)
        if account and not account.plan.is_model_allowed(version.model):
            raise ValidationError({"model": f"The plan does not include {version.model}."})
    return version


def _add_version(agent: Agent, version: AgentVersion, *, number: int, actor: Actor) -> None:
    apply_consent_rules(agent, version, actor)
    version.number, version.author = number, actor.name[:500]
    version.save(force_insert=True)
    agent.version, agent.name = version, version.name
    sync_triggers(agent)
    agent.save()


def _record_audit_entry(agent: Agent, action: str, actor: Actor, **data: Any) -> None:
    record_entry(
        agent.project.organization_id,
        action,
        actor=actor,
        agent=agent.id,
        agent_name=agent.name,
        version=agent.version.number,
        **data,
    )

"""Declarative configuration: creates or updates an agent, by name, to match a definition."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.db import connection, transaction

from accounts.models import Project, User
from agents.definitions.agents import create_agent, edit_agent, set_agent_enabled
from agents.models import Agent, AgentVersion
from audit.actors import Actor
from common.errors import ConflictError


@dataclass(frozen=True)
class ApplyResult:
    before: Agent | None
    after: Agent


@transaction.atomic
def apply_agent(
    project: Project,
    definition: Mapping[str, Any],
    *,
    enabled: bool | None = None,
    dry_run: bool = False,
    creator: User,
    actor: Actor,
) -> ApplyResult:
    """Create or update the agent named in `definition`.

    Omitted fields are reset to their defaults. If `enabled` is None, an existing agent keeps its
    enabled state.
    """
    name = _normalize_name(definition["name"])
    with connection.cursor() as cursor:
        # An advisory lock, because the row may not exist yet and must be created only once.
        cursor.execute(
            "SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [f"{project.id} {name}"]
        )
    names = project.agents.filter(archived_at=None).values_list("id", "name")
    ids = [id for id, agent_name in names if _normalize_name(agent_name) == name]
    matching_agents = list(project.agents.filter(id__in=ids).select_related("version"))
    if len(matching_agents) > 1:
        raise ConflictError(f"Several agents in {project} are named {name}. Rename all but one.")
    if matching_agents:
        fields = {**AgentVersion().definition, **definition, "name": matching_agents[0].name}
        agent = edit_agent(matching_agents[0], fields, actor=actor)
        if enabled is not None:
            agent = set_agent_enabled(agent, enabled, actor=actor)
    else:
        agent = create_agent(
            project, definition, enabled=enabled is not False, creator=creator, actor=actor
        )
    result = ApplyResult(matching_agents[0] if matching_agents else None, agent)
    if dry_run:
        # Load the version now, because the rollback discards a new one.
        _ = agent.version
        transaction.set_rollback(True)
    return result


def _normalize_name(name: str) -> str:
    """Normalize `name` to NFC and collapse whitespace, so visually identical names are equal."""
    return " ".join(unicodedata.normalize("NFC", name).split())

"""`corral apply`, `export` and `agents`."""

import sys
from argparse import Namespace
from typing import Any

from common.web.diffs import compare_texts
from corral.client.agent_files import AgentFile, read_agents, serialize_agents
from corral.client.connection import Connection
from corral.client.errors import APIError, ClientError
from corral.client.files import read_file
from corral.client.lookups import Row, fetch_agent, is_uuid, resolve_project_id, select_project
from corral.client.printing import format_value, print_json, print_line, print_table

DRY_RUN_LABELS = {
    "created": "would be created",
    "updated": "would be updated",
    "unchanged": "unchanged",
}


def apply_files(api: Connection, options: Namespace) -> None:
    agents = [agent for name in options.files for agent in read_agents(name, read_file(name))]
    _resolve_projects(api, agents, options.project)
    # Dry-run every definition first, so that an error in one file modifies no agent.
    outcomes = _apply_agents(api, agents, dry_run=True)
    if not options.dry_run:
        changed_indexes = [
            index for index, outcome in enumerate(outcomes) if outcome["action"] != "unchanged"
        ]
        applied = _apply_agents(api, [agents[index] for index in changed_indexes], dry_run=False)
        for index, outcome in zip(changed_indexes, applied, strict=True):
            outcomes[index] = outcome
    if options.json:
        return print_json(outcomes)
    for outcome in outcomes:
        action = DRY_RUN_LABELS[outcome["action"]] if options.dry_run else outcome["action"]
        print_line(f"{outcome['name']}: {action} (version {outcome['version']})")
        for change in outcome["changes"] if options.dry_run else ():
            print_line(_describe_change(**change))
    return None


def export_agents(api: Connection, options: Namespace) -> None:
    agents = [fetch_agent(api, name, options.project) for name in options.names]
    if not options.names:
        agents = _fetch_agents(api, options.project)
    names = {row["id"]: row["name"] for row in api.list("projects/")}
    labels = {id: name for id, name in names.items() if list(names.values()).count(name) == 1}
    definitions = [
        {"project": labels.get(agent["project"], agent["project"])}
        | api.get(f"agents/{agent['id']}/definition/")
        for agent in agents
    ]
    if options.json:
        print_json(definitions)
    else:
        sys.stdout.buffer.write(serialize_agents(definitions).encode())


def list_agents(api: Connection, options: Namespace) -> None:
    agents = _fetch_agents(api, options.project)
    if options.json:
        return print_json(agents)
    return print_table(
        ["ID", "NAME", "STATE", "VERSION", "SCHEDULE"],
        [
            [
                row["id"],
                row["name"],
                "on" if row["enabled"] else "off",
                row["version"],
                row["schedule"],
            ]
            for row in agents
        ],
    )


def _fetch_agents(api: Connection, project: str | None) -> list[Row]:
    agents = api.list("agents/", project=resolve_project_id(api, project))
    return sorted(agents, key=lambda agent: (agent["project"], agent["name"]))


def _resolve_projects(api: Connection, agents: list[AgentFile], project: str | None) -> None:
    """Set each agent's `project` field to a project ID, and reject duplicate definitions."""
    projects: list[Row] = []
    definitions: dict[tuple[str, str], AgentFile] = {}
    for agent in agents:
        project_reference = project or format_value(agent.fields.get("project", ""))
        if not is_uuid(project_reference):
            projects = projects or list(api.list("projects/"))
            try:
                project_reference = select_project(projects, project_reference)["id"]
            except ClientError as error:
                raise ClientError(agent.format_error("project", str(error))) from None
        agent.fields["project"] = project_reference
        name = format_value(agent.fields.get("name", "")).strip()
        first_definition = definitions.setdefault((project_reference.lower(), name), agent)
        if name and first_definition is not agent:
            location = f"{first_definition.name}, line {first_definition.lines['name']}"
            raise ClientError(
                agent.format_error("name", f"This agent is also defined in {location}.")
            )


def _apply_agents(api: Connection, agents: list[AgentFile], *, dry_run: bool) -> list[Row]:
    outcomes, error_messages = [], []
    for agent in agents:
        try:
            outcomes.append(api.post("agents/apply/", agent.fields, dry_run=format_value(dry_run)))
        except APIError as error:
            errors = error.problem.get("errors") or {"": [str(error)]}
            error_messages += [
                agent.format_error(path, text) for path in errors for text in errors[path]
            ]
    if error_messages:
        raise ClientError("\n".join(error_messages))
    return outcomes


def _describe_change(field: str, before: Any, after: Any) -> str:
    if field not in ("prompt", "code"):
        old, new = (format_value(value) or '""' for value in (before, after))
        return f"  {field}: {old} -> {new}"
    lines = compare_texts(before, after)
    return "\n    ".join([f"  {field}:", *(lines or ["Only line endings differ."])])

"""Resolution of project and agent names or IDs in command arguments."""

from typing import Any
from uuid import UUID

from corral.client.connection import Connection
from corral.client.errors import ClientError

Row = dict[str, Any]


def is_uuid(text: str) -> bool:
    try:
        return str(UUID(text)) == text.lower()
    except ValueError:
        return False


def parse_id(text: str, kind: str) -> str:
    if not is_uuid(text):
        raise ClientError(f"{text} is not the id of {kind}.")
    return text.lower()


def select_project(projects: list[Row], name_or_id: str | None) -> Row:
    """Return the project that matches `name_or_id`, or the only project if it is empty."""
    matches = [row for row in projects if not name_or_id or name_or_id in (row["id"], row["name"])]
    if len(matches) == 1:
        return matches[0]
    choices = ", ".join(f"{row['name']} ({row['id']})" for row in matches or projects)
    if not projects:
        raise ClientError("This token has access to no project.")
    if not matches:
        raise ClientError(f"There is no project named {name_or_id}. Choose from {choices}.")
    raise ClientError(f"Select a project with --project: {choices}.")


def resolve_project_id(api: Connection, name_or_id: str | None) -> str | None:
    return select_project(list(api.list("projects/")), name_or_id)["id"] if name_or_id else None


def fetch_agent(api: Connection, name_or_id: str, project: str | None) -> Row:
    """Return the agent that matches `name_or_id`. A name is looked up in `project`, if set."""
    if is_uuid(name_or_id):
        return dict(api.get(f"agents/{name_or_id.lower()}/"))
    query = {"name": name_or_id, "project": resolve_project_id(api, project)}
    matches = list(api.list("agents/", **query)) if name_or_id.strip() else []
    if not matches:
        raise ClientError(f"There is no agent named {name_or_id}. `corral agents` lists them.")
    if len(matches) > 1:
        ids = ", ".join(row["id"] for row in matches)
        raise ClientError(
            f"Several agents are named {name_or_id}. Pass --project, or an id: {ids}."
        )
    return matches[0]

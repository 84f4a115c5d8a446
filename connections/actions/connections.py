"""Creates, updates and deletes HTTP endpoints, MCP servers and bound secrets."""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction

from accounts.models import Project
from audit.actors import Actor
from audit.trail import record_entry
from common.errors import ConflictError
from common.outbound import OutboundBlockedError, parse_url
from common.outbound.masking import MIN_SECRET_LENGTH
from common.secrets import encrypt
from common.text import truncate_text
from connections.actions.basic_auth import resolve_basic_auth
from connections.actions.endpoints import validate_endpoint
from connections.models import BoundSecret, Connection, HttpEndpoint, McpServer

MAX_CONNECTIONS = 200
MAX_HEADERS = 20
MAX_HEADER_LENGTH = 8000
HEADER_NAME_PATTERN = re.compile(r"[A-Za-z0-9_.-]{1,100}")
RESERVED_HEADERS = {
    *("accept-encoding", "connection", "content-length", "expect", "host", "idempotency-key"),
    *("te", "transfer-encoding", "upgrade"),
}
CREDENTIAL_HEADERS = {"api-key", "authorization", "cookie", "proxy-authorization", "x-api-key"}
AUDIT_ACTION_PREFIXES = {HttpEndpoint: "endpoint", McpServer: "mcp_server", BoundSecret: "secret"}


@transaction.atomic
def create_connection[C: Connection](
    model_class: type[C], project: Project, fields: Mapping[str, Any], *, actor: Actor
) -> C:
    """Create a connection from `fields`: model fields, `secret_headers`, `username`, `password`."""
    Project.objects.select_for_update(no_key=True).get(id=project.id)
    names = list(
        model_class._default_manager.filter(project=project).values_list("name", flat=True)
    )
    label = model_class._meta.verbose_name
    if len(names) >= MAX_CONNECTIONS:
        raise ConflictError(f"The limit is {MAX_CONNECTIONS} {label}s per project. Delete one.")
    if fields.get("name") in names:
        message = f"Another {label} in this project is already named {fields['name']}."
        raise ValidationError({"name": message})
    connection = model_class(project=project)
    _save_connection(connection, _merge_basic_auth(connection, fields))
    record_connection_change(connection, "created", actor)
    return connection


@transaction.atomic
def edit_connection[C: Connection](connection: C, changes: Mapping[str, Any], *, actor: Actor) -> C:
    """Apply `changes` to `connection` and return the updated instance.

    `secret_headers` replaces the stored headers. Changing `url` clears them, so that they are never
    sent to the new URL.
    """
    connection = lock_connection(connection)
    if changes.get("name", connection.name) != connection.name:
        raise ValidationError({"name": "The name can't be changed, because agents refer to it."})
    changes = {
        name: value
        for name, value in _merge_basic_auth(connection, changes).items()
        if name == "secret_headers" or value != getattr(connection, name)
    }
    if "url" in changes and connection.secret_header_names:
        changes.setdefault("secret_headers", {})
    if changes:
        _save_connection(connection, changes)
        record_connection_change(connection, "edited", actor, changed=sorted(changes))
    return connection


@transaction.atomic
def delete_connection(connection: Connection, *, actor: Actor) -> None:
    connection = lock_connection(connection)
    record_connection_change(connection, "deleted", actor)
    connection.delete()


def lock_connection[C: Connection](connection: C) -> C:
    rows = type(connection)._default_manager.select_for_update(no_key=True)
    if locked := rows.filter(id=connection.id).first():
        return locked
    raise ConflictError(f"This {connection._meta.verbose_name} has been deleted.")


def build_basic_header(username: str, password: str) -> dict[str, str]:
    if len(password) < MIN_SECRET_LENGTH:
        raise ValidationError({"password": f"Enter at least {MIN_SECRET_LENGTH} characters."})
    if ":" in username:
        raise ValidationError({"username": "A user name can't contain a colon."})
    pair = f"{username}:{password}".encode()
    return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}


def _merge_basic_auth(connection: Connection, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return `fields` with `username` and `password` merged into `secret_headers`."""
    merged = {name: fields[name] for name in fields if name not in ("username", "password")}
    if len(merged) < len(fields):
        username, password, other_headers = resolve_basic_auth(connection, fields)
        headers = fields.get("secret_headers", other_headers)
        merged["secret_headers"] = headers | build_basic_header(username, password)
    return merged


def record_connection_change(connection: Connection, verb: str, actor: Actor, **data: Any) -> None:
    """Record an audit entry that includes only the URL's host, since its path may be secret."""
    record_entry(
        connection.project.organization_id,
        f"{AUDIT_ACTION_PREFIXES[type(connection)]}.{verb}",
        actor=actor,
        project=connection.project_id,
        name=connection.name,
        host=parse_url(connection.url).netloc.decode(),
        secret_headers=connection.secret_header_names,
        **data,
    )


def _save_connection(connection: Connection, fields: Mapping[str, Any]) -> None:
    for name, value in fields.items():
        if name == "secret_headers":
            headers = _clean_headers(name, value, MIN_SECRET_LENGTH)
            connection.secret_header_names = sorted(headers)
            connection.encrypted_headers = encrypt(json.dumps(headers)) if headers else ""
        else:
            setattr(connection, name, _clean_headers(name, value) if name == "headers" else value)
    connection.full_clean(exclude=["project"], validate_unique=False, validate_constraints=False)
    try:
        url = parse_url(connection.url)
    except OutboundBlockedError as error:
        raise ValidationError({"url": str(error)}) from None
    if isinstance(connection, HttpEndpoint):
        validate_endpoint(connection)
    if isinstance(connection, BoundSecret) and (url.query or url.fragment):
        raise ValidationError({"url": "Enter a URL prefix without a query or fragment."})
    connection.save()


def _clean_headers(field: str, headers: Any, min_length: int = 1) -> dict[str, str]:
    """Validate `headers` and return them with whitespace stripped.

    Error messages never quote a value or a malformed name, which may be a misplaced value.
    """

    def build_error(message: str) -> ValidationError:
        return ValidationError({field: message})

    if not isinstance(headers, dict) or not all(
        isinstance(value, str) for value in headers.values()
    ):
        raise build_error("Expected an object that maps header names to string values.")
    if len(headers) > MAX_HEADERS:
        raise build_error(f"There are {len(headers)} headers. The limit is {MAX_HEADERS}.")
    cleaned = {name.strip(): value.strip() for name, value in headers.items()}
    if len({name.lower() for name in cleaned}) < len(headers):
        raise build_error("A header name appears twice. Remove the duplicate.")
    for name, value in cleaned.items():
        if not HEADER_NAME_PATTERN.fullmatch(name):
            raise build_error("A header name can contain only letters, digits, - and _.")
        if name.lower() in RESERVED_HEADERS:
            raise build_error(f"The {name} header is reserved. Remove it.")
        if field == "headers" and name.lower() in CREDENTIAL_HEADERS:
            raise build_error(
                f"All members can read these headers. Move {name} to the secret headers."
            )
        if not (value.isascii() and value.isprintable()):
            raise build_error(f"The value of {truncate_text(name, 40)} must be one line of ASCII.")
        if not min_length <= len(value) <= MAX_HEADER_LENGTH:
            raise build_error(
                f"The value of {truncate_text(name, 40)} must have {min_length} to "
                f"{MAX_HEADER_LENGTH:,} characters."
            )
    return cleaned

"""Completes a partial update of a connection's Basic credentials from its stored headers."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError

from common.secrets import DecryptionError
from connections.models import Connection


def resolve_basic_auth(
    connection: Connection, fields: Mapping[str, Any]
) -> tuple[str, str, dict[str, str]]:
    """Return the user name, password and other secret headers that apply after `fields`.

    If `username` or `password` is missing from `fields`, its stored value is kept.
    If `fields` changes `url`, only the stored user name is kept.
    """
    username, password = fields.get("username"), fields.get("password")
    stored_headers = _read_stored_headers(connection, is_partial=None in (username, password))
    stored_authorization, other_headers = _split_authorization(stored_headers)
    stored_username, stored_password = _parse_basic_header(stored_authorization)
    if fields.get("url", connection.url) != connection.url:
        stored_password, other_headers = "", {}
    if username is None and stored_username is None and stored_authorization:
        message = (
            "The stored Authorization header has no user name and password. Enter both to "
            "replace it, or add the new token to the secret headers."
        )
        raise ValidationError({"username": message})
    if username is None:
        username = stored_username or ""
    return username, password or stored_password, other_headers


def would_drop_basic_auth(connection: Connection, new_headers: Mapping[str, str]) -> bool:
    """Return True if Basic credentials are stored and `new_headers` has no Authorization."""
    stored_authorization, _ = _split_authorization(
        _read_stored_headers(connection, is_partial=False)
    )
    has_password = bool(_parse_basic_header(stored_authorization)[1])
    return has_password and "authorization" not in {name.strip().lower() for name in new_headers}


def _read_stored_headers(connection: Connection, *, is_partial: bool) -> dict[str, str]:
    """Return the decrypted headers. If decryption fails, return {}, or raise if `is_partial`."""
    try:
        return connection.decrypt_headers()
    except DecryptionError as error:
        if is_partial:
            raise ValidationError(f"{error} Enter both the user name and the password.") from None
        return {}


def _split_authorization(headers: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Return the Authorization value, or "", and the remaining headers."""
    remaining = dict(headers)
    name = next((name for name in headers if name.lower() == "authorization"), "")
    return remaining.pop(name, ""), remaining


def _parse_basic_header(value: str) -> tuple[str | None, str]:
    """Return the user name and password, or (None, "") unless `value` is a Basic credential."""
    scheme, _, encoded = value.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            username, password = base64.b64decode(encoded).decode().split(":", 1)
            return username, password
    return None, ""

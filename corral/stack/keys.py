"""The installation's secret keys, which are generated only for an empty database."""

import os
import secrets
from pathlib import Path

import psycopg

from config.environment import KEYS_FILE, read_variables, write_variables
from corral.stack.errors import StackError

KEY_BYTES = {
    "CORRAL_SECRET_KEY": 32,
    "CORRAL_ENCRYPTION_KEY": 32,
    "CORRAL_AUDIT_KEY": 32,
    "CORRAL_INSTALLATION": 8,
}


def ensure_keys(directory: Path, database_url: str) -> dict[str, str]:
    """Return the keys from the environment or else `directory`, generating any that are missing."""
    path = directory / KEYS_FILE
    stored_keys = read_variables(path)
    keys = {name: os.environ.get(name) or stored_keys.get(name, "") for name in KEY_BYTES}
    new_keys = {name: secrets.token_hex(KEY_BYTES[name]) for name, key in keys.items() if not key}
    if has_tables(database_url) and new_keys:
        raise StackError(
            f"The database is already in use, but these keys are missing: {', '.join(new_keys)}. "
            "New keys could neither decrypt its secrets nor verify its audit trail. "
            f"Restore {path} from a backup, or set them in the environment."
        )
    if new_keys:
        write_variables(path, stored_keys | new_keys)
    return keys | new_keys


def has_tables(database_url: str) -> bool:
    try:
        with psycopg.connect(database_url, connect_timeout=10, autocommit=True) as connection:
            query = "SELECT 1 WHERE to_regclass('django_migrations') IS NOT NULL"
            return bool(connection.execute(query).rowcount)
    except psycopg.OperationalError as error:
        raise StackError(
            f"The Postgres at DATABASE_URL is unreachable: {error}\n"
            "Correct that variable, or unset it to get a private server."
        ) from error
    except psycopg.ProgrammingError:
        # The parser's error message would include the password.
        raise StackError(
            "DATABASE_URL is not of the form postgresql://USER:PASSWORD@HOST/NAME."
        ) from None

"""The data directory, and the environment files that configure commands for the local stack."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured
lazy from django.conf import settings  # Saves a third of the client's startup time.

KEYS_FILE = "keys.env"
STACK_FILE = "stack.env"


def get_data_dir() -> Path:
    """Return CORRAL_DATA_DIR, or `corral` under XDG_DATA_HOME (default `~/.local/share`)."""
    if configured_path := os.environ.get("CORRAL_DATA_DIR"):
        return Path(configured_path).expanduser().absolute()
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "corral"


def load_environment() -> None:
    """Set each unset environment variable from `KEYS_FILE` and `STACK_FILE`."""
    recorded = read_variables(get_data_dir() / KEYS_FILE) | read_variables(
        get_data_dir() / STACK_FILE
    )
    for name, value in recorded.items():
        if not os.environ.get(name):
            os.environ[name] = value


def require_settings() -> None:
    """Load Django's settings eagerly, and raise ImproperlyConfigured with a remedy on failure."""
    try:
        settings.INSTALLED_APPS  # noqa: B018
    except ImproperlyConfigured as error:
        if (get_data_dir() / STACK_FILE).exists():
            raise
        raise ImproperlyConfigured(
            f"{str(error).rstrip('.')}.\nNo local stack is running in {get_data_dir()}. To use "
            "one, start `corral up`, or set CORRAL_DATA_DIR to the data directory of a running "
            "stack."
        ) from error


def read_variables(path: Path) -> dict[str, str]:
    """Parse the shell-quoted NAME=value lines in `path`. Return {} if the file is missing."""
    try:
        assignments = shlex.split(os.fsdecode(path.read_bytes()), comments=True)
    except FileNotFoundError:
        return {}
    return {
        name: value for name, _, value in (assignment.partition("=") for assignment in assignments)
    }


def write_variables(path: Path, variables: Mapping[str, str]) -> None:
    """Atomically replace `path` with `variables`, using mode 0600."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".new")
    with os.fdopen(
        os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb"
    ) as file:
        file.writelines(
            os.fsencode(f"{name}={shlex.quote(value)}\n") for name, value in variables.items()
        )
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)

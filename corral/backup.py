"""`corral backup` and `corral restore`. docs/internals/storage-formats.md describes the archive.

Archives must stay restorable: a format change increments `FORMAT_VERSION`, and older versions
remain supported.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import django
from django.core.files import File
from django.core.files.storage import default_storage
from django.db import DatabaseError
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from config.environment import (
    KEYS_FILE,
    get_data_dir,
    read_variables,
    write_variables,
)
from corral.stack.errors import StackError
from corral.stack.keys import ensure_keys, has_tables
from corral.stack.servers import open_installation, run_temporary_servers
lazy from accounts.keys import require_keys
lazy from agents.runs.restore_hold import RESTORE_HOLD_REASON, set_restore_hold
lazy from common.storage.blobs import GRACE_PERIOD, list_referenced_names, list_stored_names
lazy from common.storage.garbage_collection import register_installation

FORMAT_VERSION = 1
MANIFEST_NAME, FILES_PREFIX, DATABASE_DUMP_NAME = "manifest.json", "files/", "database.dump"
REQUIRED_KEYS = ("CORRAL_ENCRYPTION_KEY", "CORRAL_AUDIT_KEY")


def create_backup(target: str) -> None:
    """Archive the running or stopped installation to `target`, a new file or `-` for stdout."""
    with open_installation(get_data_dir()):
        # With a wrong key, the archive would omit the correct key and reject it on restore.
        with suppress(DatabaseError):  # Migrations are pending, or `pg_dump` reports the outage.
            require_keys()
        with _wrap_storage_errors("backup"), _create_output(target) as output:
            missing = write_archive(output)
    if missing:
        raise StackError(
            f"The archive was written, but {len(missing):,} referenced files are missing from it, "
            f"such as {min(missing)}. They are not in storage. Run this command with the "
            "CORRAL_DATA_DIR "
            "and CORRAL_S3_BUCKET that Corral uses."
        )


def write_archive(output: IO[bytes]) -> set[str]:
    """Write the archive to `output`, and return the referenced blob names missing from storage."""
    started_at, temporary_directory = (
        time.time(),
        get_data_dir() if get_data_dir().exists() else None,
    )
    with tempfile.TemporaryFile(dir=temporary_directory) as dump:
        # A blob is stored before its referencing row is created, and is deleted only a grace period
        # after that row. Dumping the database first therefore misses no blob.
        _run_postgres_tool("pg_dump", "--format=custom", stdout=dump)
        referenced, confirmed = list_referenced_names()
        with tarfile.open(fileobj=output, mode="w|") as archive:
            _add_member(archive, MANIFEST_NAME, BytesIO(json.dumps(_build_manifest()).encode()))
            for name in list_stored_names():
                _add_stored_file(archive, name)
            if time.time() - started_at >= GRACE_PERIOD.total_seconds():
                raise StackError("The backup took over a day, so deleted files may be missing.")
            # Add the dump last, so that a truncated archive restores no database.
            _add_member(archive, DATABASE_DUMP_NAME, dump)
            stored = {name.removeprefix(FILES_PREFIX) for name in archive.getnames()}
    # An unconfirmed blob may never have been written, but if every referenced blob is missing,
    # storage is misconfigured.
    return confirmed - stored if referenced & stored else referenced


def restore_backup(source: str) -> None:
    """Restore an empty installation from `source`, an archive path or `-` for stdin."""
    directory = get_data_dir()
    with run_temporary_servers(directory):
        if has_tables(os.environ["DATABASE_URL"]):
            raise StackError(
                "This installation already has a database, which a restore never overwrites. "
                "Choose a new directory with --data-dir, or an empty database with DATABASE_URL."
            )
        members = _read_members(source, directory)
        _restore_keys(directory, _read_manifest(*next(members)))
        django.setup()
        for name, content in members:
            if name == DATABASE_DUMP_NAME:
                options = ("--single-transaction", "--no-owner", "--no-privileges")
                _run_postgres_tool("pg_restore", *options, stdin=content)
                set_restore_hold()
                print(RESTORE_HOLD_REASON)
                # Claim storage now, so that a source installation that shares the bucket deletes no
                # blob, even before this one starts.
                with _wrap_storage_errors("restore"):
                    register_installation()
                return
            with _wrap_storage_errors("restore"):
                default_storage.save(name.removeprefix(FILES_PREFIX), File(content))


def _build_manifest() -> dict[str, Any]:
    # A restored copy needs its own installation ID, or it would remove the source's containers.
    keys = read_variables(get_data_dir() / KEYS_FILE)
    keys.pop("CORRAL_INSTALLATION", None)
    return {
        "format": FORMAT_VERSION,
        "corral": version("corral"),
        "keys": {name: key for name, key in keys.items() if key == os.environ[name]},
        "fingerprints": {name: _compute_fingerprint(os.environ[name]) for name in REQUIRED_KEYS},
    }


def _read_manifest(name: str, content: IO[bytes]) -> dict[str, Any]:
    manifest: dict[str, Any] = json.load(content) if name == MANIFEST_NAME else {}
    if "fingerprints" not in manifest:
        raise StackError("This archive was not created by `corral backup`.")
    if manifest["format"] > FORMAT_VERSION:
        raise StackError(f"This archive needs Corral {manifest['corral']} or later.")
    return manifest


def _restore_keys(directory: Path, manifest: dict[str, Any]) -> None:
    for name, fingerprint in manifest["fingerprints"].items():
        if (
            _compute_fingerprint(os.environ.get(name) or manifest["keys"].get(name, ""))
            != fingerprint
        ):
            remedy = "Unset it" if name in manifest["keys"] else "Set it to the original key"
            raise StackError(f"{name} is not the key that this backup was made with. {remedy}.")
    stored_keys = read_variables(directory / KEYS_FILE)
    if any(
        name in stored_keys and stored_keys[name] != manifest["keys"].get(name)
        for name in REQUIRED_KEYS
    ):
        raise StackError(
            f"{directory / KEYS_FILE} has the keys of another installation, which a restore never "
            "overwrites. Choose a new directory with --data-dir."
        )
    write_variables(directory / KEYS_FILE, manifest["keys"])
    ensure_keys(directory, os.environ["DATABASE_URL"])


def _compute_fingerprint(key: str) -> str:
    return hashlib.sha256(f"backup:{key}".encode()).hexdigest()


@contextmanager
def _create_output(target: str) -> Iterator[IO[bytes]]:
    """Yield stdout for `-`, or else an owner-only temporary file renamed to `target` on success."""
    if target == "-":
        yield sys.stdout.buffer
        return
    path = Path(target)
    if path.exists():
        raise StackError(f"{target} already exists. Choose another file name.")
    with tempfile.NamedTemporaryFile(
        dir=path.parent, suffix=".part", delete=False
    ) as temporary_file:
        try:
            yield temporary_file
            temporary_file.flush()
            os.fsync(temporary_file.fileno())
            Path(temporary_file.name).rename(path)
        finally:
            Path(temporary_file.name).unlink(missing_ok=True)


@contextmanager
def _wrap_storage_errors(operation: str) -> Iterator[None]:
    errors: tuple[type[Exception], ...] = (OSError, *getattr(default_storage, "errors", ()))
    try:
        yield
    except errors as error:
        raise StackError(f"The {operation} failed: {error}") from error


def _add_stored_file(archive: tarfile.TarFile, name: str) -> None:
    """Add the blob `name` to `archive`. Skip it if it was deleted after being listed."""
    offset = archive.offset
    try:
        with default_storage.open(name) as content:
            _add_member(archive, FILES_PREFIX + name, content)
    except OSError:
        if archive.offset != offset or default_storage.exists(name):
            raise


def _add_member(archive: tarfile.TarFile, name: str, content: IO[bytes]) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode, member.mtime = content.seek(0, os.SEEK_END), 0o600, int(time.time())
    content.seek(0)
    archive.addfile(member, content)


def _read_members(source: str, temporary_directory: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the name and a complete temporary copy of each archive member.

    Callers stop at the database dump, so reaching the end of the archive raises StackError.
    """
    try:
        with (
            sys.stdin.buffer if source == "-" else Path(source).open("rb") as file,
            tarfile.open(fileobj=file, mode="r|*") as archive,
        ):
            for member in archive:
                with tempfile.TemporaryFile(dir=temporary_directory) as temporary_file:
                    shutil.copyfileobj(archive.extractfile(member) or BytesIO(), temporary_file)
                    temporary_file.seek(0)
                    yield member.name, temporary_file
    except OSError as error:
        raise StackError(f"Cannot read {source}: {error.strerror}.") from error
    except tarfile.TarError as error:
        raise StackError(f"{source} is truncated, corrupt or not a backup: {error}.") from error
    raise StackError(f"{source} is truncated: it has no database dump.")


def _run_postgres_tool(program: str, *options: str, **streams: Any) -> None:
    if not shutil.which(program):
        raise StackError(f"{program} is not installed (apt-get install postgresql-client).")
    parameters: dict[str, Any] = conninfo_to_dict(os.environ["DATABASE_URL"])
    # Pass the password in the environment, because other local users can read argv.
    password = {"PGPASSWORD": parameters.pop("password")} if "password" in parameters else {}
    command = [program, *options, f"--dbname={make_conninfo(**parameters)}"]
    if subprocess.run(command, env=os.environ | password, **streams).returncode:
        raise StackError(f"{program} failed. See the error above.")

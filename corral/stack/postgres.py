"""A private Postgres server that listens only on a Unix socket in an owner-only directory."""

import os
import pwd
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any

import psycopg

from corral.stack.data_directory import open_directory, try_lock
from corral.stack.errors import StackError
from corral.stack.process import Process, wait_until

INSTALL_HINT = "Install it (apt-get install postgresql), or set DATABASE_URL to an existing server."
OPTIONS = {
    "listen_addresses": "",
    "port": "5432",
    "unix_socket_permissions": "0700",
    "max_connections": "300",
    "log_checkpoints": "off",
    # Failed statements and error details can contain prompts.
    "log_min_messages": "log",
    "log_min_error_statement": "panic",
    "log_error_verbosity": "terse",
}


class Postgres(Process):
    """A server with its data and socket in `directory`, a path under a `shorten_path` result."""

    stop_signal = signal.SIGINT  # SIGTERM would wait for all clients to disconnect.
    stop_timeout = 60.0

    def __init__(self, directory: Path, *, durable: bool = True) -> None:
        super().__init__("postgres", log=directory.with_suffix(".log"), orphan_signal=signal.SIGINT)
        self.directory = directory
        self.durable = durable
        self.url = f"postgresql://corral@/corral?host={directory}&port=5432"

    def start(self) -> None:
        """Start the server, wait until it is ready, and create the database if it is missing."""
        bin_directory = self._get_bin_directory()
        user_options = _get_user_options()
        self.directory.mkdir(mode=0o700, exist_ok=True)
        if user_options:
            os.chown(self.directory, user_options["user"], user_options["group"])
        with open_directory(self.directory) as descriptor:
            self._remove_stale_lock_files(descriptor)
            # The server accesses `directory` through the descriptor, so that its user needs no
            # permission on parent directories, such as /root.
            descriptor_path = f"/proc/self/fd/{descriptor}"
            spawn_options = {"pass_fds": [descriptor], "cwd": "/", **user_options}
            if not (self.directory / "data").exists():
                self._create_cluster(bin_directory, descriptor_path, spawn_options)
            fsync = "on" if self.durable else "off"
            options = OPTIONS | {"unix_socket_directories": descriptor_path, "fsync": fsync}
            flags = [f"--{name}={value}" for name, value in options.items()]
            self._spawn_process(
                [str(bin_directory / "postgres"), "-D", f"{descriptor_path}/data", *flags],
                **spawn_options,
            )
        self._wait_until_ready(self._is_ready, timeout=300)
        with self._open_connection() as connection:
            if not connection.execute("SELECT 1 FROM pg_database WHERE datname='corral'").rowcount:
                connection.execute("CREATE DATABASE corral")

    def _remove_stale_lock_files(self, descriptor: int) -> None:
        # Every server process inherits the lock. Once it is acquired, PID files are stale, even if
        # another process has reused the PID.
        if not wait_until(lambda: try_lock(descriptor), self.stop_timeout):
            raise StackError(
                f"A previous Postgres still uses {self.directory.resolve()}. "
                "Stop the process named in its data/postmaster.pid, then try again."
            )
        for filename in ("data/postmaster.pid", ".s.PGSQL.5432.lock"):
            (self.directory / filename).unlink(missing_ok=True)

    def _create_cluster(
        self, bin_directory: Path, descriptor_path: str, spawn_options: dict[str, Any]
    ) -> None:
        temporary_directory = self.directory / "data.tmp"
        shutil.rmtree(temporary_directory, ignore_errors=True)
        command = [
            str(bin_directory / "initdb"),
            f"{descriptor_path}/data.tmp",
            "--username=corral",
            "--auth=trust",
        ]
        command += ["--encoding=UTF8", "--locale=C.UTF-8", *([] if self.durable else ["--no-sync"])]
        result = subprocess.run(command, capture_output=True, text=True, **spawn_options)
        if result.returncode:
            raise StackError(f"Postgres could not create its data directory:\n{result.stderr}")
        temporary_directory.rename(self.directory / "data")

    def _get_bin_directory(self) -> Path:
        """Return the binary directory of the version in `PG_VERSION`, or else of the newest one."""
        initdb_path = shutil.which("initdb")
        versions = {
            path.parent.parent.name: path.parent
            for path in Path("/usr/lib/postgresql").glob("*/bin/initdb")
        }
        version_file = self.directory / "data/PG_VERSION"
        if version_file.exists() and (
            bin_directory := versions.get(version_file.read_text().strip())
        ):
            return bin_directory
        if versions:
            return versions[max(versions, key=float)]
        if initdb_path:
            return Path(initdb_path).resolve().parent
        raise StackError(f"The Postgres server is not installed. {INSTALL_HINT}")

    def _open_connection(self) -> psycopg.Connection:
        return psycopg.connect(self.url, dbname="postgres", autocommit=True, connect_timeout=5)

    def _is_ready(self) -> bool:
        try:
            self._open_connection().close()
        except psycopg.OperationalError:
            return False
        return True


def _get_user_options() -> dict[str, Any]:
    """Return the Popen options that drop root privileges, as Postgres requires."""
    if os.geteuid() != 0:
        return {}
    try:
        user = pwd.getpwnam("postgres")
    except KeyError:
        raise StackError(
            f"Postgres cannot run as root, and there is no `postgres` account. {INSTALL_HINT}"
        ) from None
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

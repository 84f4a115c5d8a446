"""`corral up`: runs and supervises all Corral processes on one host."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import urlsplit

from config.environment import STACK_FILE, get_data_dir, write_variables
from corral.stack.data_directory import lock_data_directory
from corral.stack.errors import StackError
from corral.stack.image import prepare_image
from corral.stack.keys import ensure_keys
from corral.stack.ports import get_local_authority, require_free_port
from corral.stack.process import CORRAL_COMMAND, Process, stop_processes
from corral.stack.servers import run_servers
from corral.stack.supervisor import Supervisor
from sandbox import Engine, EngineError

READINESS_TIMEOUT_SECONDS = 180


def run_stack(host: str, port: int, web_workers: int) -> None:
    """Start and supervise all processes. On a termination signal, stop them in reverse order."""
    directory = get_data_dir()
    supervisor = Supervisor(directory, print_status)
    authority = get_local_authority(host, port)
    with ExitStack() as stack, stop_on_signal():
        stack.enter_context(lock_data_directory(directory))
        stack.callback(supervisor.pids_path.unlink, missing_ok=True)
        require_free_port(host, port)
        print_status(f"Starting Corral, with its data in {directory}")

        variables = {
            "CORRAL_URL": os.environ.get("CORRAL_URL") or f"http://{authority}",
            "CORRAL_SANDBOX_IMAGE": prepare_image(print_status),
            **stack.enter_context(run_servers(directory, supervisor.start)),
        }
        variables |= ensure_keys(directory, variables["DATABASE_URL"])
        write_variables(directory / STACK_FILE, variables | read_bucket_variables())
        stack.callback((directory / STACK_FILE).unlink, missing_ok=True)
        env = {
            **os.environ,
            **variables,
            "CORRAL_DATA_DIR": str(directory),
            "PYTHONUNBUFFERED": "1",
        }
        bootstrap_output = prepare_database(env)

        processes = build_processes(
            env, f"--host={host}", f"--port={port}", f"--workers={web_workers}"
        )
        stack.callback(remove_containers, variables["CORRAL_INSTALLATION"])
        stack.callback(stop_processes, processes)
        for process in processes:
            supervisor.start(process)
        wait_for_readiness(supervisor, authority, variables["CORRAL_URL"])
        print_status(f"Corral is ready at {variables['CORRAL_URL']} (Ctrl-C stops it)")
        print_status(
            bootstrap_output or f"For a sign-in link, run: {format_signin_command(directory)}"
        )
        while True:
            time.sleep(0.2)
            supervisor.restart_exited_processes()


def read_bucket_variables() -> dict[str, str]:
    """Return the S3 environment variables, if CORRAL_S3_BUCKET is set.

    Without them, a backup or prune started from another shell would use local storage.
    """
    prefixes = ("CORRAL_S3_", "AWS_") if os.environ.get("CORRAL_S3_BUCKET") else ()
    return {name: value for name, value in os.environ.items() if name.startswith(prefixes)}


def print_status(message: str) -> None:
    # A closed terminal or pipe must not interrupt supervising or stopping.
    with suppress(OSError):
        print(message, flush=True)


def format_signin_command(directory: Path) -> str:
    program = "corral" if shutil.which("corral") else Path(sys.executable).with_name("corral")
    data_dir_arguments = ["--data-dir", str(directory)] if os.environ.get("CORRAL_DATA_DIR") else []
    return shlex.join([str(program), "signin-link", *data_dir_arguments])


@contextmanager
def stop_on_signal() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGINT, SIGTERM and SIGHUP within the context.

    Afterward, ignore these signals so that shutdown completes.
    """
    signal_numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal_numbers.append(signal.SIGHUP)
    for signal_number in signal_numbers:
        signal.signal(signal_number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        print_status("Stopping Corral")
    finally:
        for signal_number in signal_numbers:
            signal.signal(signal_number, signal.SIG_IGN)


def prepare_database(env: dict[str, str]) -> str:
    """Run `corral prepare` with `env`, and return its stdout, which may contain a sign-in link."""
    result = subprocess.run(
        [*CORRAL_COMMAND, "prepare"],
        env=env,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    if result.returncode:
        raise StackError("The database could not be prepared. See the error above.")
    return result.stdout.strip()


def build_processes(env: dict[str, str], *web_options: str) -> list[Process]:
    return [
        # With SIGKILL, the web process would leave its child processes listening.
        Process(
            "web", [*CORRAL_COMMAND, "web", *web_options], env=env, orphan_signal=signal.SIGTERM
        ),
        Process("worker", [*CORRAL_COMMAND, "worker"], env=env),
        Process("control", [*CORRAL_COMMAND, "worker", "--control"], env=env),
        Process("beat", [*CORRAL_COMMAND, "beat"], env=env),
    ]


def wait_for_readiness(supervisor: Supervisor, authority: str, url: str) -> None:
    deadline = time.monotonic() + READINESS_TIMEOUT_SECONDS
    while failure_reason := probe_readiness(authority, url):
        if failing := supervisor.list_failing_processes():
            raise StackError(f"{' and '.join(failing)} failed to start. See the error above.")
        if time.monotonic() > deadline:
            raise StackError(
                f"Corral was not ready in {READINESS_TIMEOUT_SECONDS} s: {failure_reason}"
            )
        time.sleep(0.1)
        supervisor.restart_exited_processes()


def probe_readiness(authority: str, url: str) -> str | None:
    """Request /readyz from `authority`, and return the failure reason, or None if ready."""
    try:
        with closing(HTTPConnection(authority, timeout=10)) as connection:
            connection.request("GET", "/readyz", headers={"Host": urlsplit(url).netloc})
            response = connection.getresponse()
            if response.status == 200:
                return None
            return (
                f"/readyz returned {response.status} {response.read(500).decode(errors='replace')}"
            )
    except (OSError, HTTPException) as error:
        return f"the web process is unreachable ({error})"


def remove_containers(installation: str) -> None:
    """Remove all containers of `installation`, which a killed worker may have orphaned."""
    try:
        engine = Engine(installation)
        for container in engine.list_containers():
            engine.remove_container(container.id)
    except EngineError as error:
        print_status(f"Container cleanup failed and is retried at the next start: {error}")

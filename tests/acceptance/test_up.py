import os
import re
import signal
import stat
from pathlib import Path

import pytest

from sandbox import Engine
from tests.support.stack import Stack, build_clean_env, get_free_port, run_corral
from tests.support.waiting import wait_for

INCREMENT_PROGRAM = "def main(run):\n    return run.shell(f'echo $(({run.input} + 1))').stdout"
SLEEP_PROGRAM = "def main(run):\n    run.shell('sleep 600')"


@pytest.fixture(scope="module")
def _module_stack():
    with Stack(directory_name=f"a folder's {'very ' * 20}long name") as stack:
        yield stack


def run_increment_agent(stack):
    run = stack.api.wait_for_run(
        stack.api.start_run(stack.api.create_agent(code=INCREMENT_PROGRAM), 41)
    )
    return run["status"], run["result"]


def list_processes(stack):
    """Return the PIDs of all running processes started for `stack`, including descendants."""
    marker = f"CORRAL_DATA_DIR={stack.data_directory}".encode()
    server_directories = {stack.data_directory / "postgres/data", stack.data_directory / "redis"}
    pids = set()
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if (entry / "cwd").readlink() in server_directories or marker in (
                entry / "environ"
            ).read_bytes():
                pids.add(int(entry.name))
        except OSError:
            continue
    return pids


def is_ready(stack):
    try:
        return stack.api.get("/readyz").status_code == 200
    except OSError:
        return False


def test_first_start_prints_valid_sign_in_link(stack):
    pattern = rf"(?s)Corral is ready at {stack.url}.*?{stack.url}(/\S+)"
    link = wait_for(lambda: re.search(pattern, stack.log))[1]

    assert stack.api.get(link).status_code == 200
    assert "Traceback" not in stack.log


def test_keys_and_server_directories_have_owner_only_permissions(stack):
    names = [".", "postgres", "redis", "keys.env", "stack.env", "owner-token"]
    modes = [stat.S_IMODE((stack.data_directory / name).stat().st_mode) for name in names]

    assert modes == [0o700] * 3 + [0o600] * 3
    assert stat.S_IMODE(stack.temporary_directory.stat().st_mode) == 0o700


def test_commands_locate_stack_through_data_directory(stack):
    assert stack.url in stack.run_command("signin-link")

    check_statuses = dict(line.split()[1::-1] for line in stack.run_command("doctor").splitlines())
    assert check_statuses.pop("model") == "note"
    assert set(check_statuses.values()) == {"ok"}


def test_second_stack_in_same_data_directory_is_rejected(stack):
    result = run_corral("up", "--port", get_free_port(), env=stack.env)

    assert result.returncode == 1
    assert (
        f"already running in {stack.data_directory}, as process {stack.process.pid}"
        in result.stderr
    )
    assert {"stack.env", "pids"} <= {path.name for path in stack.data_directory.iterdir()}


def test_second_stack_on_same_port_is_rejected(stack, tmp_path):
    result = run_corral("up", "--port", stack.port, "--data-dir", tmp_path, env=build_clean_env())

    assert result.returncode == 1
    assert f"Port {stack.port} is in use" in result.stderr


def test_killed_processes_are_restarted_and_runs_succeed(stack):
    original_pids = stack.pids
    assert set(original_pids) == {"postgres", "redis", "web", "worker", "control", "beat"}

    for pid in original_pids.values():
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: all(stack.pids[name] != pid for name, pid in original_pids.items()), 60)
    wait_for(lambda: is_ready(stack), 60)

    assert run_increment_agent(stack) == ("succeeded", "42\n")


def test_killed_supervisor_leaves_no_processes_and_restart_preserves_data(stack):
    agent = stack.api.create_agent(code=INCREMENT_PROGRAM)
    keys = (stack.data_directory / "keys.env").read_text()
    assert set(stack.pids.values()) <= list_processes(stack)

    stack.process.kill()
    wait_for(lambda: not list_processes(stack))
    stack.port = get_free_port()
    stack.start()

    assert stack.api.get(f"agents/{agent['id']}/").status_code == 200
    assert (stack.data_directory / "keys.env").read_text() == keys
    assert stack.url in stack.run_command("signin-link")


def test_sigint_during_run_leaves_no_process_or_container(stack):
    run = stack.api.start_run(stack.api.create_agent(code=SLEEP_PROGRAM))
    wait_for(lambda: stack.api.get(f"runs/{run['id']}/").json()["status"] == "running")
    engine = Engine(stack.installation)
    wait_for(engine.list_containers)

    stack.process.send_signal(signal.SIGINT)

    assert stack.process.wait(60) == 0
    assert not list_processes(stack)
    wait_for(lambda: not engine.list_containers())


def test_missing_keys_are_not_regenerated_for_existing_database(stack):
    stack.stop()
    backup = (stack.data_directory / "keys.env").rename(stack.temporary_directory / "backup.env")

    result = run_corral("up", "--port", stack.port, env=stack.env)

    assert result.returncode == 1
    assert "CORRAL_ENCRYPTION_KEY" in result.stderr
    assert "from a backup" in result.stderr
    assert not (stack.data_directory / "keys.env").exists()
    assert not list_processes(stack)
    backup.rename(stack.data_directory / "keys.env")

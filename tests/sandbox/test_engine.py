import signal
import subprocess
import sys
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pytest

from sandbox import (
    DEFAULT_IMAGE,
    Engine,
    EngineError,
    Profile,
    SandboxLostError,
    Workspace,
    boot,
)
from sandbox.channel import PING_INTERVAL_SECONDS

WORKER_SCRIPT = """
import sys
from sandbox import Engine, Profile, Workspace
sandbox = Engine(sys.argv[1], float(sys.argv[2])).start_sandbox(Profile(), "worker")
sandbox.start("def main(run): run.now()", {}, Workspace(None))
sandbox.receive_turn()
sandbox.run_tool("shell", {"command": "echo; sleep 600"}, lambda _: print(sandbox.id, flush=True))
"""


def list_container_ids(engine):
    return {container.id for container in engine.list_containers()}


def test_destroy_unblocks_thread_and_removes_container(engine, guest, start_command, wait_until):
    command = start_command(guest.sandbox, "echo; sleep 600")
    guest.sandbox.destroy()
    guest.sandbox.destroy()
    assert isinstance(command.exception(30), SandboxLostError)
    wait_until(lambda: guest.sandbox.id not in list_container_ids(engine))
    with pytest.raises(SandboxLostError):
        guest.sandbox.send_result("0", {})


def test_destroy_removes_unresponsive_guest(engine, launch_program, wait_until):
    source = "import ctypes\ndef main(run): run.step('a', 'b', {}); ctypes.PyDLL(None).sleep(600)"
    sandbox = launch_program(source).sandbox
    sandbox.receive_turn()
    sandbox.send_result("0", {})
    sandbox.destroy()
    wait_until(lambda: sandbox.id not in list_container_ids(engine))


def test_killed_container_raises_sandbox_lost(launch_program, docker_api, start_command):
    guest = launch_program(memory_mb=64)
    assert guest.run_shell("tail /dev/zero")["limit"] == "memory"
    command = start_command(guest.sandbox, "echo; sleep 600")
    docker_api.kill(guest.sandbox.id)
    assert isinstance(command.exception(30), SandboxLostError)


@pytest.mark.parametrize(
    ("signal_number", "ping_timeout"), [(signal.SIGKILL, 600), (signal.SIGSTOP, 3)]
)
def test_container_exits_when_worker_is_killed_or_stopped(
    engine, wait_until, signal_number, ping_timeout
):
    command = [sys.executable, "-c", WORKER_SCRIPT, engine.installation, str(ping_timeout)]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as worker:
        try:
            container_id = worker.stdout.readline().strip()
            assert container_id in list_container_ids(engine)
            worker.send_signal(signal_number)
            wait_until(lambda: container_id not in list_container_ids(engine))
        finally:
            worker.kill()


def test_pings_keep_idle_guest_alive_while_another_is_paused(engine, guest, docker_api, store):
    docker_api.pause(guest.sandbox.id)
    ping_timeout = PING_INTERVAL_SECONDS + 2
    sandbox = Engine(engine.installation, ping_timeout).start_sandbox(Profile(), "worker")
    source = f"import time\ndef main(run): time.sleep({ping_timeout + 0.5}); return 'alive'"
    sandbox.start(source, {}, Workspace(store))
    assert sandbox.receive_turn().result == "alive"
    sandbox.destroy()


def test_list_containers_filters_by_installation(engine, guest, docker_api):
    other_engine = Engine(f"{engine.installation}-other")
    labels = {"corral.installation": other_engine.installation, "corral.owner": "crashed"}
    docker_api.create_container(DEFAULT_IMAGE, "true", labels=labels)
    [foreign_container] = other_engine.list_containers()
    assert foreign_container.id not in list_container_ids(engine)
    other_engine.remove_container(foreign_container.id)
    other_engine.remove_container(foreign_container.id)
    assert other_engine.list_containers() == []
    assert (foreign_container.owner, foreign_container.running) == ("crashed", False)
    [own_container] = [
        container for container in engine.list_containers() if container.id == guest.sandbox.id
    ]
    assert (own_container.owner, own_container.running) == ("tests", True)
    assert own_container.created <= datetime.now(UTC)


def test_unreachable_engine_raises_error_then_recovers(engine, monkeypatch, tmp_path):
    engine.check_availability(Profile())
    with monkeypatch.context() as outage:
        outage.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
        with pytest.raises(EngineError, match="Start it, or set DOCKER_HOST"):
            engine.check_availability()
    engine.check_availability()


@pytest.mark.parametrize(
    ("profile", "expected_message"),
    [
        (Profile(image="corral-absent:1"), "corral image"),
        (Profile(runtime="absent"), "runtime"),
    ],
)
def test_missing_image_or_runtime_raises_engine_error(engine, profile, expected_message):
    with pytest.raises(EngineError, match=expected_message):
        engine.check_availability(profile)
    with pytest.raises(EngineError, match=expected_message):
        engine.start_sandbox(profile, "unserved")
    assert "unserved" not in {container.owner for container in engine.list_containers()}


def test_guest_boots_from_source_on_bytecode_mismatch(launch_program, monkeypatch):
    monkeypatch.setattr(boot, "build_payload", partial(boot.build_payload, b"other"))

    assert launch_program(processes=64).get_output("echo hello") == "hello\n"

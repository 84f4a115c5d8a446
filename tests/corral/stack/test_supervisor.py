import signal

from hypothesis import given, settings
from hypothesis import strategies as st

from config.environment import read_variables
from corral.stack.process import Process
from corral.stack.supervisor import MAX_RESTART_DELAY, Supervisor, compute_restart_delay
from tests.support.waiting import wait_for


def test_exited_process_is_restarted_and_pid_file_is_updated(tmp_path):
    messages = []
    supervisor = Supervisor(tmp_path, messages.append)
    process = Process("sleeper", ["sleep", "600"])
    supervisor.start(process)
    original_pid = process.pid

    process.kill()
    supervisor.restart_exited_processes()

    assert process.is_running()
    assert process.pid != original_pid
    assert read_variables(tmp_path / "pids") == {"sleeper": str(process.pid)}
    assert messages == ["sleeper exited with status -9; restarting it"]
    process.stop()


def test_repeatedly_exiting_process_is_listed_as_failing(tmp_path):
    supervisor = Supervisor(tmp_path, print)
    supervisor.start(Process("quitter", ["false"]))

    assert wait_for(
        lambda: supervisor.restart_exited_processes() or supervisor.list_failing_processes()
    ) == ["quitter"]


def test_process_ignoring_sigterm_is_killed_after_timeout(tmp_path):
    log = tmp_path / "log"
    process = Process("stubborn", ["sh", "-c", "trap '' TERM; echo deaf; sleep 600"], log=log)
    process.stop_timeout = 0.05
    process.start()
    wait_for(process.read_log)

    process.stop()

    assert process.exit_code == -signal.SIGKILL


@settings(derandomize=True)
@given(st.integers(1, 10**6))
def test_restart_delay_is_monotonic_and_bounded(exit_count):
    assert (
        0
        <= compute_restart_delay(exit_count)
        <= compute_restart_delay(exit_count + 1)
        <= MAX_RESTART_DELAY
    )

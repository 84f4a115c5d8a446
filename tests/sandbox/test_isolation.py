import pytest

from sandbox import SandboxLostError


def test_commands_are_unprivileged_and_cannot_escalate(shared_guest):
    lines = shared_guest.get_output("cat /proc/self/status").splitlines()
    status = {key: value.split() for key, _, value in (line.partition(":") for line in lines)}
    assert set(status["Uid"] + status["Gid"]) == {"1000"}
    assert {int(status[key][0], 16) for key in ("CapPrm", "CapEff", "CapBnd", "CapAmb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])


def test_loopback_is_the_only_network_interface(shared_guest):
    assert shared_guest.run_python("import socket; print(socket.if_nameindex())") == "[(1, 'lo')]\n"


def test_localhost_resolves(shared_guest):
    code = "import socket; print(socket.getaddrinfo('localhost', 80))"
    assert "127.0.0.1" in shared_guest.run_python(code)


def test_root_is_read_only_and_writable_directories_allow_exec(shared_guest):
    assert "Read-only file system" in shared_guest.run_shell("touch /var/tmp/file")["stderr"]
    command = "for d in /tmp ~ .; do cp /bin/echo $d/say && $d/say ok; done"
    assert shared_guest.get_output(command) == "ok\n" * 3


def test_container_has_no_mounts_or_log_driver(shared_guest, docker_api):
    details = docker_api.inspect_container(shared_guest.sandbox.id)
    assert details["Mounts"] == []
    assert details["HostConfig"]["LogConfig"]["Type"] == "none"


def test_worker_environment_is_not_inherited(launch_program, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "canary")
    source = """
        import os
        def main(run):
            return repr(os.environ) + run.shell("env").stdout
    """
    environment = launch_program(source, processes=99).run_to_completion().result
    assert "PYTHONHASHSEED=0" in environment
    assert "canary" not in environment


def test_sandboxes_do_not_share_files_or_processes(launch_program):
    first, second = launch_program(), launch_program()
    first.get_output("touch secret /tmp/secret ~/secret /dev/shm/secret; sleep 777 &")
    assert second.get_output("find /workspace /tmp /home /dev/shm -name secret") == ""
    assert second.run_shell("pgrep sleep")["exit_code"] == 1


def test_commands_cannot_access_channel(shared_guest):
    for command in ("ls /proc/1/fd", "echo x >/proc/1/fd/4", "cat /proc/1/mem /proc/1/environ"):
        assert "Permission denied" in shared_guest.run_shell(command)["stderr"]
    assert shared_guest.get_output("ls /proc/self/fd").split() == ["0", "1", "2", "3"]
    assert shared_guest.get_output("cat") == ""


def test_commands_cannot_kill_the_guest(guest):
    guest.run_shell("kill -9 -1; pkill -9 -f python; for n in $(seq 64); do kill -$n 1; done")
    assert guest.get_output("echo alive") == "alive\n"


def test_pkill_python_does_not_kill_program(launch_program):
    source = "def main(run): run.shell('pkill -9 -f python; pkill -9 python3'); return 'alive'"
    assert launch_program(source).run_to_completion().result == "alive"


def test_program_killed_by_command_raises_sandbox_lost(launch_program):
    with pytest.raises(SandboxLostError):
        launch_program("def main(run): run.shell('kill -9 -1')").run_to_completion()


def test_program_cannot_access_channel(launch_program):
    source = """
        import os
        def main(run):
            try:
                return os.listdir("/proc/1/fd")
            except PermissionError:
                return [os.getpid() > 1, os.readlink("/proc/self/fd/0")]
    """
    assert launch_program(source).run_to_completion().result == [True, "/dev/null"]

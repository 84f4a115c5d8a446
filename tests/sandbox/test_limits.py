import pytest

from sandbox import Profile, SandboxViolationError


def test_binary_output_is_decoded_with_replacement(shared_guest):
    assert shared_guest.get_output(r"printf 'a\0\377\376b'") == "a\0\ufffd\ufffdb"


def test_long_output_keeps_its_head_and_tail(shared_guest):
    result = shared_guest.run_shell("seq 200000")
    assert result["stdout"].startswith("1\n2\n")
    assert result["stdout"].endswith("199999\n200000\n")
    assert len(result["stdout"]) < 66_000
    assert (result["truncated"], result["stdout_bytes"]) == (True, 1_288_895)


def test_infinite_output_is_truncated_and_times_out(shared_guest):
    excerpts = []
    arguments = {"command": "yes", "timeout_seconds": 1}
    result = shared_guest.sandbox.run_tool("shell", arguments, excerpts.append)
    assert (result["timed_out"], result["truncated"], result["exit_code"]) == (True, True, 137)
    assert excerpts
    assert all(len(output.text) <= 64 * 1024 for output in excerpts)


def test_fork_bomb_hits_process_limit_and_is_killed(launch_program, shared_guest, wait_until):
    guest = launch_program(processes=32)
    result = guest.run_shell("bomb() { bomb | bomb & }; bomb; sleep 60", timeout_seconds=1.5)
    assert result["limit"] == "processes"
    wait_until(lambda: guest.run_shell("pgrep -c bash").get("stdout") == "1\n")
    assert shared_guest.get_output("echo unharmed") == "unharmed\n"


def test_sandbox_recovers_from_process_limit(launch_program):
    source = """
        import subprocess
        def main(run):
            children = []
            try:
                while True:
                    children.append(subprocess.Popen(["sleep", "600"]))
            except BlockingIOError:
                refusal = run.step("tool", "shell", {"command": "true"})
            for child in children:
                child.wait()
            return refusal["limit"], run.shell("echo again").stdout
    """
    assert launch_program(source, processes=16).run_to_completion().result == [
        "processes",
        "again\n",
    ]


def test_full_disk_is_reported_and_corrupts_no_file(launch_program):
    guest = launch_program(disk_mb=4)
    guest.get_output("echo precious >notes")
    assert guest.run_shell("cat /dev/zero >fill")["limit"] == "disk"
    edit = guest.sandbox.run_tool("edit_file", {"path": "notes", "old": "p", "new": "x" * 9000})
    assert edit["limit"] == "disk"
    assert guest.run_shell("rm fill; cat notes") == {
        "stdout": "precious\n",
        "stderr": "",
        "exit_code": 0,
    }


def test_oom_kills_only_the_command(launch_program):
    guest = launch_program(memory_mb=64)
    result = guest.run_shell("tail /dev/zero")
    assert (result["limit"], result["exit_code"]) == ("memory", 137)
    assert guest.get_output("echo alive") == "alive\n"


@pytest.mark.parametrize(
    "statement",
    [
        "return len(b'x' * 2**29)",
        "return [str(number) for number in range(10**9)]",
        "__import__('time').sleep(0.3); open('/tmp/fill', 'wb').writelines([bytes(4096)] * 2**16)",
    ],
)
def test_program_over_memory_limit_raises_violation(launch_program, statement):
    guest = launch_program(f"def main(run):\n print('begin')\n {statement}", memory_mb=64)
    with pytest.raises(SandboxViolationError, match="memory limit of 64 MB"):
        guest.run_to_completion()
    assert guest.log.render() == "begin\n"


def test_oom_scores_rank_commands_then_program_then_supervisor(guest):
    scores = guest.get_output("cat /proc/{self,$(pgrep corral-agent),1}/oom_score_adj")
    assert scores.split() == ["1000", "400", "300"]


@pytest.mark.parametrize(
    ("code", "limit"),
    [
        ("open('sparse', 'w').truncate(2**40)", "size limit of 512 MB"),
        ("for n in range(100_001): os.mknod(str(n))", "100,000 files and directories"),
        ("for _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)", "bytes for one path"),
    ],
)
def test_workspace_limit_error_names_the_limit(guest, code, limit):
    guest.run_python(f"import os\n{code}")
    with pytest.raises(SandboxViolationError, match=limit):
        guest.sandbox.save_files()
    assert guest.workspace.list_entries() == []


def test_total_stored_bytes_per_run_are_limited(launch_program):
    guest = launch_program(disk_mb=1)
    for _ in range(8):
        guest.get_output("head -c 1000000 /dev/urandom >file")
        assert guest.sandbox.save_files()
    guest.get_output("head -c 1000000 /dev/urandom >file")
    with pytest.raises(SandboxViolationError, match="8 MB stored"):
        guest.sandbox.save_files()


@pytest.mark.parametrize("field", ["memory_mb", "cpus", "disk_mb", "processes"])
def test_profile_rejects_zero_limit(field):
    with pytest.raises(ValueError, match=field):
        Profile(**{field: 0})

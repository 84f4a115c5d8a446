import pytest
from jsonschema import Draft202012Validator

from sandbox import SANDBOX_TOOLS


@pytest.fixture
def run_tool(shared_guest):
    def run_tool(name, **arguments):
        Draft202012Validator(SANDBOX_TOOLS[name].parameters).validate(arguments)
        return shared_guest.sandbox.run_tool(name, arguments)

    return run_tool


def test_shell_result_omits_optional_fields(run_tool):
    result = run_tool("shell", command="pwd; echo oops >&2; exit 3")
    assert result == {"stdout": "/workspace\n", "stderr": "oops\n", "exit_code": 3}


def test_background_child_does_not_block_command_or_get_sigpipe(guest):
    guest.get_output("mkfifo /tmp/go /tmp/done; (cat /tmp/go; seq 99999 && echo ok >/tmp/done) &")
    assert guest.get_output("echo >/tmp/go; cat /tmp/done") == "ok\n"


def test_orphans_are_reaped(guest, wait_until):
    guest.get_output("for n in 1 2 3; do (true &); done")
    expected = ["python3", "corral-agent", "bash", "ps"]
    wait_until(lambda: guest.get_output("ps -eo comm=").split() == expected)


def test_output_is_streamed_while_command_runs(guest, start_command):
    assert not start_command(guest.sandbox, "echo early; sleep 600").done()


def test_read_file_supports_offset_and_limit(run_tool):
    assert run_tool("write_file", path="new/folder/a.txt", content="é\r\ntwo\nthree") == {
        "size": 13
    }
    assert run_tool("read_file", path="new/folder/a.txt") == {"content": "é\r\ntwo\nthree"}
    page = run_tool("read_file", path="/workspace/new/folder/a.txt", offset=2, limit=1)
    assert page == {"content": "two\n", "next_offset": 3}


def test_read_file_paginates_without_data_loss(run_tool):
    run_tool("shell", command="seq 70000 >long")
    first_page = run_tool("read_file", path="long")
    second_page = run_tool("read_file", path="long", offset=first_page["next_offset"])
    assert first_page["truncated"]
    assert first_page["content"] + second_page["content"] == "".join(
        f"{n}\n" for n in range(1, 70001)
    )


def test_edit_file_preserves_other_bytes_and_mode(run_tool, shared_guest):
    run_tool("shell", command=r"printf '\357\273\277one\r\ntwo\r\n\377\r\n' >dos; chmod 750 dos")
    run_tool("edit_file", path="dos", old="one\ntwo", new="1\n2\n3")
    shared_guest.get_output(r"printf '\357\273\2771\r\n2\r\n3\r\n\377\r\n' | cmp - dos")
    assert shared_guest.get_output("stat -c %a dos") == "750\n"


def test_list_files_is_sorted_and_bounded(run_tool):
    run_tool(
        "shell", command="mkdir -p few/c many; echo >few/b; ln -s b few/a; touch many/{1..1001}"
    )
    assert run_tool("list_files", path="few")["entries"] == [
        {"name": "a", "kind": "symlink"},
        {"name": "b", "kind": "file", "size": 1},
        {"name": "c", "kind": "directory"},
    ]
    large_listing = run_tool("list_files", path="many")
    assert (len(large_listing["entries"]), large_listing["truncated"], large_listing["total"]) == (
        1000,
        True,
        1001,
    )


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("read_file", {"path": "missing"}, "missing: No such file"),
        ("read_file", {"path": "/dev/zero"}, "not a regular file"),
        ("read_file", {"path": "pipe"}, "not a regular file"),
        ("read_file", {"path": "wide"}, "Line 1 of wide is over"),
        ("read_file", {"path": "a\0b"}, "null character"),
        ("write_file", {"path": "/etc/file", "content": ""}, "Read-only"),
        ("write_file", {"path": "text", "content": "\ud800"}, "surrogates"),
        ("edit_file", {"path": "text", "old": "b", "new": ""}, "does not occur"),
        ("edit_file", {"path": "text", "old": "aa", "new": ""}, "more than once"),
        ("list_files", {"path": "text"}, "Not a directory"),
        ("shell", {"command": "a\0b"}, "null byte"),
        ("shell", {"command": "#" * 200_000}, "Put it in a file"),
    ],
)
def test_tool_failure_returns_error_result(run_tool, name, arguments, error):
    run_tool("shell", command="mkfifo pipe; echo aaa >text; truncate -s 1M wide")
    assert error in run_tool(name, **arguments)["error"]


def test_commands_use_utf_8_locale(shared_guest):
    assert shared_guest.get_output("word=żółw; echo ${#word} ${word^^}; locale charmap") == (
        "4 ŻÓŁW\nUTF-8\n"
    )


def test_default_git_identity_can_be_overridden(guest):
    commit = "git commit -q --allow-empty -m message && git log -1 --format=%an"
    assert guest.get_output(f"git init -q 2>/dev/null; {commit}") == "Corral agent\n"
    assert guest.get_output(f"git config --global user.name Builder; {commit}") == "Builder\n"

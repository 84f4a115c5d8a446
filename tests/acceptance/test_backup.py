import gzip
import tarfile

import pytest

from config.environment import KEYS_FILE, STACK_FILE, read_variables, write_variables
from tests.support.manual import read_example, split_commands
from tests.support.stack import HttpApiClient, Stack, build_clean_env, run_corral
from tests.support.waiting import wait_for

PROGRAM = """
def main(run):
    run.shell("head -c 200000 /dev/urandom > noise; sha256sum noise > sums")
    run.set_state("cursor", {"page": 7})
    run.confirm("Go on?")
    return run.shell("sha256sum -c sums").stdout
"""
BACKUP_ARGV, RESTORE_ARGV = split_commands(read_example("docs/backups.md", "corral backup"))
[RELEASE_ARGV] = split_commands(read_example("docs/backups.md", "corral release --data-dir"))


def substitute_paths(arguments, archive, data_directory=None):
    return [
        {"corral.tar": archive, "/srv/corral": data_directory}.get(argument, argument)
        for argument in arguments
    ]


@pytest.fixture(scope="module")
def source_stack(tmp_path_factory):
    """A stopped installation with a waiting run, and an archive created while it was running."""
    with Stack() as stack:
        api = stack.api
        stack.run = api.start_run(api.create_agent(code=PROGRAM))
        wait_for(lambda: api.get(f"runs/{stack.run['id']}/").json()["status"] == "waiting")
        stack.archive = tmp_path_factory.mktemp("backup") / "corral.tar"
        stack.run_command(*substitute_paths(BACKUP_ARGV, stack.archive))
        stack_file_content = (stack.data_directory / STACK_FILE).read_text()
        stack.stop()
        (stack.data_directory / STACK_FILE).write_text(
            stack_file_content
        )  # Simulate a power failure.
        yield stack


@pytest.fixture
def restore_archive(tmp_path):
    env = build_clean_env(CORRAL_DATA_DIR=tmp_path / "data")
    return lambda archive, **variables: run_corral("restore", archive, env=env | variables)


def test_restored_backup_resumes_waiting_run_and_passes_audit_verification(source_stack):
    restored_stack = Stack()
    assert "corral release" in restored_stack.run_command(
        *substitute_paths(RESTORE_ARGV, source_stack.archive, restored_stack.data_directory)
    )
    assert (restored_stack.data_directory / "files/keepers" / restored_stack.installation).exists()

    with restored_stack:
        api = HttpApiClient(restored_stack.url, source_stack.api.token)
        [interrupt] = api.get(f"interrupts/?run={source_stack.run['id']}").json()["results"]
        assert api.post(f"interrupts/{interrupt['id']}/approve/", {}).status_code == 200
        assert api.get(f"runs/{source_stack.run['id']}/").json()["status"] == "queued"
        [entry] = api.get(f"agents/{source_stack.run['agent']}/state/").json()["results"]
        assert (entry["key"], entry["value"]) == ("cursor", {"page": 7})
        assert "corral release" in restored_stack.run_command("doctor")

        restored_stack.run_command(
            *substitute_paths(RELEASE_ARGV, source_stack.archive, restored_stack.data_directory)
        )
        assert api.wait_for_run(source_stack.run)["result"] == "noise: OK\n"
        restored_stack.run_command("verify_audit")
        assert restored_stack.installation != source_stack.installation


def test_stopped_installation_rejects_changed_key_until_accepted(source_stack):
    def run_with_key(key, *arguments):
        return run_corral(*arguments, env=source_stack.env | {"CORRAL_ENCRYPTION_KEY": key})

    refused = run_with_key("new", "up", f"--port={source_stack.port}")
    accepted = run_with_key("new", "accept-key", "CORRAL_ENCRYPTION_KEY")
    source_stack.run_command("accept-key", "CORRAL_ENCRYPTION_KEY")

    assert (refused.returncode, "corral accept-key" in refused.stderr) == (1, True)
    assert (accepted.returncode, accepted.stderr) == (0, "")


def test_backup_of_stopped_installation_creates_owner_only_file(source_stack, tmp_path):
    source_stack.run_command("backup", tmp_path / "stopped.tar")

    assert (tmp_path / "stopped.tar").stat().st_mode & 0o777 == 0o600
    with (
        tarfile.open(tmp_path / "stopped.tar") as stopped,
        tarfile.open(source_stack.archive) as live,
    ):
        assert stopped.getnames() == live.getnames()


def test_existing_archive_and_database_are_not_overwritten(source_stack):
    for command, message in {"backup": "already exists", "restore": "never overwrites"}.items():
        result = run_corral(command, source_stack.archive, env=source_stack.env)

        assert (result.returncode, message in result.stderr) == (1, True), result.stderr


def test_restore_succeeds_after_rejected_archive(source_stack, restore_archive, tmp_path):
    archive_bytes = source_stack.archive.read_bytes()
    (tmp_path / "cut.tar").write_bytes(archive_bytes[: len(archive_bytes) * 3 // 4])
    (tmp_path / "whole.tar.gz").write_bytes(gzip.compress(archive_bytes))

    assert "truncated" in restore_archive(tmp_path / "cut.tar").stderr
    assert (
        "CORRAL_AUDIT_KEY is not"
        in restore_archive(source_stack.archive, CORRAL_AUDIT_KEY="other").stderr
    )
    assert restore_archive(tmp_path / "whole.tar.gz").returncode == 0


def test_restore_does_not_overwrite_keys_of_another_installation(
    source_stack, restore_archive, tmp_path
):
    path, keys = tmp_path / "data" / KEYS_FILE, {"CORRAL_ENCRYPTION_KEY": "the only copy"}
    write_variables(path, keys)

    assert "keys of another installation" in restore_archive(source_stack.archive).stderr
    assert read_variables(path) == keys

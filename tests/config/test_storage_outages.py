"""Reporting of full disks and rejected writes by /readyz, `corral doctor` and agent diagnosis."""

import errno
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from django.db import connection

from agents.triggers.diagnosis import diagnose_agent
from common.probes import (
    DISK_FULL,
    POSTGRES_DISK_FULL,
    POSTGRES_READ_ONLY,
    check_disk,
    connect_to_postgres,
)
from common.redis import get_redis
from tests.support.api import read_problem
from tests.support.model_server import build_text_turn
from tests.support.stack import run_corral


@pytest.fixture
def small_disk():
    directory = Path(tempfile.mkdtemp(prefix="corral-disk-"))
    options = "size=16m,nr_inodes=200"
    command = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", directory]
    if subprocess.run(command, capture_output=True).returncode:
        directory.rmdir()
        pytest.skip("Mounting a tmpfs needs CAP_SYS_ADMIN.")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)
    directory.rmdir()


def fill_disk(directory):
    with (directory / "filler").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(directory).free)


@pytest.fixture
def assert_outage_reported(client, agent, service_env):
    def assert_outage_reported(check_name, cause, **variables):
        response = client.get("/readyz")
        assert (response.status_code, response.json()["causes"]) == (503, {check_name: cause})
        blockers = [finding for finding in diagnose_agent(agent) if finding.level == "blocked"]
        assert any(cause in finding.detail for finding in blockers)
        doctor = run_corral("doctor", env=service_env | variables)
        assert f"FAIL  {check_name:<12}{cause}" in doctor.stdout

    return assert_outage_reported


@contextmanager
def set_database_parameter(name, value):
    """Set the parameter `name` to `value` for new connections. Reset it and the pool on exit."""
    with connect_to_postgres() as database:
        database.execute(f"ALTER DATABASE corral SET {name} = {value}")
        try:
            yield
        finally:
            database.execute(f"ALTER DATABASE corral RESET {name}")
            connection.close()
            connection.close_pool()


def test_full_media_disk_is_reported(small_disk, settings, assert_outage_reported, api, project):
    settings.DATA_DIR, settings.MEDIA_ROOT = small_disk, small_disk / "files"
    assert check_disk() is None

    fill_disk(small_disk)

    assert_outage_reported("disk", DISK_FULL, CORRAL_DATA_DIR=str(small_disk))
    with Path(__file__).open("rb") as file:
        response = api.client.post("/api/v1/media/", {"project": project.id, "file": file})
    assert DISK_FULL in read_problem(response, 503)["detail"]


def test_run_that_cannot_save_files_stays_queued_until_disk_has_space(
    small_disk, settings, connect_model, model_server, run_agent, execute_due_runs
):
    def fill_disk_and_reply(request):
        fill_disk(small_disk)
        return build_text_turn("Go on.")

    settings.DATA_DIR, settings.MEDIA_ROOT = small_disk, small_disk / "files"
    connect_model()
    model_server.respond = fill_disk_and_reply
    code = """
        def main(run):
            run.model("Begin.")
            return run.shell("seq 50000 > large; wc -l < large").stdout
    """

    run = run_agent(code)
    assert (run.status, run.attempt_count) == ("queued", 1)

    (small_disk / "filler").unlink()
    run = execute_due_runs(run)
    assert (run.status, run.result) == ("succeeded", "50000\n")


def test_inode_exhaustion_on_separate_media_mount_is_reported(small_disk, tmp_path):
    (tmp_path / "files").symlink_to(small_disk)
    for index in range(os.statvfs(small_disk).f_favail):
        (small_disk / str(index)).touch()

    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        (small_disk / "last").touch()
    assert "no inodes" in check_disk(tmp_path).remedy


def test_full_postgres_disk_is_reported(small_disk, services, assert_outage_reported):
    owner = (services.postgres.directory / "data").stat()
    os.chown(small_disk, owner.st_uid, owner.st_gid)
    with connect_to_postgres() as database:
        database.execute(f"CREATE TABLESPACE small LOCATION '{small_disk}'")
        try:
            with set_database_parameter("temp_tablespaces", "small"):
                fill_disk(small_disk)
                assert_outage_reported("postgres", POSTGRES_DISK_FULL)
        finally:
            database.execute("DROP TABLESPACE small")


def test_read_only_postgres_is_reported(assert_outage_reported):
    with set_database_parameter("default_transaction_read_only", "on"):
        assert_outage_reported("postgres", POSTGRES_READ_ONLY)


def test_redis_write_rejection_is_reported(assert_outage_reported):
    get_redis().config_set("maxmemory", 1)
    try:
        assert_outage_reported("redis", "Redis rejects writes.")
    finally:
        get_redis().config_set("maxmemory", 0)

"""A worker claims no runs if its host lacks available memory or cgroup controllers."""

import json
import subprocess
import sys

import pytest

from agents.models import Process
from agents.runtime import host_memory
from sandbox import Engine, MissingCgroupError, Profile
from tests.support.http_server import MockResponse
from tests.support.waiting import wait_for


def test_worker_claims_no_run_while_host_memory_is_low(
    agent, submit_job, execute_due_runs, tmp_path, monkeypatch
):
    meminfo = tmp_path / "meminfo"
    meminfo.write_text("MemTotal: 8388608 kB\nMemFree: 1 kB\nMemAvailable: 800000 kB\n")
    monkeypatch.setattr(host_memory, "MEMINFO_PATH", meminfo)
    run = submit_job(agent)

    assert execute_due_runs(run).status == "queued"
    assert "less than 10% of 8,192 MB" in wait_for(lambda: Process.objects.get().last_error)
    monkeypatch.undo()
    assert execute_due_runs(run).status == "succeeded"


@pytest.fixture
def rootless_engine_url(start_http_server):
    info = {"ApiVersion": "1.41", "MemoryLimit": False, "PidsLimit": False, "CpuCfsQuota": True}
    server = start_http_server(lambda request: MockResponse(json.dumps(info).encode()))
    return server.url.replace("http://", "tcp://")


def test_sandbox_start_fails_without_cgroup_controllers(rootless_engine_url, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", rootless_engine_url)

    with pytest.raises(MissingCgroupError, match="cgroup controllers: memory, pids"):
        Engine("test").start_sandbox(Profile(), "worker")


def test_worker_start_fails_without_cgroup_controllers(rootless_engine_url, service_env):
    environment = service_env | {"DOCKER_HOST": rootless_engine_url}
    command = [sys.executable, "-m", "corral", "worker"]

    worker = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

    assert worker.returncode == 1
    assert "cgroup controllers: memory, pids" in worker.stderr

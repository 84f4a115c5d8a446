"""Tests of the Compose stack on substitute base images: `script/test -m compose -n0`."""

import json
import os
import shutil
import ssl
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import pytest

from tests.support.stack import HttpApiClient, get_free_port
from tests.support.waiting import wait_for

pytestmark = pytest.mark.compose

ROOT = Path(__file__).parents[2]
IMAGES = {name: f"corral-stand-in-{name}" for name in ("python", "postgres", "redis")}
SLEEP_PROGRAM = (
    "def main(run): return run.shell('head -c 99999 /dev/urandom > f; sleep 3; id -u').stdout"
)


def run_command(*command, **options):
    result = subprocess.run(command, cwd=ROOT, capture_output=True, **options)
    assert result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace")
    return result.stdout


@pytest.fixture(scope="module")
def image(sandbox_image, tmp_path_factory):
    context = tmp_path_factory.mktemp("stand-ins")
    shutil.copy(ssl.get_default_verify_paths().cafile, context / "ca-certificates.crt")
    ignored = shutil.ignore_patterns("site-packages", "test", "*.a")
    shutil.copytree(sys.base_prefix, context / "python", symlinks=True, ignore=ignored)
    build = ["docker", "build", "--network=host"]
    for name, tag in IMAGES.items():
        dockerfile = Path(__file__).with_name("stand-ins.Dockerfile")
        run_command(*build, f"--file={dockerfile}", f"--target={name}", f"--tag={tag}", context)
    run_command(
        *build, f"--build-arg=PYTHON_IMAGE={IMAGES['python']}", "--tag=corral-under-test", "."
    )
    return "corral-under-test"


class Compose:
    def __init__(self, image):
        self.name = f"corral-test-{uuid4().hex[:8]}"
        self.port = get_free_port()
        self.env = {name: value for name, value in os.environ.items() if "CORRAL" not in name}
        self.env |= {f"{name.upper()}_IMAGE": tag for name, tag in IMAGES.items()}
        self.env |= {"CORRAL_IMAGE": image, "CORRAL_PORT": str(self.port)}

    def __call__(self, *argv, **options):
        return run_command("docker", "compose", f"-p={self.name}", *argv, env=self.env, **options)

    def build_api_client(self, token):
        return HttpApiClient(f"http://127.0.0.1:{self.port}", token)


@pytest.fixture
def make_compose(image):
    stacks = []
    yield lambda: stacks.append(Compose(image)) or stacks[-1]
    for compose in stacks:
        print(compose("logs").decode())
        compose("down", "--volumes")


def test_two_workers_share_runs_and_backup_restores_to_new_stack(make_compose, tmp_path):
    compose = make_compose()
    compose("up", "--detach", "--wait", "--scale=worker=2")
    token = compose("exec", "-T", "web", "cat", "/data/owner-token").decode()
    api = compose.build_api_client(token)
    agent = api.create_agent(code=SLEEP_PROGRAM)

    runs = [api.wait_for_run(run) for run in [api.start_run(agent) for _ in range(12)]]

    assert {(run["status"], run["result"]) for run in runs} == {("succeeded", "1000\n")}
    for index in (1, 2):
        log = compose("logs", "--no-log-prefix", f"--index={index}", "worker").splitlines()
        assert {json.loads(line).get("run") for line in log} & {run["id"] for run in runs}
    for service in ("web", "control", "beat"):
        compose("exec", "-T", service, "test", "!", "-e", "/run/docker.sock")

    archive = compose("exec", "-T", "web", "corral", "backup", "-")
    restored = make_compose()
    restored("run", "--rm", "-T", "migrate", "corral", "restore", "-", input=archive)
    restored("up", "--detach", "--wait")
    restored("exec", "-T", "web", "corral", "release")
    api = restored.build_api_client(token)
    assert api.get(f"runs/{runs[0]['id']}/").json() == runs[0]
    wait_for(lambda: api.get("/readyz").status_code == 200)
    assert api.wait_for_run(api.start_run(agent))["status"] == "succeeded"

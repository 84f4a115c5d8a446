import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.stack import Stack, build_clean_env

ROOT = Path(__file__).parents[2]
PACKAGES = {path.parent.name for path in ROOT.glob("*/__init__.py")}
APPS = PACKAGES - {"benchmarks", "corral", "tests"} | {"examples"}
UV = [sys.executable, "-m", "uv"]
CODE = "def main(run):\n    return {'sum': run.shell('echo $((6 * 7))').stdout.strip()}"


def run_command(*command, cwd=ROOT):
    result = subprocess.run(command, cwd=cwd, env=build_clean_env(), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def sources():
    """The tracked and untracked files of the working tree that Git does not ignore."""
    names = run_command(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", "-z"
    ).split("\0")
    return [name for name in names if (ROOT / name).is_file()]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run_command(
        sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={directory}"
    )
    return next(directory.glob("*.whl"))


@pytest.fixture
def repository(sources, tmp_path):
    directory = tmp_path / "repository"
    for name in sources:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name)
    git = ["git", "-c", "user.name=Owner", "-c", "user.email=owner@example.com"]
    for git_arguments in (
        ["init"],
        ["add", "."],
        ["commit", "--no-gpg-sign", "--message=Snapshot"],
    ):
        run_command(*git, *git_arguments, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    directory = tmp_path_factory.mktemp("venv")
    run_command(*UV, "venv", f"--python={sys.executable}", directory)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture
def install_requirement(venv):
    """Yield a function that installs `requirement` in `venv` and returns the `corral` command.

    Corral is uninstalled after each test.
    """

    def install_requirement(requirement):
        run_command(
            *UV, "pip", "install", f"--python={venv}", "--constraint=constraints.txt", requirement
        )
        return [venv / "bin/corral"]

    yield install_requirement
    run_command(*UV, "pip", "uninstall", f"--python={venv}", "corral")


def check_installation(command):
    with Stack(command=command, env={"PYTHONDONTWRITEBYTECODE": ""}) as stack:
        run = stack.api.wait_for_run(stack.api.start_run(stack.api.create_agent(code=CODE)))
        assert (run["status"], run["result"]) == ("succeeded", {"sum": "42"})
        assert stack.api.get("/static/admin/css/base.css").status_code == 200


def test_wheel_contains_all_app_files_under_one_top_level_package(wheel, sources):
    with zipfile.ZipFile(wheel) as archive:
        packaged_paths = {name for name in archive.namelist() if ".dist-info/" not in name}

    assert packaged_paths == {name for name in sources if name.startswith("corral/")} | {
        f"corral/apps/{name}" for name in sources if name.split("/")[0] in APPS
    }


def test_wheel_install_runs_agent_in_clean_environment(wheel, install_requirement):
    check_installation(install_requirement(wheel))


def test_git_url_install_runs_agent(repository, install_requirement):
    check_installation(install_requirement(f"git+{repository.as_uri()}"))

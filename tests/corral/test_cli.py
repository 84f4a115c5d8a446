from importlib.metadata import version

import pytest

from tests.support.stack import build_clean_env, get_free_port, run_corral


@pytest.fixture
def env(tmp_path):
    return build_clean_env(CORRAL_DATA_DIR=tmp_path / "data")


def test_help_and_version_need_no_configuration(env):
    assert run_corral("--version", env=env).stdout == f"corral {version('corral')}\n"
    for command in ("up", "web", "worker", "beat", "signin-link", "doctor"):
        assert command in run_corral("--help", env=env).stdout


@pytest.mark.parametrize("command", ["web", "worker", "beat", "signin-link", "migrate"])
def test_unconfigured_command_prints_remedy_without_traceback(command, env):
    result = run_corral(command, env=env)

    assert result.returncode == 1
    assert "corral up" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("port", ["0", "65536", "eighty"])
def test_invalid_port_error_names_option(port, env):
    result = run_corral("up", "--port", port, env=env)

    assert result.returncode == 2
    assert f"--port: '{port}' is not a port number" in result.stderr


def test_up_rejects_data_directory_that_is_regular_file(env, tmp_path):
    (tmp_path / "data").touch()

    result = run_corral("up", env=env)

    assert result.returncode == 1
    assert f"Cannot use {tmp_path}/data as the data directory" in result.stderr


@pytest.mark.parametrize(
    ("variable", "value", "expected_error"),
    [
        ("DATABASE_URL", "postgresql:///corral?host={}", "Postgres at DATABASE_URL is unreachable"),
        ("DATABASE_URL", "mysql://user:hunter2@/corral", "DATABASE_URL is not of the form"),
        ("REDIS_URL", "unix://{}/absent.sock", "Redis at REDIS_URL is unreachable"),
        ("DOCKER_HOST", "unix://{}/absent.sock", "docker"),
    ],
)
def test_up_reports_unusable_dependency(variable, value, expected_error, service_env, env):
    overrides = {name: service_env[name] for name in ("DATABASE_URL", "REDIS_URL")}
    overrides[variable] = value.format(service_env["CORRAL_DATA_DIR"])

    result = run_corral("up", "--port", get_free_port(), env=env | overrides)

    assert result.returncode == 1
    assert expected_error in result.stderr
    assert "Traceback" not in result.stderr
    assert "hunter2" not in result.stderr

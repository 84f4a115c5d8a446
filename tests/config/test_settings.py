import re
import runpy
import secrets
from pathlib import Path

import pytest
from django.core.exceptions import ImproperlyConfigured

from tests.support.stack import run_corral

ROOT = Path(__file__).parents[2]


def test_deployment_checks_pass_with_https_url(service_env):
    env = service_env | {
        "CORRAL_URL": "https://corral.example.com",
        "CORRAL_SECRET_KEY": secrets.token_hex(32),
    }

    result = run_corral("check", "--deploy", "--fail-level=WARNING", env=env)

    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "setting",
    [
        "URL=corral.example.com",
        "WORKER_THREADS=0",
        "SILENCE_SECONDS=2m",
        "LOG_LEVEL=all",
        "DATABASE_CONNECTIONS=1",
    ],
)
def test_invalid_setting_error_names_variable(setting, monkeypatch):
    name, value = f"CORRAL_{setting}".split("=")
    monkeypatch.setenv(name, value)

    with pytest.raises(ImproperlyConfigured, match=f"{name} must"):
        runpy.run_path(ROOT / "config/settings.py")


def test_every_setting_is_documented():
    variable_names = set(re.findall(r'"(CORRAL_\w+)"', (ROOT / "config/settings.py").read_text()))

    assert (
        variable_names - set(re.findall(r"CORRAL_\w+", (ROOT / "docs/settings.md").read_text()))
        == set()
    )

"""A wrong encryption or audit key, with and without recorded fingerprints."""

import pytest
from django.core.management import call_command

from accounts.keys import KEY_VARIABLES, check_keys, record_key_fingerprints
from agents.triggers.diagnosis import diagnose_agent
from agents.triggers.webhooks import create_webhook
from common.models import KeyFingerprint
from tests.support.api import read_problem
from tests.support.stack import get_free_port, run_corral

SECRET = "a-secret-of-sufficient-length"


@pytest.fixture
def webhook(project, actor):
    fields = {"name": "Tracker", "scheme": "header", "event_type": "ticket"}
    return create_webhook(project, fields, SECRET, actor=actor)[0]


@pytest.mark.parametrize("has_fingerprints", [True, False])
@pytest.mark.parametrize("variable", KEY_VARIABLES)
def test_a_wrong_key_is_detected(variable, has_fingerprints, webhook, settings):
    if has_fingerprints:
        record_key_fingerprints()
    assert check_keys() is None

    setattr(settings, variable.removeprefix("CORRAL_"), "wrong")

    assert variable in check_keys().summary


def test_a_fingerprint_detects_a_wrong_key_before_any_secret_is_stored(db, settings):
    record_key_fingerprints()
    settings.ENCRYPTION_KEY = "wrong"

    assert "CORRAL_ENCRYPTION_KEY" in check_keys().summary


@pytest.mark.parametrize("command", ["prepare", "web", "worker", "worker --control", "beat"])
def test_no_process_starts_with_a_wrong_key(command, service_env, webhook):
    options = [f"--port={get_free_port()}"] if command == "web" else []
    env = service_env | {"CORRAL_ENCRYPTION_KEY": "wrong"}

    result = run_corral(*command.split(), *options, env=env)

    assert result.returncode == 1
    assert "corral: CORRAL_ENCRYPTION_KEY is not the key" in result.stderr
    assert not KeyFingerprint.objects.exists()


def test_backup_fails_with_wrong_key(service_env, webhook, tmp_path):
    env = service_env | {"CORRAL_AUDIT_KEY": "wrong", "CORRAL_DATA_DIR": str(tmp_path)}

    result = run_corral("backup", tmp_path / "corral.tar", env=env)

    assert "CORRAL_AUDIT_KEY is not the key" in result.stderr
    assert not (tmp_path / "corral.tar").exists()


def test_doctor_counts_undecryptable_secrets_after_key_replacement(service_env, webhook, settings):
    assert run_corral("prepare", env=service_env).returncode == 0
    assert KeyFingerprint.objects.count() == 2
    env = service_env | {"CORRAL_ENCRYPTION_KEY": "new"}
    assert "corral accept-key CORRAL_ENCRYPTION_KEY" in run_corral("doctor", env=env).stdout

    settings.ENCRYPTION_KEY = "new"
    call_command("accept_key", "CORRAL_ENCRYPTION_KEY")

    assert check_keys() is None
    assert "(webhooks: 1). Enter them again." in run_corral("doctor", env=env).stdout


def test_running_installation_reports_wrong_key(webhook, make_agent, api, client, settings):
    agent = make_agent(events=["ticket"])
    settings.ENCRYPTION_KEY = "wrong"

    response = api.post(
        f"webhooks/{webhook.id}/deliveries/", {}, headers={"X-Webhook-Secret": SECRET}
    )

    assert "CORRAL_ENCRYPTION_KEY" in read_problem(response, 503)["detail"]
    assert "CORRAL_ENCRYPTION_KEY" in client.get("/readyz").json()["causes"]["keys"]
    assert {"wrong_key", "webhook_rejecting"} <= {finding.code for finding in diagnose_agent(agent)}

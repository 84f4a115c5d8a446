import re
from datetime import timedelta
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from accounts.actions.staff import create_staff_token
from audit.actors import SYSTEM
from tests.agents.web.factories import suspend_at_timers
from tests.support.domain import make_token, make_user

SECRET = "the-metrics-token"


@pytest.fixture
def scrape_metrics(client, settings):
    settings.METRICS_TOKEN = SECRET
    return lambda secret=SECRET: client.get(
        "/metrics", headers={"Authorization": f"Bearer {secret}"}
    )


def test_metrics_require_metrics_token_or_staff_user(scrape_metrics, client, owner, settings):
    assert scrape_metrics().status_code == 200
    assert scrape_metrics(make_token(make_user(is_staff=True))).status_code == 200
    assert client.get("/metrics").status_code == 401
    assert scrape_metrics(make_token(owner)).status_code == 401
    settings.METRICS_TOKEN = ""
    assert scrape_metrics("").status_code == scrape_metrics().status_code == 401


def test_restricted_staff_token_cannot_read_metrics(scrape_metrics, db):
    staff = make_user(is_staff=True)

    assert scrape_metrics(make_token(staff, ["agent.read"])).status_code == 401
    assert (
        scrape_metrics(create_staff_token(staff, "Staff", days=1, actor=SYSTEM)[1]).status_code
        == 200
    )


def test_metrics_count_runs_and_omit_user_data(scrape_metrics, run_agent, agent, submit_job):
    run_agent("def main(run): pass", name="Marker")
    run_agent("def main(run): raise ValueError('Marker')")
    run_agent("def main(run): run.confirm('Marker?')")
    submit_job(agent, "Marker")
    suspend_at_timers(submit_job(agent), timedelta(minutes=-5))

    text = scrape_metrics().content.decode()

    families = list(text_string_to_metric_families(text))
    values = {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }
    assert (values["corral_runs", "queued"], values["corral_runs", "waiting"]) == (1, 2)
    assert values["corral_waiting_runs", "person"] == values["corral_waiting_runs", "timer"] == 1
    assert values["corral_overdue_seconds", "timers"] >= 300
    assert values["corral_runs_ended_total", "", "succeeded"] == 1
    assert values["corral_runs_ended_total", "agent", "failed"] == 1
    assert values["corral_run_queued_seconds_bucket", "+Inf"] == 2
    assert values["corral_processes", "worker"] == 1
    assert values["corral_overdue_seconds", "runs"] > 0
    assert values[("corral_sandbox_seconds_total",)] > 0
    assert "Marker" not in text
    documentation = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    documented = {
        name.removesuffix("_total") for name in re.findall(r"`(corral_\w+)`", documentation)
    }
    assert documented == {family.name for family in families}

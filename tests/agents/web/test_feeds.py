from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from billing.charges import truncate_to_month
from billing.models import MonthlyTotal, UsageRecord
from common.web.paging import PAGE_SIZE
from tests.agents.web.factories import create_open_interrupt, finalize_run_as
from tests.support.domain import make_project, update_fields
from tests.support.pages import count_queries, read_text


def list_runs(client, **query):
    return client.get("/runs/", query).context["page"].rows


def test_home_shows_waiting_active_and_failed_runs(owner_client, make_agent, submit_job):
    create_open_interrupt(submit_job(make_agent(name="Asker")), question="Ship it?")
    submit_job(make_agent(name="Starter"))
    finalize_run_as(submit_job(make_agent(name="Breaker")), "failed")
    finalize_run_as(
        submit_job(make_agent()), "failed", created_at=timezone.now() - timedelta(days=2)
    )
    finalize_run_as(submit_job(make_agent()), "halted")

    text = read_text(owner_client.get("/"))

    assert "Pending requests 1 Active runs 1 Failed in the past day 1" in text
    assert all(fragment in text for fragment in ("Ship it?", "Starter", "Agent error: KeyError"))


def test_owner_sees_total_spend_and_editor_sees_own_spend(
    owner_client, editor_client, organization, project, agent, submit_job
):
    month = truncate_to_month(timezone.now())
    MonthlyTotal.objects.update_or_create(
        organization=organization, month=month, defaults={"credits": Decimal("12.5")}
    )
    UsageRecord.objects.create(
        organization=organization,
        project=project,
        run_id=submit_job(agent).id,
        agent_id=agent.id,
        attributed_to=editor_client.user,
        credits=Decimal(2),
        parts=[],
    )

    assert "Credits this month 12.50" in read_text(owner_client.get("/"))
    assert "Your agents' credits this month 2.00" in read_text(editor_client.get("/"))


def test_empty_home_links_to_first_agent_only_for_editors(editor_client, viewer_client, agent):
    assert f"/agents/{agent.id}/run/" in editor_client.get("/").text
    assert f"/agents/{agent.id}/run/" not in viewer_client.get("/").text


def test_missing_model_notice_is_hidden_after_model_is_connected(owner_client, connect_model):
    assert "CORRAL_MODEL=" in read_text(owner_client.get("/"))
    connect_model()
    assert "CORRAL_MODEL=" not in read_text(owner_client.get("/"))


@pytest.mark.parametrize("url", ["/", "/runs/"])
def test_feed_requires_membership_and_cancel_requires_editor_role(
    url, editor_client, viewer_client, outsider_client, agent, submit_job
):
    run = submit_job(agent)

    assert f"/runs/{run.id}/cancel/" in editor_client.get(url).text
    assert f'/runs/{run.id}/"' in viewer_client.get(url).text
    assert f"/runs/{run.id}/cancel/" not in viewer_client.get(url).text
    assert str(run.id) not in outsider_client.get(url).text


def test_disabled_runtime_hides_links_and_returns_404(
    owner_client, organization, agent, submit_job
):
    interrupt = create_open_interrupt(submit_job(agent))
    update_fields(organization, runtime_enabled=False)

    home = owner_client.get("/").text
    for url in ("/agents/", "/agents/new/", "/runs/", "/attention/"):
        assert f'href="{url}' not in home
        assert owner_client.get(url).status_code == 404
    for url in (
        f"/agents/{agent.id}/",
        f"/runs/{interrupt.run_id}/",
        f"/attention/{interrupt.id}/",
    ):
        assert owner_client.get(url).status_code == 404


def test_runs_are_filtered_by_agent_status_trigger_and_time(
    owner_client, agent, make_agent, submit_job
):
    created_at = datetime(2020, 5, 1, 23, 30, tzinfo=UTC)
    old = finalize_run_as(submit_job(agent), "failed", created_at=created_at)
    manual = finalize_run_as(submit_job(agent, kind="manual"), "succeeded")
    other = submit_job(make_agent())

    assert list_runs(owner_client) == [other, manual, old]
    assert list_runs(owner_client, agent=agent.id) == [manual, old]
    assert list_runs(owner_client, status="failed") == [old]
    assert list_runs(owner_client, status="going") == [other]
    assert list_runs(owner_client, trigger="manual") == [manual]
    assert list_runs(owner_client, period="week", agent=agent.id) == [manual]
    assert list_runs(owner_client, until="2020-05-01") == [old]
    owner_client.cookies["zone"] = "Asia/Tokyo"
    assert list_runs(owner_client, until="2020-05-01") == []


@pytest.mark.parametrize(
    "query", [{"status": "\0"}, {"agent": "x"}, {"period": "ever"}, {"until": "2020-13-45"}]
)
def test_invalid_filter_is_reported_and_ignored(query, owner_client, agent, submit_job):
    run = submit_job(agent)
    response = owner_client.get("/runs/", query)

    assert list(response.context["form"].errors) == list(query)
    assert response.context["page"].rows == [run]


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago", "../etc/passwd"])
@pytest.mark.parametrize("until", ["0001-01-01", "9999-12-31"])
def test_until_filter_accepts_minimum_and_maximum_dates(until, zone, owner_client):
    owner_client.cookies["zone"] = zone
    assert "No runs match" in read_text(owner_client.get("/runs/", {"until": until}))


def test_pagination_with_equal_timestamps_has_no_gaps_or_duplicates(
    owner_client, plan, agent, submit_job
):
    now = timezone.now()
    created_runs = {
        finalize_run_as(submit_job(agent), "canceled", created_at=now) for _ in range(PAGE_SIZE + 2)
    }

    first = owner_client.get("/runs/?status=canceled").context["page"]
    second = owner_client.get(f"/runs/{first.next_url}").context["page"]

    assert "status=canceled" in first.next_url
    assert (len(second.rows), second.next_url) == (2, "")
    assert {*first.rows, *second.rows} == created_runs
    assert "cursor in this URL is invalid" in read_text(owner_client.get("/runs/?cursor=x"), 400)


@pytest.mark.parametrize("url", ["/", "/runs/", "/agents/", "/attention/", "/attention/past/"])
def test_list_pages_use_constant_query_count(url, owner_client, owner, make_agent, submit_job):
    def add_rows():
        agent = make_agent(project=make_project(owner))
        finalize_run_as(submit_job(agent), "failed")
        create_open_interrupt(submit_job(agent))
        update_fields(create_open_interrupt(submit_job(agent)), state="expired")
        submit_job(agent)

    add_rows()
    initial_count = count_queries(owner_client, url)
    add_rows()
    add_rows()

    assert count_queries(owner_client, url) == initial_count


def test_runs_of_multiple_projects_are_ordered_by_creation_time(
    owner_client, owner, make_agent, submit_job
):
    own_agents = [make_agent(), make_agent(project=make_project(owner))]
    other_agent = make_agent(project=make_project())

    runs = [submit_job(agent) for agent in (*own_agents, other_agent, *own_agents)]

    assert list_runs(owner_client) == [run for run in reversed(runs) if run.agent != other_agent]

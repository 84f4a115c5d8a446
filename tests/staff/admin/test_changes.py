"""Tests of admin changes and their audit entries."""

import re
from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from accounts.access import build_staff_actor
from accounts.actions.invitations import create_invitation
from accounts.actions.tokens import authenticate_token
from accounts.models import Invitation, Organization, Project, Token, User
from agents.controls.pauses import pause_spend
from agents.models import Agent, KillSwitch, Process, Run, SandboxProfile
from audit.models import Entry
from audit.trail import INSTALLATION_ID
from billing.models import Account, Charge, LanguageModel, Plan, PlanPriceSnapshot
from billing.models.rates import RATE_NAMES
from common.secrets import decrypt
from staff.admin.base import build_url
from tests.support.api import ApiClient
from tests.support.billing import record_run_usage
from tests.support.domain import make_project, make_token, make_user
from tests.support.html_forms import fetch_form
from tests.support.model_server import build_error_turn, build_text_turn
from tests.support.pages import read_text, sign_in
from tests.support.staff import get_latest_entry

PLAN_FIELDS = {
    "name": "Team",
    "monthly_price": "0",
    "max_concurrent_runs": 20,
    "max_runs_per_hour": 1000,
    "max_tokens": 2_000_000,
    "max_tool_calls": 1000,
    "max_iterations": 500,
}
MODEL_FIELDS = {"provider": "compatible", "name": "local", "max_output_tokens": 8192}


@pytest.fixture
def submit_form(staff_client):
    """Return a function that posts the add form of a model or the change form of an instance.

    The function returns the text of the resulting page.
    """

    def submit_form(target, **fields):
        is_new = isinstance(target, type)
        url = build_url(target, "add") if is_new else build_url(type(target), "change", target.pk)
        return read_text(staff_client.post(url, fields, follow=True))

    return submit_form


@pytest.fixture
def run_operation(staff_client):
    """Return a function that selects and confirms an operation, and returns the page text."""

    def run_operation(name, *rows, **fields):
        selection = {"action": name, "_selected_action": [row.pk for row in rows]}
        url = staff_client.post(build_url(type(rows[0])), selection).url
        return read_text(staff_client.post(url, fields, follow=True))

    return run_operation


@pytest.fixture
def get_staff_entry(staff):
    """Return a function that gets the latest entry for `action` and asserts a staff actor."""

    def get_staff_entry(action):
        entry = get_latest_entry(action)
        assert (entry.actor_kind, entry.actor_id) == ("staff", staff.id)
        return entry

    return get_staff_entry


def test_new_organization_has_plan_and_owner_invitation(submit_form, plan, get_staff_entry, client):
    page_text = submit_form(
        Organization, name="News", plan=plan.id, owner_email="new@example.com", runtime_enabled="on"
    )
    organization = Organization.objects.get(name="News")
    assert (organization.runtime_enabled, organization.account.plan) == (True, plan)
    assert "News" in read_text(client.get(re.search(r"/join/[^/]+/", page_text)[0]))
    for action in ("organization.created", "plan.changed", "invitation.created"):
        assert get_staff_entry(action).organization_id == organization.id


def test_organization_name_runtime_and_plan_changes_are_audited(
    submit_form, organization, get_staff_entry
):
    larger = Plan.objects.create(name="Larger")
    submit_form(organization, name="Renamed", plan=larger.id, reason="They upgraded.")
    account = Account.objects.get()
    assert (account.plan, account.organization.name) == (larger, "Renamed")
    assert not account.organization.runtime_enabled
    assert get_staff_entry("plan.changed").reason == "They upgraded."
    assert get_staff_entry("organization.renamed").data == {"name": "Renamed"}
    assert get_staff_entry("organization.runtime_switched").data == {"enabled": False}

    entry_count = Entry.objects.count()
    assert "changed successfully" in submit_form(organization, name="Renamed", plan=larger.id)
    assert Entry.objects.count() == entry_count


def test_owner_invitation_requires_no_active_owner(run_operation, organization, owner):
    assert "already has an owner" in run_operation(
        "invite_an_owner", organization, email="x@example.com"
    )
    assert not Invitation.objects.exists()
    run_operation("deactivate", owner)
    assert "/join/" in run_operation("invite_an_owner", organization, email="x@example.com")
    run_operation("revoke", Invitation.objects.get())
    assert Invitation.objects.get().state == "revoked"


def test_new_owner_invitation_revokes_previous_invitation(run_operation, organization, owner):
    run_operation("deactivate", owner)
    for email in ("mistyped@example.com", "right@example.com"):
        run_operation("invite_an_owner", organization, email=email)
    assert Invitation.objects.filter_pending().get().email == "right@example.com"


def test_invitations_are_revoked_when_inviter_loses_permission(run_operation, organization):
    inviter = make_user(is_staff=True)
    inviter_organization = make_project(inviter).organization
    for scope in (inviter_organization, organization):
        create_invitation(scope, "x@example.com", "owner", actor=build_staff_actor(inviter))
    run_operation("remove_from_staff", inviter)
    assert Invitation.objects.filter_pending().get().organization == inviter_organization
    run_operation("deactivate", inviter)
    assert not Invitation.objects.filter_pending()


def test_user_with_unconfirmed_email_cannot_become_staff(run_operation, staff):
    assert "must first be confirmed" in run_operation(
        "make_staff", make_user(email_confirmed=False)
    )
    assert list(User.objects.filter(is_staff=True)) == [staff]


def test_pause_requires_reason_and_can_be_resumed(run_operation, organization, get_staff_entry):
    assert "This field is required" in run_operation("pause_spend", organization)
    assert "Paused by staff: Unpaid" in run_operation("pause_spend", organization, reason="Unpaid")
    assert get_staff_entry("spend.paused").reason == "Unpaid"
    assert "Not paused" in run_operation("resume_spend", organization, reason="Paid")
    assert get_staff_entry("spend.resumed").reason == "Paid"


def test_kill_switches_are_set_and_lifted_at_each_scope(
    submit_form, run_operation, agent, get_staff_entry
):
    run_operation("set_the_kill_switch", agent, reason="Loop")
    run_operation("set_the_kill_switch", agent.project.organization, reason="Abuse")
    assert "The installation's kill switch is on: Upgrade" in submit_form(
        KillSwitch, reason="Upgrade"
    )
    switches = list(KillSwitch.objects.filter(by_staff=True).order_by("created_at"))
    assert [switch.scope for switch in switches] == ["agent", "organization", "installation"]
    assert get_staff_entry("kill_switch.set").organization_id == INSTALLATION_ID
    run_operation("lift", *switches, reason="Over")
    assert not KillSwitch.objects.exists()
    assert get_staff_entry("kill_switch.lifted").reason == "Over"


def test_bulk_cancel_reports_already_finished_run(
    run_operation, agent, submit_job, get_staff_entry
):
    first, second = submit_job(agent), submit_job(agent)
    run_operation("cancel_run", first)
    page_text = run_operation("cancel_run", first, second, reason="Maintenance")
    assert f"{first}. This run has already ended" in page_text
    assert set(Run.objects.values_list("status", flat=True)) == {"canceled"}
    entry = get_staff_entry("run.canceled")
    assert (entry.run_id, entry.reason) == (second.id, "Maintenance")


def test_project_rename_and_agent_disable_are_audited(
    submit_form, run_operation, agent, get_staff_entry
):
    submit_form(agent.project, name="Blog")
    run_operation("disable", agent)
    assert (Project.objects.get().name, Agent.objects.get().enabled) == ("Blog", False)
    assert get_staff_entry("project.renamed")
    assert get_staff_entry("agent.disabled")


def test_plan_edit_reprices_organizations_and_writes_audit_entries(submit_form, plan, organization):
    submit_form(plan, **PLAN_FIELDS | {"monthly_price": "49.00"})
    assert PlanPriceSnapshot.objects.latest("id").monthly_price == 49
    entries = Entry.objects.filter(action="plan.edited")
    assert {entry.organization_id for entry in entries} == {INSTALLATION_ID, organization.id}
    assert entries[0].data["before"] == {"monthly_price": "0.00"}
    assert entries[0].data["after"] == {"monthly_price": "49.00"}
    submit_form(plan, **PLAN_FIELDS | {"monthly_price": "49"})
    assert entries.count() == 2


def test_only_unused_plans_and_models_are_deleted(
    submit_form, run_operation, plan, organization, connect_model, make_agent, get_staff_entry
):
    listed, named = connect_model(name="listed"), connect_model(name="named")
    make_agent(model=named)
    submit_form(Plan, **PLAN_FIELDS | {"name": "Spare", "allowed_models": listed.id})
    assert get_staff_entry("plan.created").data["after"]["allowed_models"] == ["compatible:listed"]
    page_text = run_operation("delete", listed, named)
    assert "A plan lists this model" in page_text
    assert "Agents or their runs use this model" in page_text
    assert "Organizations are on this plan" in run_operation("delete", *Plan.objects.all())
    run_operation("delete", listed)
    assert (list(Plan.objects.all()), list(LanguageModel.objects.all())) == ([plan], [named])
    assert get_staff_entry("plan.deleted").data["name"] == "Spare"
    assert get_staff_entry("model.deleted").data["name"] == "compatible:listed"


def test_model_key_is_retained_until_explicitly_removed(submit_form, get_staff_entry):
    fields = MODEL_FIELDS | {
        "url": "http://u:url-secret@127.0.0.1/v1",
        "input_rate": 1,
        "output_rate": 2,
    }
    submit_form(LanguageModel, **fields, key="key-secret")
    model = LanguageModel.objects.get()
    assert "key-secret" not in model.encrypted_key
    submit_form(model, **fields | {"output_rate": 3})
    assert decrypt(LanguageModel.objects.get().encrypted_key) == "key-secret"
    assert get_staff_entry("model.edited").data["after"] == {"output_rate": "3.000000"}

    submit_form(model, **fields | {"url": "http://127.0.0.1/v2", "remove_key": "on"})
    assert LanguageModel.objects.get().encrypted_key == ""
    assert "secret" not in str(list(Entry.objects.values_list("data")))


def test_known_model_uses_list_prices_and_replaces_default(submit_form, connect_model):
    connect_model()
    fields = MODEL_FIELDS | {"provider": "openai", "name": "gpt-4o", "default": "on"}
    assert "A key is required" in submit_form(LanguageModel, **fields)
    submit_form(LanguageModel, **fields, key="k")
    model = LanguageModel.objects.get(is_default=True)
    assert (model.name, model.input_rate, model.output_rate) == ("gpt-4o", Decimal("2.5"), 10)


def test_model_without_known_price_requires_explicit_rates(submit_form, staff_client):
    assert (
        staff_client.get(build_url(LanguageModel, "add"))
        .context["adminform"]
        .form["input_rate"]
        .value()
        is None
    )
    assert "No price in USD is known" in submit_form(
        LanguageModel, **MODEL_FIELDS, url="http://127.0.0.1/v1"
    )
    assert not LanguageModel.objects.exists()


@pytest.mark.parametrize("provider", ["anthropic", "openai", "compatible"])
def test_connection_check_calls_model(run_operation, connect_model, model_server, provider):
    model = connect_model(provider)
    model_server.enqueue_turns(
        build_text_turn("OK"), build_error_turn(401, message="Bad key provider-key-for-tests")
    )
    assert "The model responded in" in run_operation("test_connection", model)
    page_text = run_operation("test_connection", model)
    assert "refused the key (HTTP 401)" in page_text
    assert "provider-key-for-tests" not in page_text


def test_sandbox_profile_creation_and_edit_are_audited(submit_form, get_staff_entry):
    fields = {"name": "Large", "memory_mb": 8192, "cpus": 4, "disk_mb": 512, "processes": 256}
    submit_form(SandboxProfile, **fields, hour_rate="0.4", offered="on")
    submit_form(SandboxProfile.objects.get(), **fields, hour_rate="0.4")
    assert get_staff_entry("profile.created").data["after"]["memory_mb"] == 8192
    assert get_staff_entry("profile.edited").data["after"] == {"offered": False}


def test_deactivation_invalidates_sessions_and_tokens(
    run_operation, owner_client, organization, get_staff_entry
):
    secret = make_token(owner_client.user)
    run_operation("deactivate", owner_client.user, reason="They left.")
    assert authenticate_token(secret) is None
    assert owner_client.get("/").status_code == 302
    assert get_staff_entry("user.deactivated").reason == "They left."
    organization_ids = Entry.objects.filter(action="user.deactivated").values_list(
        "organization_id"
    )
    assert set(organization_ids) == {(INSTALLATION_ID,), (organization.id,)}
    run_operation("activate", owner_client.user)
    assert authenticate_token(secret)


def test_staff_status_can_be_changed_except_for_last_staff_member(
    run_operation, staff, get_staff_entry
):
    for name in ("remove_from_staff", "deactivate"):
        assert "is the only staff member" in run_operation(name, staff)
    other = make_user()
    run_operation("make_staff", other)
    page = sign_in(other).post(build_url(Token, "add"), {"name": "CRM", "days": 30})
    api = ApiClient(page.context["secret"])
    assert api.get("staff/plans/").status_code == 200
    run_operation("remove_from_staff", other)
    assert list(User.objects.filter(is_staff=True)) == [staff]
    assert api.get("staff/plans/").status_code == 401
    for action in ("user.made_staff", "user.removed_from_staff", "token.revoked"):
        assert get_staff_entry(action).data["user"] == other.email


def test_email_change_rejects_address_in_use(
    run_operation, owner, organization, staff, get_staff_entry
):
    assert "Another user already has" in run_operation(
        "change_email", owner, email=staff.email.upper()
    )
    run_operation("change_email", owner, email="New@example.com")
    assert User.objects.get(id=owner.id).email == "new@example.com"
    assert get_staff_entry("user.email_changed").data == {
        "user": "new@example.com",
        "before": owner.email,
    }


def test_token_revocation_is_enforced_and_audited(
    run_operation, owner, organization, get_staff_entry
):
    secret = make_token(owner)
    run_operation("revoke", owner.tokens.get())
    assert authenticate_token(secret) is None
    assert get_staff_entry("token.revoked")


def test_process_list_shows_health_and_queue_length(staff_client, agent, submit_job):
    submit_job(agent)
    Process.objects.create(kind="worker", host="a", pid=1, thread_count=50, busy_thread_count=3)
    Process.objects.create(kind="worker", host="b", pid=2, last_error="The engine is down.")
    stale_heartbeat_at = timezone.now() - timedelta(hours=1)
    Process.objects.create(kind="scheduler", host="c", pid=3, last_heartbeat_at=stale_heartbeat_at)
    page_text = read_text(staff_client.get(build_url(Process)))
    for part in ("a 1 Healthy 3 of 50", "b 2 The engine is down.", "c 3 No heartbeat"):
        assert part in page_text
    assert "0 running and 1 queued" in page_text
    assert "No scheduler is healthy" in page_text
    assert "No run worker" not in page_text


def test_resuming_spend_preserves_owner_pause(run_operation, organization, actor):
    pause_spend(organization, reason="Budget", actor=actor)
    assert "Paused by staff: Unpaid" in run_operation("pause_spend", organization, reason="Unpaid")

    page_text = run_operation("resume_spend", organization)

    assert "Spend stays paused" in page_text
    assert "Paused by an owner: Budget" in page_text


@pytest.mark.parametrize(
    "fields",
    [
        {"included_tokens": 1000, "max_overage_tokens": 500},
        {"overage_rate": 1},
        {"max_overage_tokens": 500},
    ],
)
def test_ineffective_overage_setting_is_rejected(submit_form, fields):
    assert "has no effect" in submit_form(Plan, **PLAN_FIELDS | fields)
    assert not Plan.objects.exists()

    submit_form(Plan, **PLAN_FIELDS | {"included_tokens": 0, "overage_rate": 0} | fields)
    assert Plan.objects.exists()


@pytest.mark.parametrize(
    ("fields", "expected_rates"),
    [
        ({"provider": "compatible"}, [6, 6, 6, 8]),
        ({"provider": "compatible", "cached_rate": "0", "cache_write_rate": "2"}, [6, 0, 2, 8]),
        ({"provider": "openai", "name": "gpt-4o"}, [6, Decimal("1.25"), 6, 8]),
    ],
)
def test_empty_cache_rates_default_to_input_rate(
    submit_form, staff_client, api, project, fields, expected_rates
):
    rates = {"url": "http://127.0.0.1/v1", "input_rate": 2, "output_rate": 8}
    submit_form(LanguageModel, **MODEL_FIELDS | rates | fields)
    url = build_url(LanguageModel, "change", LanguageModel.objects.get().id)

    fetch_form(staff_client, url, "input_rate").submit(staff_client, input_rate=6)

    record_run_usage(project, 100, model=LanguageModel.objects.get())
    assert list(Charge.objects.values_list(*RATE_NAMES).get()) == expected_rates
    [offered] = api.list(f"projects/{project.id}/models/")
    assert [Decimal(offered[name]) for name in RATE_NAMES] == expected_rates

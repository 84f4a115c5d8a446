from functools import partial

import pytest

from accounts.actions.members import remove_member, set_role
from accounts.models import Organization
from agents.models import Agent
from audit.actors import SYSTEM
from billing.accounts import change_plan
from billing.models import Account, Plan
from billing.models.plans import CEILINGS
from staff.admin.base import build_url
from tests.forms.cases import EDIT_CASES
from tests.support.concurrency import run_concurrently
from tests.support.html_forms import fetch_form, get_form, parse_forms
from tests.support.pages import read_text, sign_in


@pytest.mark.parametrize("case", EDIT_CASES.values(), ids=EDIT_CASES)
def test_stale_form_preserves_other_changes_and_rejects_conflict(client, ids, case):
    open_page = partial(fetch_form, client, case.page.format(**ids), case.field)
    first_value, second_value = case.values
    stale_form = open_page()
    assert open_page().submit(client, **{case.field: first_value}).status_code == 302

    response = stale_form.submit(client, follow=True, **{case.field: second_value})
    assert "after you opened the page" in read_text(response)
    assert open_page().values[case.field] == [first_value]

    assert stale_form.submit(client, **case.other_changes).status_code == 302
    saved_values = open_page().values
    assert saved_values[case.field] == [first_value]
    for name, value in case.other_changes.items():
        assert saved_values[name] == (value if isinstance(value, list) else [value])

    get_form(response, case.field).submit(client, **{case.field: second_value})
    assert open_page().values[case.field] == [second_value]


def test_stale_admin_form_preserves_plan_and_runtime_enabled(client, organization):
    url, larger_plan = (
        build_url(Organization, "change", organization.id),
        Plan.objects.create(name="L"),
    )
    stale_form = fetch_form(client, url, "name")
    fetch_form(client, url, "name").submit(client, runtime_enabled=[], plan=larger_plan.id)

    stale_form.submit(client, name="Renamed")

    saved = Organization.objects.get()
    assert (saved.name, saved.runtime_enabled, saved.account.plan) == (
        "Renamed",
        False,
        larger_plan,
    )


def test_stale_plan_form_preserves_allowed_models(client, plan, connect_model):
    model, url = connect_model(), build_url(Plan, "change", plan.id)
    stale_form = fetch_form(client, url, "name")
    fetch_form(client, url, "name").submit(client, allowed_models=[model.id])

    stale_form.submit(client, name="Renamed")

    assert list(Plan.objects.get(name="Renamed").allowed_models.all()) == [model]


def test_validation_error_on_stale_form_does_not_revert_other_change(client, organization):
    url = f"/spend/{organization.id}/"
    stale_form = fetch_form(client, url, "max_tokens")
    fetch_form(client, url, "max_tokens").submit(client, monthly_token_quota="100")

    response = stale_form.submit(client, max_tokens="many")
    get_form(response, "max_tokens").submit(client, max_tokens="50")

    assert Account.objects.values_list("monthly_token_quota", "max_tokens").get() == (100, 50)


@pytest.mark.parametrize(
    ("url", "model"),
    [("/spend/{organization}/", Account), ("/admin/billing/plan/{plan}/change/", Plan)],
)
def test_concurrent_saves_of_different_fields_are_all_stored(
    transactional_db, client, admin_owner, organization, plan, url, model
):
    form = fetch_form(client, url.format(organization=organization.id, plan=plan.id), "max_tokens")
    changes = {"max_tokens": 11, "max_tool_calls": 12, "max_iterations": 13}

    run_concurrently(
        *(partial(form.submit, sign_in(admin_owner), **{name: changes[name]}) for name in changes)
    )

    assert model.objects.values(*changes).get() == changes


@pytest.mark.parametrize("kind", ["project", "organization"])
@pytest.mark.parametrize("is_removed", [True, False])
def test_stale_role_form_is_rejected(client, project, make_member, kind, is_removed):
    user = make_member("editor")
    set_role(project.organization, user, "member", actor=SYSTEM)
    scope, new_role = (project, "viewer") if kind == "project" else (project.organization, "owner")
    forms = parse_forms(client.get(f"/{kind}s/{scope.id}/"))
    stale_form = next(form for form in forms if form.values.get("user") == [str(user.id)])
    if is_removed:
        remove_member(scope, user, actor=SYSTEM)
    else:
        set_role(scope, user, new_role, actor=SYSTEM)

    stale_form.submit(client)

    roles = scope.members.filter(user=user).values_list("role", flat=True)
    assert list(roles) == ([] if is_removed else [new_role])


def test_stale_add_member_form_does_not_replace_role(client, project, make_member):
    user = make_member("editor")
    set_role(project.organization, user, "member", actor=SYSTEM)
    remove_member(project, user, actor=SYSTEM)
    form = fetch_form(client, f"/projects/{project.id}/", "user")
    form.submit(client, role="approver")

    response = form.submit(client, follow=True, role="viewer")

    assert f"{user} became approver" in read_text(response)
    assert project.members.get().role == "approver"


@pytest.mark.parametrize("name", CEILINGS)
@pytest.mark.parametrize("interface", ["page", "api"])
def test_ceiling_is_preserved_across_plan_downgrade(
    client, api, organization, plan, name, interface
):
    limits = dict.fromkeys(["included_tokens", *CEILINGS[1:]], 10)
    small_plan = Plan.objects.create(name="Small", **limits)
    other_name, api_url = (
        CEILINGS[CEILINGS.index(name) - 1],
        f"organizations/{organization.id}/spend/",
    )
    api.patch(api_url, {name: 100})
    admin_url = build_url(Organization, "change", organization.id)
    fetch_form(client, admin_url, "plan").submit(client, plan=small_plan.id)

    if interface == "page":
        form = fetch_form(client, f"/spend/{organization.id}/", name)
        form.submit(client, **{other_name: 5})
    else:
        api.patch(api_url, api.get(api_url).json()["own_ceilings"] | {other_name: 5})
    assert api.get(api_url).json()[name] == 10
    change_plan(organization, plan, actor=SYSTEM)

    spend = api.get(api_url).json()
    assert (spend[name], spend[other_name]) == (100, 5)


def test_stale_agent_form_is_rejected_once_and_preserves_other_change(client, make_agent):
    agent = make_agent(prompt="Write.\n", tools={"world": "allow"})
    url = f"/agents/{agent.id}/edit/"
    stale_form = fetch_form(client, url, "name")
    changes = {"use_world": [], "time_limit_seconds": "90 s", "events": "a.b,c.d"}
    fetch_form(client, url, "name").submit(client, **changes)
    expected_definition = Agent.objects.get().version.definition | {"name": "Renamed"}

    response = stale_form.submit(client, name="Renamed")
    assert "saved version 2 while you were editing" in read_text(response)
    get_form(response, "name").submit(client)

    assert expected_definition["tools"] == {}
    assert Agent.objects.get().version.definition == expected_definition


def test_concurrent_saves_of_one_agent_version_store_only_one(
    transactional_db, client, admin_owner, agent
):
    form = fetch_form(client, f"/agents/{agent.id}/edit/", "name")

    responses = run_concurrently(
        *(partial(form.submit, sign_in(admin_owner), name=name) for name in "abc")
    )

    assert sorted(response.status_code for response in responses) == [200, 200, 302]
    assert agent.versions.count() == 2

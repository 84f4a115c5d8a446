import pytest
from playwright.sync_api import expect

from accounts.models import Token
from billing.models import Account, LanguageModel, Plan
from staff.actions.language_models import save_model
from staff.admin.base import build_url
from tests.support.browser import check_page, click_button


def test_stale_tab_preserves_other_ceilings_and_reports_conflict(open_page, owner, organization):
    first_tab, stale_tab = open_page(owner), open_page(owner)
    for tab in (first_tab, stale_tab):
        tab.goto(f"/spend/{organization.id}/")
    first_tab.get_by_label("Monthly token quota").fill("1,000")
    first_tab.get_by_label("Tokens per run").fill("100")
    click_button(first_tab, "Save ceilings")
    expect(first_tab.get_by_text("Ceilings saved")).to_be_visible()

    stale_tab.get_by_label("Tokens per run").fill("200")
    click_button(stale_tab, "Save ceilings")
    expect(stale_tab.get_by_text('Someone changed this to "100"')).to_be_visible()
    check_page(stale_tab, "spend-conflict")
    click_button(stale_tab, "Save ceilings")

    expect(stale_tab.get_by_text("Ceilings saved")).to_be_visible()
    assert Account.objects.values_list("monthly_token_quota", "max_tokens").get() == (1000, 200)


def test_stale_admin_tab_saves_only_changed_fields(open_page, staff, plan):
    tab = open_page(staff)
    tab.goto(build_url(Plan, "change", plan.id))
    Plan.objects.update(monthly_price=30)

    tab.get_by_label("Name").fill("Renamed")
    click_button(tab, "Save")

    expect(tab.get_by_text("was changed successfully")).to_be_visible()
    assert Plan.objects.values_list("name", "monthly_price").get() == ("Renamed", 30)


def test_reload_does_not_create_second_token(page):
    page.goto("/tokens/new/")
    page.get_by_label("Name", exact=True).fill("CI")
    click_button(page, "Create token")
    secret = page.locator("input[readonly]").input_value()

    page.reload()

    expect(page.locator("input[readonly]")).to_have_value(secret)
    assert Token.objects.count() == 1


@pytest.mark.parametrize(("is_restored", "expected_count"), [(True, 2), (False, 1)])
def test_only_page_restored_from_cache_gets_new_idempotency_keys(page, is_restored, expected_count):
    page.goto("/tokens/new/")
    page.get_by_label("Name", exact=True).fill("CI")
    # Playwright disables the back/forward cache, so this submits without leaving the page and
    # dispatches the event that a restored page gets.
    page.get_by_role("button", name="Create token").evaluate(
        """async ({ form }, persisted) => {
            await fetch(form.action, { method: "POST", body: new FormData(form) });
            dispatchEvent(new PageTransitionEvent("pageshow", { persisted }));
        }""",
        is_restored,
    )
    assert Token.objects.count() == 1

    click_button(page, "Create token")

    expect(page.get_by_text("Copy it now")).to_be_visible()
    assert Token.objects.count() == expected_count


def test_new_model_url_requires_key_or_its_removal(open_page, staff, connect_model):
    model = connect_model()
    save_model(model, key="old-key")
    tab, new_url = open_page(staff), "http://127.0.0.1/v2"
    tab.goto(build_url(LanguageModel, "change", model.id))
    tab.locator("[name=url]").fill(new_url)
    click_button(tab, "Save")
    expect(tab.get_by_text("Enter the key again")).to_be_visible()
    check_page(tab, "model-key-required")

    tab.get_by_label("Remove the stored key").check()
    click_button(tab, "Save")

    expect(tab.get_by_text("was changed successfully")).to_be_visible()
    assert LanguageModel.objects.values_list("url", "encrypted_key").get() == (new_url, "")

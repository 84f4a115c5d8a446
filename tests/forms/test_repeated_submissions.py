import re
from functools import partial
from urllib.parse import urlsplit

import pytest
from django.apps import apps
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.mail.backends.locmem import EmailBackend

from accounts.actions.invitations import get_pending_invitation
from accounts.actions.tokens import authenticate_token
from accounts.models import Project, Token
from agents.definitions.agents import set_agent_enabled
from agents.models import Decision, Run
from common.models import IdempotencyRecord
from content.models import MediaFile
from tests.forms.cases import CREATE_CASES
from tests.support.concurrency import run_concurrently
from tests.support.domain import make_user
from tests.support.html_forms import fetch_form, parse_forms
from tests.support.pages import read_text, sign_in


def submit_case(client, form, case, ids):
    values = {
        name: SimpleUploadedFile("a.txt", value) if name == "file" else value.format(**ids)
        for name, value in case.values.items()
    }
    return form.submit(client, **values)


@pytest.mark.parametrize("case", CREATE_CASES.values(), ids=CREATE_CASES)
def test_concurrent_and_repeated_submissions_create_one_object(
    transactional_db, client, admin_owner, ids, case
):
    form = next(
        form
        for form in parse_forms(client.get(case.page.format(**ids)))
        if form.values.keys() >= case.values.keys()
        and urlsplit(form.action).path.endswith(case.action)
    )
    rows = apps.get_model(case.model).objects
    initial_count = rows.count()

    responses = run_concurrently(
        *(partial(submit_case, sign_in(admin_owner), form, case, ids) for _ in "ab")
    )
    responses.append(submit_case(client, form, case, ids))

    assert rows.count() == initial_count + 1
    assert {getattr(response, "status_code", response) for response in responses} <= {200, 302}


def test_reload_shows_same_token_without_storing_plaintext(client):
    form = fetch_form(client, "/tokens/new/", "name")

    [secret] = {form.submit(client, name="CI").context["secret"] for _ in range(2)}

    assert authenticate_token(secret).token == Token.objects.get()
    assert secret not in str(IdempotencyRecord.objects.values().get())


def test_reload_keeps_invitation_link_valid_and_sends_one_email(
    transactional_db, client, project, settings, mailoutbox
):
    settings.HAS_MAIL = True
    form = fetch_form(client, f"/projects/{project.id}/invite/", "email")

    responses = [form.submit(client, email="new@example.com") for _ in range(2)]

    [link] = {response.context["link"] for response in responses}
    assert get_pending_invitation(link.split("/")[-2])
    assert len(mailoutbox) == 1
    assert all("An invitation was emailed" in response.text for response in responses)


@pytest.mark.parametrize(
    ("is_accepted", "expected"), [(True, "An invitation was emailed"), (False, "No email was sent")]
)
def test_invitation_repeated_during_delivery_reports_email_unconfirmed(
    transactional_db, client, admin_owner, project, settings, monkeypatch, is_accepted, expected
):
    settings.HAS_MAIL = True
    form = fetch_form(client, f"/projects/{project.id}/invite/", "email")
    second_client, repeated_responses = sign_in(admin_owner), []

    def send_messages(backend, messages):
        repeated_responses.append(form.submit(second_client, email="new@example.com"))
        if not is_accepted:
            raise ConnectionResetError
        return len(messages)

    monkeypatch.setattr(EmailBackend, "send_messages", send_messages)

    assert expected in read_text(form.submit(client, email="new@example.com"))
    [repeated_response] = repeated_responses
    assert "has not confirmed the email" in read_text(repeated_response)


def test_repeated_add_organization_response_includes_invitation_link(client, owner, plan):
    form = fetch_form(client, "/admin/accounts/organization/add/", "name")
    values = {"name": "Newsroom", "plan": plan.id, "owner_email": "new@example.com"}
    form.submit(sign_in(owner), **values)

    page_text = read_text(form.submit(client, follow=True, **values))

    assert (
        get_pending_invitation(re.search(r"/join/([^/]+)/", page_text)[1]).email
        == "new@example.com"
    )


def test_different_key_values_or_user_or_missing_key_is_new_submission(client):
    form = fetch_form(client, "/tokens/new/", "name")

    form.submit(client, name="CI")
    form.submit(client, name="Other")
    form.submit(sign_in(make_user()), name="CI")
    fetch_form(client, "/tokens/new/", "name").submit(client, name="CI")
    for _ in range(2):
        form.submit(client, name="CI", idempotency_key=[])

    assert Token.objects.count() == 6


def test_repeated_suppressed_run_records_one_decision(client, agent, actor):
    form = fetch_form(client, f"/agents/{agent.id}/run/", "input")
    set_agent_enabled(agent, False, actor=actor)

    for _ in range(2):
        assert "The run was not started" in read_text(form.submit(client))

    assert (Decision.objects.count(), Run.objects.count()) == (1, 0)


def test_repeated_submission_does_not_recreate_deleted_object(client):
    form = fetch_form(client, "/projects/new/", "name")
    form.submit(client, name="Blog")
    Project.objects.filter(name="Blog").delete()

    assert "its project has since been deleted" in read_text(form.submit(client, name="Blog"))
    assert not Project.objects.filter(name="Blog").exists()


def test_upload_with_same_name_and_different_contents_is_not_duplicate(client):
    form = fetch_form(client, "/media/", "file")

    for contents in ([b"a", b"a"], [b"a", b"a"], [b"b"]):
        form.submit(client, file=[SimpleUploadedFile("a.txt", content) for content in contents])

    assert MediaFile.objects.count() == 3

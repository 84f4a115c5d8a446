import re
from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from agents.models import Interrupt, Run
from agents.runs.interrupt_emails import send_interrupt_emails
from tests.agents.web.factories import assert_access, create_open_interrupt
from tests.support.domain import update_fields
from tests.support.pages import read_text


@pytest.fixture
def approval(agent, submit_job):
    return create_open_interrupt(
        submit_job(agent), "approval", tool="documents_publish", arguments={"id": "<b>7\u202e"}
    )


def post_interrupt_response(client, interrupt, answer="approve", **data):
    url = f"/attention/{interrupt.id}/"
    return client.post(f"{url}answer/", {"answer": answer, **data}, HTTP_REFERER=url, follow=True)


def list_interrupts(client, tab=""):
    return client.get(f"/attention/{tab}").context["page"].rows


def test_attention_lists_answerable_interrupts_by_deadline(
    approver_client, editor_client, viewer_client, outsider_client, approval, make_agent, submit_job
):
    urgent = create_open_interrupt(submit_job(make_agent(attention_seconds=60)))

    assert list_interrupts(approver_client) == [urgent, approval]
    assert (list_interrupts(editor_client), list_interrupts(editor_client, "others/")) == (
        [urgent],
        [approval],
    )
    assert list_interrupts(viewer_client) == list_interrupts(outsider_client, "others/") == []
    assert "Attention 2" in read_text(approver_client.get("/agents/"))


def test_interrupt_page_shows_exact_tool_call(
    approver_client, editor_client, outsider_client, approval
):
    update_fields(
        approval, preview={"title": "Publish “Prices”", "diff": "-Ten\n+Nine", "text": "Nine\0"}
    )
    url = f"/attention/{approval.id}/"

    text = read_text(approver_client.get(url))

    assert "asks to use documents_publish" in text
    assert '"id": "<b>7\\u202e"' in text
    assert all(
        fragment in text for fragment in ("Publish “Prices”", "-Ten+Nine", "expires in 23 h")
    )
    assert "Only approvers and owners can respond" in read_text(editor_client.get(url))
    assert outsider_client.get(url).status_code == 404


def test_approval_requires_approver_role(
    approver_client, editor_client, viewer_client, outsider_client, approval
):
    url = f"/attention/{approval.id}/answer/"
    assert_access(
        url,
        method="post",
        allowed=[],
        forbidden=[editor_client, viewer_client],
        not_found=[outsider_client],
    )

    assert f"Approved by {approver_client.user}" in read_text(
        post_interrupt_response(approver_client, approval)
    )
    assert Run.objects.get().status == "queued"


def test_first_response_is_stored_with_note_and_second_is_rejected(
    owner_client, approver_client, approval
):
    post_interrupt_response(owner_client, approval, "reject", note="Not yet.")

    assert "has already rejected this" in read_text(
        post_interrupt_response(approver_client, approval)
    )
    page_text = read_text(owner_client.get("/attention/past/"))
    assert re.search(f"Rejected .* {owner_client.user}: Not yet.", page_text)


def test_late_or_invalid_response_is_rejected(owner_client, approval):
    assert "Choose Approve or Reject" in read_text(
        post_interrupt_response(owner_client, approval, "maybe")
    )
    update_fields(approval, deadline=timezone.now() - timedelta(seconds=1))

    assert "is closed" in read_text(post_interrupt_response(owner_client, approval))
    assert list_interrupts(owner_client) == []
    assert Interrupt.objects.get().approved is None


def test_note_accepts_any_characters_up_to_length_limit(owner_client, approval):
    assert "The maximum is 2,000" in read_text(
        post_interrupt_response(owner_client, approval, note="x" * 2001)
    )
    assert Interrupt.objects.get().is_open

    post_interrupt_response(owner_client, approval, note="a\0b")
    assert Interrupt.objects.get().approved


def test_get_and_head_of_email_links_do_not_answer_interrupt(owner_client, approval, mailoutbox):
    send_interrupt_emails()
    links = re.findall(r"https?://[^/]+(\S+)", mailoutbox[0].body)
    assert links
    actions = re.findall(r'action="(/attention/[^"]+)"', owner_client.get(links[0]).text)
    assert actions

    for client in (Client(), owner_client):
        for url in links + actions:
            client.get(url, {"answer": "approve"}, follow=True)
            client.head(url, {"answer": "approve"}, follow=True)

    assert Interrupt.objects.get().state == "pending"


def test_response_requires_session_and_csrf_token(owner, approval):
    csrf_client = Client(enforce_csrf_checks=True)
    csrf_client.force_login(owner)

    assert post_interrupt_response(csrf_client, approval).status_code == 403
    post_interrupt_response(Client(), approval)
    assert Interrupt.objects.get().state == "pending"

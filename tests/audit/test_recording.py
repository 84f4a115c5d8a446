"""Tests that each audited API action records an entry."""

import pytest

from audit.models import Entry
from audit.trail import compute_hmac
from billing.models import UsageRecord
from tests.support.model_server import build_text_turn


@pytest.fixture
def assert_audited(api, owner, organization):
    """Return a function that sends a request and asserts that it records one `action` entry.

    The entry must have the expected actor and reason.
    """

    def assert_audited(action, method, path, body=None):
        entries = Entry.objects.filter(organization_id=organization.id, action=action)
        initial_count = entries.count()
        response = api.request(
            method, path, body, headers={"Audit-Reason": "Café".encode().decode("latin-1")}
        )
        assert response.status_code < 300, response.content
        assert entries.count() == initial_count + 1
        entry, body = entries.latest("number"), body or {}
        assert (entry.actor_id, entry.actor_kind) == (owner.id, "token")
        assert entry.reason == body.get("reason", body.get("note", "Café"))
        return response.json() if response.content else None

    return assert_audited


def test_agent_changes_are_audited(assert_audited, project):
    created = assert_audited(
        "agent.created", "POST", "agents/", {"project": project.id, "name": "A", "prompt": "Hi"}
    )
    path = f"agents/{created['id']}/"
    assert_audited("agent.edited", "PATCH", path, {"prompt": "Hello"})
    assert_audited("agent.disabled", "PATCH", path, {"enabled": False})
    assert_audited("agent.enabled", "PATCH", path, {"enabled": True})
    assert_audited("agent.archived", "POST", f"{path}archive/")
    assert_audited("agent.restored", "POST", f"{path}restore/")


def test_ceilings_pauses_kill_switches_and_cancellations_are_audited(
    assert_audited, organization, agent, submit_job
):
    spend, reason_body = f"organizations/{organization.id}/spend/", {"reason": "Because."}
    assert_audited("run.canceled", "POST", f"runs/{submit_job(agent).id}/cancel/", reason_body)
    assert_audited("ceilings.changed", "PATCH", spend, {"max_tokens": 1000})
    assert_audited("spend.paused", "POST", f"{spend}pause/", reason_body)
    assert_audited("spend.resumed", "POST", f"{spend}resume/", reason_body)
    switch = assert_audited(
        "kill_switch.set", "POST", "kill-switches/", {"agent": agent.id, **reason_body}
    )
    assert_audited("kill_switch.lifted", "POST", f"kill-switches/{switch['id']}/lift/", reason_body)


def test_member_and_token_changes_are_audited(assert_audited, project, make_member):
    member = f"projects/{project.id}/members/{make_member('viewer').id}/"
    assert_audited("member.role_set", "PUT", member, {"role": "editor"})
    assert_audited("member.removed", "DELETE", member)
    token = assert_audited(
        "token.created", "POST", "tokens/", {"name": "T", "scopes": ["agent.read"]}
    )
    assert_audited("token.revoked", "POST", f"tokens/{token['id']}/revoke/")


def test_document_state_changes_are_audited(assert_audited, project):
    created = assert_audited(
        "document.created", "POST", "documents/", {"project": project.id, "title": "T"}
    )
    path = f"documents/{created['id']}/"
    assert_audited("document.published", "POST", f"{path}publish/")
    assert_audited("document.unpublished", "POST", f"{path}unpublish/")
    assert_audited("document.deleted", "DELETE", path)


def test_interrupt_responses_and_run_billing_are_audited(
    assert_audited, run_agent, execute_due_runs, connect_model, model_server
):
    connect_model()
    model_server.enqueue_turns(
        build_text_turn("Yes", input_tokens=100, cached_tokens=40, output_tokens=7)
    )
    run = run_agent(
        "def main(run):\n    run.model('Well?'), run.confirm('A?'), run.confirm('B?')", 5
    )
    for verb, action in (("approve", "approved"), ("reject", "rejected")):
        interrupt = run.interrupts.latest("created_at")
        assert_audited(
            f"interrupt.{action}", "POST", f"interrupts/{interrupt.id}/{verb}/", {"note": "So."}
        )
        execute_due_runs(run)

    data = Entry.objects.get(action="run.billed", run_id=run.id).data
    assert [data[f"{kind}_tokens"] for kind in ("input", "cached", "output")] == [100, 40, 7]
    assert (data["model"], data["status"]) == ("compatible:scripted", "succeeded")
    assert data["credits"] == str(UsageRecord.objects.get().credits)
    assert data["request_hash"] == compute_hmac(["", run.version.code, 5])

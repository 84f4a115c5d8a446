import csv
import json
from io import StringIO
from uuid import uuid4

import pytest
from django.core.management import call_command

from audit import queries
from audit.models import Entry
from audit.trail import record_entry
from tests.support.api import read_problem
from tests.support.domain import make_project

SPECIAL_CHARACTERS = '=SUM(A1), "quoted"\nnaïve \u2028 🙂'


def read_download(response):
    assert response.status_code == 200
    return b"".join(response.streaming_content).decode("utf-8-sig")


def test_entries_are_listed_newest_first_and_filtered(api, agent, submit_job, owner):
    run, _ = submit_job(agent), make_project()
    api.post(f"runs/{run.id}/cancel/", {"reason": "Wrong input."})
    numbers = [entry["number"] for entry in api.list("audit/?limit=3")]
    assert numbers == list(range(len(numbers), 0, -1))

    canceled, billed = api.list(f"audit/?run={run.id}")
    assert (canceled["action"], canceled["reason"]) == ("run.canceled", "Wrong input.")
    assert (canceled["actor"], canceled["actor_kind"]) == (f"{owner.email} (Test)", "token")
    assert (billed["action"], billed["data"]["output_tokens"]) == ("run.billed", 0)
    assert api.list(f"audit/?actor_id={owner.id}&action=run.canceled") == [canceled]
    assert api.list(f"audit/?since={billed['created_at']}&before={canceled['created_at']}") == [
        billed
    ]
    assert "run" in read_problem(api.get("audit/?run=7"), 400)["errors"]


def test_audit_api_requires_owner_role_and_audit_scope(
    make_api_client, owner, organization, make_member
):
    approver, limited_api = (
        make_api_client(make_member("approver")),
        make_api_client(owner, ["agent.read"]),
    )
    assert approver.list(f"audit/?organization={organization.id}") == []
    read_problem(limited_api.get("audit/"), 403)
    for path in ("audit/export/", "audit/head/"):
        for query in ("", f"?organization={organization.id}"):
            read_problem(limited_api.get(path + query), 403)
            assert approver.get(path + query).status_code in (403, 404)


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_export_contains_every_entry_up_to_head(api, organization, actor, monkeypatch, kind):
    monkeypatch.setattr(queries, "BATCH_SIZE", 2)
    record_entry(
        organization.id, "test.odd", actor=actor, reason=SPECIAL_CHARACTERS, text="\x00\ud800"
    )
    head, entries = api.get("audit/head/").json()["head"], list(Entry.objects.order_by("number"))
    response = api.get(f"audit/export/?type={kind}")
    record_entry(organization.id, "test.late", actor=actor)

    text = read_download(response)
    rows = list(
        csv.DictReader(StringIO(text)) if kind == "csv" else map(json.loads, text.splitlines())
    )
    assert [row["seal"] for row in rows] == [entry.signature for entry in entries]
    assert {row["head"] for row in rows} == {response["Audit-Head"]} == {head}
    assert rows[-1]["reason"] == ("'" if kind == "csv" else "") + SPECIAL_CHARACTERS
    data = rows[-1]["data"]
    assert (json.loads(data) if kind == "csv" else data) == {"text": "\x00\ud800"}
    call_command("verify_audit", "--head", head, stdout=StringIO())


def test_export_applies_filters_and_requires_one_organization(api, owner, organization):
    make_project(owner)
    assert "organization" in read_problem(api.get("audit/export/"), 400)["errors"]
    read_problem(api.get(f"audit/export/?organization={uuid4()}"), 404)
    response = api.get(f"audit/export/?organization={organization.id}&action=plan.changed")
    assert json.loads(read_download(response))["organization"] == str(organization.id)

import pytest

from agents.models import Agent
from audit.models import Entry
from tests.support.api import ApiClient, read_problem
from tests.support.concurrency import run_concurrently


@pytest.fixture
def apply_definition(api, project):
    def apply_definition(query="", **fields):
        body = {"project": project.id, "name": "Critic", "prompt": "Review.", **fields}
        return ApiClient(api.token).post(f"agents/apply/{query}", body)

    return apply_definition


def test_apply_reports_created_unchanged_and_updated(apply_definition):
    outcomes = [
        apply_definition().json(),
        apply_definition().json(),
        apply_definition(max_tokens=900).json(),
    ]

    assert [(row["action"], row["version"]) for row in outcomes] == [
        ("created", 1),
        ("unchanged", 1),
        ("updated", 2),
    ]
    assert outcomes[2]["changes"] == [{"field": "max_tokens", "before": None, "after": 900}]


def test_omitted_fields_reset_to_defaults_except_enabled(api, apply_definition):
    id = apply_definition(schedule="@daily", tools={"world": "allow"}, enabled=False).json()["id"]

    apply_definition()

    definition = api.get(f"agents/{id}/definition/").json()
    assert definition == {"name": "Critic", "prompt": "Review.", "enabled": False}


def test_dry_run_writes_nothing(apply_definition):
    assert apply_definition("?dry_run=true").json()["id"] is None
    assert not Agent.objects.exists()
    apply_definition()
    entry_count = Entry.objects.count()

    outcome = apply_definition("?dry_run=true", prompt="Praise.", enabled=False).json()

    assert [change["field"] for change in outcome["changes"]] == ["prompt", "enabled"]
    assert (Agent.objects.get().version.number, Entry.objects.count()) == (1, entry_count)


def test_invalid_dry_run_value_is_rejected(apply_definition):
    read_problem(apply_definition("?dry_run=ture"), 400)
    assert not Agent.objects.exists()


def test_name_matching_normalizes_unicode_and_whitespace(apply_definition):
    apply_definition(name="Caf\xe9 critic")

    assert apply_definition(name="Cafe\u0301\xa0critic").json()["action"] == "unchanged"


def test_ambiguous_agent_name_returns_409(apply_definition, make_agent):
    make_agent(name="Critic")
    make_agent(name="Critic")

    assert "Rename" in read_problem(apply_definition(), 409)["detail"]


def test_concurrent_applies_create_one_agent(transactional_db, apply_definition):
    actions = sorted(
        response.json()["action"] for response in run_concurrently(*[apply_definition] * 4)
    )

    assert actions == ["created", "unchanged", "unchanged", "unchanged"]

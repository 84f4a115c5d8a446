import pytest
from django.core.exceptions import ValidationError

from agents.event_filters import normalize_filters, parse_filter

TICKET = {
    "priority": "high",
    "count": 3,
    "open": True,
    "owner": None,
    "customer": {"plan": "Team plan"},
    "labels": [{"name": "bug"}, {"name": "billing"}],
}


@pytest.mark.parametrize(
    ("conditions", "expected_match"),
    [
        ("priority=high", True),
        ("priority=low|high", True),
        ("priority=High", False),
        ("priority!=high", False),
        ("count=3 open=true owner=null", True),
        ("count=3 open=false", False),
        ('customer.plan="Team plan"', True),
        ("labels.name=billing", True),
        ("labels.name!=bug", False),
        ("absent=x", False),
        ("absent!=x", True),
        ("priority.deeper=high", False),
    ],
)
def test_conditions_compare_data_fields_as_strings(conditions, expected_match):
    assert (
        parse_filter(f"ticket.* {conditions}").get_unmet_condition(TICKET) is None
    ) == expected_match


@pytest.mark.parametrize("data", [None, 3, "text", [], [[{"a": 1}]], {"a": {"b": 1}}])
def test_condition_fails_on_unexpected_data_structure(data):
    assert str(parse_filter("x a=1").get_unmet_condition(data)) == "a is 1"


def test_wildcard_matches_any_substring_of_event_type():
    types = ["ticket.created", "ticket.note.added", "ticket", "tickets.created"]

    assert list(filter(parse_filter("ticket.*").matches_type, types)) == types[:2]


def test_whitespace_blank_entries_and_duplicates_are_removed():
    assert normalize_filters([" a.b ", "", "a.b", "document.*\n"]) == ["a.b", "document.*"]


@pytest.mark.parametrize(
    ("entry", "expected_message"),
    [
        ("document.updated", "The content events are"),
        ("Document.Published", "The content events are"),
        ("agent.start", "without subscribing"),
        ("a, b", "one entry per event type"),
        ("a b", "field=value"),
        ("a b==c", "field=value"),
        ('a b="c', "quotation"),
        ("a[b]", "An event type may contain only"),
        ("a b=\0", "non-printable"),
    ],
)
def test_invalid_filter_is_rejected_with_reason(entry, expected_message):
    with pytest.raises(ValidationError) as error:
        normalize_filters([entry])

    assert expected_message in error.value.message_dict["events"][0]

import pytest
from django.core.exceptions import ValidationError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agents.runs.admission import submit_job
from common.db.jsontext import dump_json, validate_json

any_text = st.text(st.characters(exclude_categories=()), max_size=8) | st.just("\0\ud800")
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | any_text | st.floats(-1e300, 1e300),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(any_text, inner, max_size=4),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(value=any_json)
def test_any_json_value_round_trips(agent, actor, value):
    decision = submit_job(agent, value, actor=actor)

    decision.refresh_from_db()
    assert dump_json(decision.input) == dump_json(value)


def build_nested_list(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


def test_values_at_limits_are_valid():
    validate_json(build_nested_list(100))
    validate_json("é" * (2**19 - 1))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (build_nested_list(101), "nested"),
        (build_nested_list(50_000), "nested"),
        ("x" * 2**20, "1 MB"),
        ([1e999], "NaN"),
    ],
    ids=["deep", "very deep", "large", "infinite"],
)
def test_value_exceeding_limit_is_rejected_with_cause(value, cause):
    with pytest.raises(ValidationError, match=cause):
        validate_json(value)

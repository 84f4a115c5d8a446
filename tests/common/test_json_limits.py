import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common import json_limits
from common.json_limits import JSONDepthError, JSONNodeCountError, check_json_limits, parse_json

strings = st.text('[]{},:"\\ \né', max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.floats(-1e30, 1e30) | strings,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(strings, inner, max_size=3),
    max_leaves=12,
)


def list_children(value):
    if isinstance(value, dict):
        return [*value, *value.values()]
    return value if isinstance(value, list) else []


def get_depth(value):
    return max((1 + get_depth(child) for child in list_children(value)), default=0)


def count_nodes(value):
    return 1 + sum(map(count_nodes, list_children(value)))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(values, st.sampled_from([None, 1]), st.sampled_from(["utf-8", "utf-16"]))
def test_limits_match_the_parsed_value_exactly(value, indent, encoding):
    value = [value]
    text = json.dumps(value, indent=indent, ensure_ascii=False).encode(encoding)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_limits, "MAX_JSON_NODES", count_nodes(value))
        assert parse_json(text, get_depth(value)) == value
        with pytest.raises(JSONDepthError):
            parse_json(text, get_depth(value) - 1)
        patch.setattr(json_limits, "MAX_JSON_NODES", count_nodes(value) - 1)
        with pytest.raises(JSONNodeCountError):
            parse_json(text)


@pytest.mark.parametrize("item", ["[]", "{}", "0", '""', "[0]", '{"a":1}'])
def test_node_limit_is_checked_before_parsing(item):
    unterminated = "[" + f"{item}," * 1_000_000
    with pytest.raises(JSONNodeCountError, match="1,000,000"):
        parse_json(unterminated)


def test_densest_value_of_one_megabyte_is_accepted():
    check_json_limits('{"input":[' + "0," * 2**19 + "0]}")


@pytest.mark.parametrize("filler", [" ", ",", "]", "\\", '"\\'])
def test_long_malformed_text_raises_syntax_error(filler):
    with pytest.raises(json.JSONDecodeError):
        parse_json("[" + filler * 1_000_000)

from urllib.parse import urlencode

import pytest

from tests.support.api import read_problem
from tests.support.state import read_state, seed_state


@pytest.fixture
def state_path(agent):
    return f"agents/{agent.id}/state/"


def test_list_is_paginated_by_key_and_filtered_by_prefix(api, agent, make_agent, state_path):
    values = {"a ~1": None, "a ~2": "\0\ud800", "a": {"z": 1, "y": 1.0}, "b&c": 10**30}
    seed_state(agent, values)
    seed_state(make_agent(), {"a other": 1})

    entries = api.list(f"{state_path}?limit=1")

    assert repr([(row["key"], row["value"]) for row in entries]) == repr(sorted(values.items()))
    assert [row["key"] for row in api.list(f"{state_path}?prefix=a+&limit=1")] == ["a ~1", "a ~2"]


def test_page_of_large_values_is_limited_in_bytes(api, agent, state_path):
    seed_state(agent, dict.fromkeys("abcde", "x" * 1_000_000))

    assert len(api.get(state_path).json()["results"]) == 4
    assert api.get(f"{state_path}usage/").json() == {
        "key_count": 5,
        "byte_count": 5_000_015,
        "max_keys": 100_000,
        "max_bytes": 100 * 2**20,
    }


@pytest.mark.parametrize("key", [" ", "a/../b?c=d#e", "line\r\nbreak", "ключ"])
def test_entry_is_read_and_deleted_by_exact_key(api, agent, state_path, key):
    seed_state(agent, {key: None, f"{key} ": 1})
    entry_path = f"{state_path}entry/?{urlencode({'key': key})}"

    assert api.get(entry_path).json()["value"] is None
    assert [api.delete(entry_path).json()["deleted_count"] for _ in range(2)] == [1, 0]
    assert repr(key) in read_problem(api.get(entry_path), 404)["detail"]
    assert read_state(agent) == {f"{key} ": 1}


def test_clear_deletes_only_this_agents_keys(api, agent, make_agent, state_path):
    seed_state(agent, {"a": 1, "b": 2})
    seed_state(other_agent := make_agent(), {"a": 3})

    assert api.delete(state_path).json() == {"deleted_count": 2}
    assert (read_state(agent), read_state(other_agent)) == ({}, {"a": 3})


@pytest.mark.parametrize("suffix", ["?key=a", "?prefix=a", "?limit=1", "entry/", "entry/?key="])
def test_malformed_deletion_deletes_nothing(api, agent, state_path, suffix):
    seed_state(agent, {"a": 1, "b": 2})

    read_problem(api.delete(state_path + suffix), 400)
    assert read_state(agent) == {"a": 1, "b": 2}

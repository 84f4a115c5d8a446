import json
import random
from functools import partial

import pytest
from django.core.exceptions import ValidationError

from agents.definitions.agents import archive_agent, edit_agent, restore_agent
from agents.runs import state
from agents.runs.finalization import cancel_run
from agents.runs.removals import describe_removal
from agents.runs.state import (
    clear_state,
    clear_state_key,
    delete_state,
    get_state_entry,
    get_state_totals,
    list_state_keys,
    set_state,
)
from audit.models import Entry
from tests.support.concurrency import run_concurrently
from tests.support.retention import reload_run
from tests.support.state import read_state, seed_state


def assert_totals_match_entries(agent):
    totals = get_state_totals(agent.id)
    sizes = [
        len((key + json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode())
        for key, value in read_state(agent).items()
    ]
    assert (totals.key_count, totals.byte_count) == (len(sizes), sum(sizes))


def test_values_are_stored_losslessly_on_insert_and_update(agent):
    values = [None, False, 0, -0.0, 1.0, 1e300, 10**40, "", "null", "\0\ud800😀", {"b": 1, "a": []}]
    for index, value in enumerate(values):
        seed_state(agent, {f"inserted {index}": value, "updated": value})

        for key in (f"inserted {index}", "updated"):
            assert repr(get_state_entry(agent.id, key).value) == repr(value)
    assert get_state_entry(agent.id, "missing") is None


def test_keys_are_exact_and_scoped_to_agent(agent, make_agent):
    keys = ["a", "A", " a", "a ", "a\n", "é", "e\u0301", "%", "_", "\\", "a/b", "😀" * 512]
    seed_state(agent, {key: key for key in keys})
    seed_state(other_agent := make_agent(), {"a": "other"})

    assert read_state(agent) == {key: key for key in keys}
    assert read_state(other_agent) == {"a": "other"}
    assert list_state_keys(agent.id, "", "", 100) == sorted(keys)
    assert list_state_keys(agent.id, "a", "a", 2) == ["a\n", "a "]
    for prefix in "%_\\":
        assert list_state_keys(agent.id, prefix, "", 100) == [prefix]


@pytest.mark.parametrize(
    ("key", "message"),
    [("", "empty"), ("k" * 513, "513 characters"), ("a\0", "NUL"), ("\ud800", "surrogate")],
    ids=["empty", "long", "nul", "surrogate"],
)
def test_invalid_key_is_rejected(agent, key, message):
    for operation in (get_state_entry, delete_state, lambda _, key: seed_state(agent, {key: 1})):
        with pytest.raises(ValidationError, match=message):
            operation(agent.id, key)


def test_value_limit_counts_utf8_bytes_and_preserves_previous_value(agent):
    largest_value = "é" * (2**19 - 1)
    seed_state(agent, {"text": largest_value})

    with pytest.raises(ValidationError, match="'text' is 1,048,577 bytes"):
        seed_state(agent, {"text": largest_value + "x"})
    assert read_state(agent) == {"text": largest_value}


def test_random_operations_match_dict_and_respect_limits(agent, actor, monkeypatch):
    monkeypatch.setattr(state, "MAX_STATE_KEYS", 4)
    monkeypatch.setattr(state, "MAX_STATE_BYTES", 60)
    generator, expected = random.Random(1), {}
    for _ in range(150):
        key, value = generator.choice("abcdef"), "x" * generator.randrange(25)
        [operation] = generator.choices(["set", "delete", "clear"], [20, 5, 1])
        updated = expected | {key: value}
        if operation == "clear":
            assert clear_state(agent, actor=actor) == len(expected)
            expected = {}
        elif operation == "delete":
            assert delete_state(agent.id, key) == (expected.pop(key, None) is not None)
        elif len(updated) <= 4 and sum(3 + len(text) for text in updated.values()) <= 60:
            seed_state(agent, {key: value})
            expected = updated
        else:
            with pytest.raises(ValidationError, match=f"'{key}'.* limit"):
                seed_state(agent, {key: value})

        assert read_state(agent) == expected
        assert_totals_match_entries(agent)


@pytest.mark.parametrize(("limit", "maximum"), [("MAX_STATE_KEYS", 3), ("MAX_STATE_BYTES", 7)])
def test_limits_hold_under_concurrent_writes(transactional_db, agent, monkeypatch, limit, maximum):
    monkeypatch.setattr(state, limit, maximum)

    results = run_concurrently(*(partial(seed_state, agent, {key: 1}) for key in "abcdefgh"))

    assert sum(isinstance(result, ValidationError) for result in results) == 5
    assert results.count(None) == len(read_state(agent)) == 3
    assert_totals_match_entries(agent)


def test_concurrent_writes_and_deletions_keep_totals_exact(transactional_db, agent, actor):
    operations = [
        partial(seed_state, agent, {"a": 1, "b": "long value"}),
        partial(seed_state, agent, {"b": 2, "a": "long value"}),
        partial(delete_state, agent.id, "a"),
        partial(clear_state_key, agent, "b", actor=actor),
        partial(clear_state, agent, actor=actor),
    ]
    for _ in range(5):
        results = run_concurrently(*operations)

        assert [result for result in results if isinstance(result, Exception)] == []
        assert_totals_match_entries(agent)


def test_user_deletions_are_audited_without_keys_or_values(agent, actor):
    seed_state(agent, {f"private key {index}": "private value" for index in range(3)})

    for _ in range(2):
        clear_state_key(agent, "private key 0", actor=actor)
    for _ in range(2):
        clear_state(agent, actor=actor)

    entries = Entry.objects.filter(action__startswith="state.").order_by("number")
    agent_data = {"agent": str(agent.id), "agent_name": agent.name}
    assert [(entry.action, entry.actor_id, entry.data) for entry in entries] == [
        ("state.key_deleted", actor.id, agent_data | {"key_count": 1}),
        ("state.cleared", actor.id, agent_data | {"key_count": 2}),
    ]


def test_state_survives_edit_archive_and_restore(agent, actor):
    seed_state(agent, {"kept": 1, "deleted": 2})

    edit_agent(agent, {"name": "Renamed"}, actor=actor)
    archived_agent = archive_agent(agent, actor=actor)
    assert clear_state_key(archived_agent, "deleted", actor=actor) == 1

    assert read_state(restore_agent(archived_agent, actor=actor)) == {"kept": 1}


def test_state_survives_retention_of_writing_run(
    agent, actor, submit_job, set_retention, prune_after_days
):
    run = submit_job(agent, "input")
    set_state(run, "cursor", 7)
    cancel_run(run, actor=actor)
    set_retention(journals=1, files=1, decisions=1, events=1)

    prune_after_days(400)

    assert describe_removal(reload_run(run))
    assert read_state(agent) == {"cursor": 7}

"""Reads and writes an agent's key-value state."""

from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from agents.models import Agent, Run, StateEntry, StateStore
from agents.models.state import MAX_STATE_BYTES, MAX_STATE_KEY_LENGTH, MAX_STATE_KEYS
from audit.actors import Actor
from audit.trail import record_entry
from common.db.jsontext import MAX_JSON_BYTES
from common.text import make_printable, truncate_text
from sandbox.guest.wire import measure_json


def get_state_totals(agent_id: UUID) -> StateStore:
    return StateStore.objects.filter(agent=agent_id).first() or StateStore(agent_id=agent_id)


def get_state_entry(agent_id: UUID, key: str) -> StateEntry | None:
    return _filter_by_key(agent_id, key).first()


def filter_state_entries(agent_id: UUID, prefix: str = "") -> QuerySet[StateEntry]:
    _validate_key_text("prefix", prefix)
    return StateEntry.objects.filter(agent=agent_id, key__startswith=prefix)


def list_state_keys(agent_id: UUID, prefix: str, after: str, count: int) -> list[str]:
    """Return the first `count` keys that start with `prefix` and sort after `after`."""
    _validate_key_text("after", after)
    entries = filter_state_entries(agent_id, prefix).filter(key__gt=after).order_by("key")
    return list(entries.values_list("key", flat=True)[:count])


@transaction.atomic
def set_state(run: Run, key: str, value: Any) -> None:
    """Store `value` under `key` for the agent of `run`. The journal records it, not the trail."""
    entries = _filter_by_key(run.agent_id, key)
    if (value_bytes := measure_json(value)) > MAX_JSON_BYTES:
        message = (
            f"The value for the key {_quote_key(key)} is {value_bytes:,} bytes of JSON, and the "
            f"limit is {MAX_JSON_BYTES:,} (1 MB). Split it across several keys."
        )
        raise ValidationError({"value": message})
    byte_count = len(key.encode()) + value_bytes

    store = _lock_store(run.agent_id)
    previous_byte_count = entries.values_list("byte_count", flat=True).first()
    store.key_count += previous_byte_count is None
    store.byte_count += byte_count - (previous_byte_count or 0)
    _validate_totals(store, key)
    now = timezone.now()
    fields = {"value": value, "byte_count": byte_count, "run_id": run.id, "updated_at": now}
    if previous_byte_count is None:
        StateEntry.objects.create(agent_id=run.agent_id, key=key, created_at=now, **fields)
    else:
        entries.update(**fields)
    store.save()


@transaction.atomic
def delete_state(agent_id: UUID, key: str) -> bool:
    """Delete `key` for a run, whose journal records it. Return False if it does not exist."""
    entries = _filter_by_key(agent_id, key)
    store = _lock_store(agent_id)
    if (byte_count := entries.values_list("byte_count", flat=True).first()) is None:
        return False
    entries.delete()
    store.key_count -= 1
    store.byte_count -= byte_count
    store.save()
    return True


@transaction.atomic
def clear_state_key(agent: Agent, key: str, *, actor: Actor) -> int:
    """Delete `key` for a user, and return the number of keys deleted: 0 or 1."""
    deleted_count = int(delete_state(agent.id, key))
    _record_audit_entry(agent, "state.key_deleted", deleted_count, actor)
    return deleted_count


@transaction.atomic
def clear_state(agent: Agent, *, actor: Actor) -> int:
    """Delete every key of `agent`, and return the number of keys deleted."""
    store = _lock_store(agent.id)
    deleted_count, _ = agent.state_entries.all().delete()
    store.key_count = store.byte_count = 0
    store.save()
    _record_audit_entry(agent, "state.cleared", deleted_count, actor)
    return deleted_count


def _lock_store(agent_id: UUID) -> StateStore:
    return StateStore.objects.select_for_update().get_or_create(agent_id=agent_id)[0]


def _filter_by_key(agent_id: UUID, key: str) -> QuerySet[StateEntry]:
    if not key:
        raise ValidationError({"key": "The key is empty. Use at least one character."})
    _validate_key_text("key", key)
    return StateEntry.objects.filter(agent=agent_id, key=key).order_by("key")


def _validate_key_text(parameter: str, text: str) -> None:
    if len(text) > MAX_STATE_KEY_LENGTH:
        problem = f"has {len(text):,} characters. Use at most {MAX_STATE_KEY_LENGTH}."
    elif make_printable(text) != text:
        problem = "contains NUL or an unpaired surrogate. Remove or escape it."
    else:
        return
    raise ValidationError({parameter: f"{_quote_key(text)} {problem}"})


def _validate_totals(store: StateStore, key: str) -> None:
    if store.key_count > MAX_STATE_KEYS:
        message = (
            f"Cannot add the key {_quote_key(key)}: the agent's state has reached its limit of "
            f"{MAX_STATE_KEYS:,} keys. Delete unused keys."
        )
        raise ValidationError({"key": message})
    if store.byte_count > MAX_STATE_BYTES:
        message = (
            f"The value for the key {_quote_key(key)} would increase the agent's state to "
            f"{store.byte_count:,} bytes, and the limit is {MAX_STATE_BYTES:,}. Delete unused keys."
        )
        raise ValidationError({"value": message})


def _quote_key(key: str) -> str:
    return truncate_text(repr(key), 80)


def _record_audit_entry(agent: Agent, action: str, deleted_count: int, actor: Actor) -> None:
    """Keys are omitted: they often contain a run's input, and the trail cannot be erased."""
    if deleted_count:
        record_entry(
            agent.project.organization_id,
            action,
            actor=actor,
            agent=agent.id,
            agent_name=agent.name,
            key_count=deleted_count,
        )

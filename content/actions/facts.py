"""Actions that set and delete a project's facts."""

import json
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Count, Sum
from django.utils import timezone

from accounts.models import Project
from audit.actors import Actor
from audit.trail import record_entry
from common.db.jsontext import dump_json, validate_json
from common.text import truncate_text
from content.actions.events import lock_stream
from content.models import Fact
from content.models.facts import MAX_FACTS, MAX_FACTS_BYTES


@transaction.atomic
def set_fact(project: Project, key: str, value: Any, *, actor: Actor) -> Fact:
    """Create the fact with `key`, or replace its value with `value`."""
    key = key.strip()
    Fact(key=key).clean_fields(exclude=["project", "value", "size", "author"])
    try:
        validate_json(value)
    except ValidationError as error:
        raise ValidationError({"value": error}) from None

    lock_stream(project.id)  # Serializes writers, so that they cannot exceed the limits.
    now = timezone.now()
    fact = project.facts.filter(key=key).first() or Fact(project=project, key=key, created_at=now)
    is_changed = fact._state.adding or dump_json(fact.value) != dump_json(value)
    fact.value, fact.author, fact.updated_at = value, truncate_text(actor.name, 500), now
    fact.size = len((key + json.dumps(value, ensure_ascii=False)).encode(errors="replace"))
    _validate_fact_limits(fact)
    fact.save()
    if is_changed:
        _record_audit_entry(fact, "fact.set", actor)
    return fact


@transaction.atomic
def delete_fact(fact: Fact, *, actor: Actor) -> None:
    lock_stream(fact.project_id)
    deleted, _ = Fact.objects.filter(id=fact.id).delete()
    if deleted:
        _record_audit_entry(fact, "fact.deleted", actor)


def _validate_fact_limits(fact: Fact) -> None:
    other_facts = fact.project.facts.exclude(id=fact.id)
    usage = other_facts.aggregate(count=Count("id"), bytes=Sum("size", default=0))
    if usage["count"] >= MAX_FACTS:
        raise ValidationError({"key": f"The limit is {MAX_FACTS:,} facts per project. Delete one."})
    if usage["bytes"] + fact.size > MAX_FACTS_BYTES:
        message = (
            f"This fact is {fact.size:,} bytes, but only {MAX_FACTS_BYTES - usage['bytes']:,} "
            f"remain of the project's {MAX_FACTS_BYTES >> 10} KB. Store long text in a document."
        )
        raise ValidationError({"value": message})


def _record_audit_entry(fact: Fact, action: str, actor: Actor) -> None:
    record_entry(
        fact.project.organization_id, action, actor=actor, project=fact.project_id, key=fact.key
    )

from typing import Any, Self
from uuid import UUID

from django.db import models

from audit.actors import ActorKind
from common.db.constraints import AppendOnly
from common.db.jsontext import JSONTextField
from common.models import Record

SUBJECT_KEYS = ("agent_name", "user", "name", "title", "tool", "project_name", "number")


class Entry(Record):
    """One audited action. It stores plain IDs and copied names, so it survives object deletion."""

    organization_id = models.UUIDField()
    number = models.PositiveBigIntegerField()
    action = models.CharField(max_length=64)
    actor_kind = models.CharField(max_length=16, choices=ActorKind)
    actor_id = models.UUIDField(null=True, blank=True)
    actor_name = models.TextField()
    run_id = models.UUIDField(null=True, blank=True)
    reason = models.TextField(blank=True)
    data = JSONTextField()
    signature = models.CharField(
        max_length=64, help_text="HMAC of this entry and the previous signature."
    )

    class Meta:
        verbose_name = "audit entry"
        verbose_name_plural = "audit entries"
        constraints = [
            models.UniqueConstraint(
                fields=["organization_id", "number"], name="audit_entry_number_unique"
            ),
            AppendOnly(name="audit_entry_append_only"),
        ]
        indexes = [
            models.Index(fields=["run_id"], name="audit_entry_by_run"),
            models.Index(fields=["organization_id", "-created_at"], name="audit_entry_by_time"),
            models.Index(
                fields=["organization_id", "action", "-created_at"], name="audit_entry_by_action"
            ),
            models.Index(
                fields=["organization_id", "actor_id", "-created_at"], name="audit_entry_by_actor"
            ),
            models.Index(fields=["-created_at"], name="audit_entry_newest"),
        ]

    def __str__(self) -> str:
        return f"{self.number}: {self.action}"

    @property
    def details(self) -> list[tuple[str, Any]]:
        return [(name.replace("_", " "), value) for name, value in self.data.items()]

    @property
    def subject(self) -> str:
        """The name of the affected object, or an empty string."""
        return str(next(filter(None, map(self.data.get, SUBJECT_KEYS)), ""))


class Head(models.Model):
    """The number and signature of an organization's latest entry. Writers lock this row."""

    organization_id = models.UUIDField(primary_key=True)
    number = models.PositiveBigIntegerField(default=0)
    signature = models.CharField(max_length=64, blank=True)

    def __str__(self) -> str:
        return f"{self.organization_id}:{self.number}:{self.signature}"

    @classmethod
    def parse_text(cls, text: str) -> Self:
        """Parse `ORGANIZATION:NUMBER:SIGNATURE`. Raise `ValueError` if `text` is malformed."""
        organization_id, number, signature = text.strip().split(":")
        if not number.isdecimal() or len(signature) != (64 if int(number) else 0):
            raise ValueError(text)
        return cls(UUID(organization_id), int(number), signature)

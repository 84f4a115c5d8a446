from django.db import models
from django.db.models import Q

from accounts.models import Project
from common.db.jsontext import JSONTextField
from common.models import Record

PUBLISHED, UNPUBLISHED, DELETED = CONTENT_EVENTS = (
    "document.published",
    "document.unpublished",
    "document.deleted",
)


class Stream(models.Model):
    """A project's event sequence. This row is locked while event numbers are assigned."""

    project = models.OneToOneField(Project, models.CASCADE, primary_key=True, related_name="stream")
    head = models.PositiveBigIntegerField(default=0, help_text="The number of the last event.")

    def __str__(self) -> str:
        return f"Events of {self.project}"


class EventSource(models.TextChoices):
    CONTENT = "content"
    CUSTOM = "custom"
    WEBHOOK = "webhook"
    AGENT = "agent", "Another agent"


class Event(Record):
    """An immutable event in a project's stream."""

    project = models.ForeignKey(Project, models.PROTECT, related_name="events", db_index=False)
    number = models.PositiveBigIntegerField(help_text="From 1, without gaps, in commit order.")

    source = models.CharField(max_length=16, choices=EventSource, default=EventSource.CUSTOM)
    # In this collation, the types that share a prefix are adjacent in an index.
    type = models.CharField(max_length=200, db_collation="C")
    subject = models.CharField(max_length=200, blank=True)
    data = JSONTextField(null=True, blank=True)

    sender = models.CharField(max_length=500, help_text="The user or source of the event.")
    agent_id = models.UUIDField(null=True, blank=True, help_text="The originating agent.")
    run_id = models.UUIDField(null=True, blank=True, help_text="The originating run.")
    depth = models.PositiveSmallIntegerField(default=0, help_text="Number of upstream agents.")
    target_agent_id = models.UUIDField(
        null=True, blank=True, help_text="The only recipient. Empty for all subscribers."
    )
    delivery_key = models.CharField(
        max_length=300, blank=True, help_text="A later event with the same key is dropped."
    )

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "number"], name="event_number_unique"),
            models.UniqueConstraint(
                fields=["project", "delivery_key"],
                condition=~Q(delivery_key=""),
                name="event_delivery_key_unique",
            ),
        ]
        indexes = [
            models.Index(fields=["project", "type", "number"], name="event_by_type"),
            models.Index(fields=["project", "type", "subject", "number"], name="event_by_subject"),
            models.Index(fields=["created_at"], condition=Q(delivery_key=""), name="event_by_time"),
            models.Index(
                fields=["created_at"], condition=~Q(delivery_key=""), name="keyed_event_by_time"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.type}, number {self.number}"

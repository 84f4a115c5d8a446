import hashlib
from datetime import datetime
from functools import cached_property

from django.db import models
from django.db.models import Q

from agents.event_filters import EventFilter, parse_filter
from agents.models.runs import Run, WaitKind
from common.db.jsontext import JSONTextField, dump_json
from common.models import Record
from content.models import Event


class Wait(Record):
    """The condition that one call of a run is blocked on. It is deleted when the run ends."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="waits", db_index=False)
    call_path = models.CharField(max_length=200, blank=True)
    digest = models.CharField(max_length=64, help_text="Hash of the call's request.")
    kind = models.CharField(max_length=16, choices=WaitKind)
    wake_at = models.DateTimeField(
        null=True, blank=True, help_text="When the wait resolves with no result."
    )
    child = models.OneToOneField(Run, models.CASCADE, null=True, blank=True, related_name="+")
    resolved_at = models.DateTimeField(null=True, blank=True)
    result = JSONTextField(null=True, blank=True)

    # Event waits only. Their `result` is the number of the delivered event.
    event_filter = models.TextField(blank=True, default="", db_default="")
    event_key = models.TextField(blank=True, default="", db_default="")
    event_subject = models.CharField(  # noqa: DJ001
        max_length=200, null=True, blank=True, help_text="Null accepts any subject."
    )
    event_cursor = models.PositiveBigIntegerField(
        default=0, db_default=0, help_text="No event up to this number is available to the wait."
    )

    class Meta:
        indexes = [
            models.Index(fields=["run", "call_path"], name="wait_by_call"),
            models.Index(fields=["wake_at"], condition=Q(resolved_at=None), name="wait_timer_due"),
            models.Index(
                fields=["event_key", "event_subject"],
                condition=Q(kind=WaitKind.EVENT, resolved_at=None),
                name="wait_by_event",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.kind} wait of run {self.run_id}"

    @cached_property
    def parsed_filter(self) -> EventFilter:
        return parse_filter(self.event_filter)

    @property
    def filter_digest(self) -> str:
        filter_text = dump_json([self.event_filter, self.event_subject])
        return hashlib.sha256(filter_text.encode()).hexdigest()

    def is_timed_out_at(self, timestamp: datetime) -> bool:
        return self.wake_at is not None and self.wake_at < timestamp

    def accepts_event(self, event: Event) -> bool:
        """Return True if `event` matches, follows `event_cursor` and precedes the timeout."""
        return (
            event.number > self.event_cursor
            and self.event_subject in (None, event.subject)
            and not self.is_timed_out_at(event.created_at)
            and self.parsed_filter.matches_type(event.type)
            and not self.parsed_filter.get_unmet_condition(event.data)
        )


class EventDelivery(Record):
    """The receipt of an event by one wait of a run. It is deleted with the run's journal."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="event_deliveries", db_index=False)
    call_path = models.CharField(max_length=200)
    event_id = models.UUIDField()
    event_number = models.PositiveBigIntegerField()
    filter_digest = models.CharField(
        max_length=64,
        blank=True,
        help_text="The run's next wait with this filter and subject starts after this event.",
    )

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["event_id", "run"], name="event_delivery_unique")
        ]
        indexes = [
            models.Index(
                fields=["run", "filter_digest", "event_number"], name="event_delivery_by_filter"
            )
        ]

    def __str__(self) -> str:
        return f"Delivery of event {self.event_number} to run {self.run_id}"

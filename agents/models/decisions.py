from typing import Any

from django.db import models
from django.db.models import Q

from accounts.models import Project
from agents.models.agents import Agent
from agents.models.runs import Run, TriggerKind
from common.db.jsontext import JSONTextField
from common.models import Record


class Outcome(models.TextChoices):
    FIRED = "fired"
    SUPPRESSED = "suppressed"
    COALESCED = "coalesced"


class Decision(Record):
    """The admission outcome of one trigger for one agent."""

    project = models.ForeignKey(Project, models.PROTECT, related_name="+", db_index=False)
    agent = models.ForeignKey(Agent, models.PROTECT, related_name="decisions", db_index=False)

    trigger = models.CharField(max_length=16, choices=TriggerKind)
    sender = models.CharField(max_length=500, help_text="The user or source of the trigger.")
    subject = models.CharField(max_length=200, blank=True)
    input = JSONTextField(null=True, blank=True)
    depth = models.PositiveSmallIntegerField(default=0)
    event_type = models.CharField(max_length=200, blank=True)
    event_id = models.UUIDField(null=True, blank=True)
    fire_time = models.DateTimeField(null=True, blank=True, help_text="The scheduled fire time.")
    retry_of = models.ForeignKey(
        "self",
        models.PROTECT,
        null=True,
        blank=True,
        related_name="retries",
        db_index=False,
        help_text="The skipped trigger that this decision retries.",
    )

    outcome = models.CharField(max_length=16, choices=Outcome)
    cause = models.CharField(max_length=32, blank=True, help_text="Machine-readable reason code.")
    reason = models.TextField()
    run = models.ForeignKey(
        Run,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="decisions",
        db_index=False,
        help_text="The run that the trigger fired or coalesced into, or its skipped run.",
    )
    retry_after = models.PositiveIntegerField(
        null=True, blank=True, help_text="For a skipped trigger, seconds until a retry may succeed."
    )

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["agent", "fire_time"],
                condition=Q(fire_time__isnull=False),
                name="decision_fire_time_unique",
            ),
            models.UniqueConstraint(
                fields=["agent", "event_id"],
                condition=Q(event_id__isnull=False),
                name="decision_event_unique",
            ),
            models.UniqueConstraint(
                fields=["retry_of"],
                condition=Q(retry_of__isnull=False),
                name="decision_retry_of_unique",
            ),
        ]
        indexes = [
            models.Index(fields=["run", "created_at"], name="decision_by_run"),
            models.Index(
                fields=["subject", "-created_at"],
                condition=~Q(subject=""),
                name="decision_by_subject",
            ),
            models.Index(fields=["agent", "-created_at"], name="decision_by_agent"),
            models.Index(fields=["project", "-created_at"], name="decision_by_project"),
            models.Index(
                fields=["outcome", "agent", "-created_at"], name="decision_by_agent_outcome"
            ),
            models.Index(fields=["project", "outcome", "-created_at"], name="decision_by_outcome"),
            models.Index(fields=["-created_at"], name="decision_by_time"),
        ]

    def __str__(self) -> str:
        return f"{self.trigger} {self.outcome}"

    def describe_trigger(self) -> dict[str, Any]:
        """Return this decision's entry in `run.triggers`.

        The format must stay stable, because programs may include it in their journaled steps.
        """
        return {
            "kind": self.trigger,
            "type": self.event_type,
            "subject": self.subject,
            "input": self.input,
            "at": self.created_at.isoformat(),
        }

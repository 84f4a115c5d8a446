from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from agents.models.runs import Run
from common.db.jsontext import JSONTextField
from common.models import Record


class ProcessKind(models.TextChoices):
    WORKER = "worker", "Run worker"
    CONTROL = "control", "Control worker"
    SCHEDULER = "scheduler"


class Process(Record):
    """A worker or scheduler process, with the state reported by its last heartbeat."""

    kind = models.CharField(max_length=16, choices=ProcessKind)
    host = models.CharField(max_length=255)
    pid = models.PositiveIntegerField()
    last_heartbeat_at = models.DateTimeField(db_default=Now(), help_text="Database server time.")
    thread_count = models.PositiveIntegerField(default=0)
    busy_thread_count = models.PositiveIntegerField(default=0)
    last_error = models.TextField(blank=True, help_text="Why the process is unavailable.")

    class Meta:
        verbose_name_plural = "processes"

    def __str__(self) -> str:
        return f"{self.kind} {self.pid} on {self.host}"


class AttemptOutcome(models.TextChoices):
    ENDED = "ended", "Run finished"
    SUSPENDED = "asked", "Suspended"
    WORKER_SHUTDOWN = "handed_over", "Worker shut down"
    CRASHED = "crashed", "Sandbox or worker crashed"
    LOST = "lost", "Worker heartbeat lost"


class Attempt(Record):
    """One continuous execution of a run, with one worker, container and fencing token."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="attempts", db_index=False)
    number = models.PositiveIntegerField()
    worker_id = models.UUIDField()
    sandbox_started_at = models.DateTimeField(
        null=True, blank=True, help_text="When sandbox metering started."
    )
    last_heartbeat_at = models.DateTimeField(db_default=Now(), help_text="Database server time.")
    activities = JSONTextField(
        null=True, blank=True, help_text="The kind, name, request and output of unfinished steps."
    )
    ended_at = models.DateTimeField(null=True, blank=True)
    outcome = models.CharField(max_length=16, choices=AttemptOutcome, blank=True)

    class Meta:
        ordering = ["number"]
        constraints = [
            models.UniqueConstraint(fields=["run", "number"], name="attempt_number_unique"),
            models.UniqueConstraint(
                fields=["run"], condition=Q(ended_at=None), name="attempt_open_run_unique"
            ),
        ]

    def __str__(self) -> str:
        return f"attempt {self.number} of run {self.run_id}"

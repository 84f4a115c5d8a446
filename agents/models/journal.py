from django.db import models
from django.utils import timezone

from agents.models.runs import Run
from billing.models.ledger import build_credits_field
from common.db.jsontext import JSONTextField


class StepKind(models.TextChoices):
    MODEL = "model"
    TOOL = "tool"
    WORLD = "world"
    INTERRUPT = "interrupt"
    CLOCK = "clock"
    RANDOM = "random"
    CACHE = "cache"
    WAIT = "wait"


WAIT_STEP_KINDS = (StepKind.INTERRUPT, StepKind.WAIT)
"""The kinds of step whose duration is time spent blocked, not executing."""


class Step(models.Model):
    """One entry in a run's journal.

    Most steps store the result of a program call. The others are written by the worker and are not
    visible to the program: a cache step, a gate's interrupt, a model call that terminated the run,
    or an interrupted step.
    """

    run = models.ForeignKey(Run, models.CASCADE, related_name="steps", db_index=False)
    position = models.PositiveIntegerField(help_text="Zero-based index in the journal.")
    call = models.PositiveIntegerField(
        null=True, blank=True, help_text="Zero-based index of the call in `main`."
    )
    call_path = models.CharField(
        max_length=200,
        blank=True,
        default="",
        db_default="",
        help_text="Such as `3`, or `3.0.1` in a branch.",
    )
    kind = models.CharField(max_length=16, choices=StepKind)
    name = models.CharField(max_length=200)
    digest = models.CharField(max_length=64, blank=True, help_text="Hash of the request.")
    request = JSONTextField()
    result = JSONTextField(null=True, blank=True, help_text="Empty while an interrupt is open.")
    exchange = JSONTextField(
        null=True, blank=True, help_text="The raw model response and the request parameters."
    )
    checkpoint = models.BinaryField(null=True, help_text="File changes since the previous step.")

    started_at = models.DateTimeField(default=timezone.now)
    duration_ms = models.PositiveBigIntegerField(default=0)
    tokens = models.PositiveBigIntegerField(default=0)
    credits = build_credits_field()
    reused = models.BooleanField(default=False)

    class Meta:
        ordering = ["position"]
        constraints = [
            models.UniqueConstraint(fields=["run", "position"], name="step_position_unique")
        ]

    def __str__(self) -> str:
        return f"step {self.position} ({self.name})"

    def get_call_path(self) -> str:
        """Return `call_path`. Release 0.1.0 had no branches, and stored only `call`."""
        return self.call_path or ("" if self.call is None else str(self.call))


class StartedCall(models.Model):
    """The write-ahead marker of an external call that has no result yet."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="+", db_index=False)
    call_path = models.CharField(max_length=200)
    step = JSONTextField(help_text="The step to record if the call is interrupted.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["run", "call_path"], name="started_call_path_unique")
        ]

    def __str__(self) -> str:
        return f"call {self.call_path} of run {self.run_id}"


class Program(models.Model):
    """A release's prompt loop source, stored so that an upgrade cannot affect a started run."""

    digest = models.CharField(max_length=64, primary_key=True)
    source = models.TextField()

    def __str__(self) -> str:
        return self.digest[:12]

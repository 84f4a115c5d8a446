from datetime import timedelta
from typing import ClassVar
from uuid import UUID

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Case, Q, When
from django.utils import timezone

from accounts.models import Organization, Project
from agents.models.agents import Agent, AgentVersion
from billing.models import LanguageModel
from billing.models.ledger import build_credits_field
from common.db.jsontext import JSONTextField
from common.models import Record


class Status(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELED = "canceled"
    HALTED = "halted"
    TIMED_OUT = "timed_out", "Timed out"
    EXPIRED = "expired"
    SKIPPED = "skipped"


ACTIVE_STATUSES = (Status.QUEUED, Status.RUNNING)
NONTERMINAL_STATUSES = (*ACTIVE_STATUSES, Status.WAITING)


class WaitKind(models.TextChoices):
    """A run that has waits of several kinds reports the first one listed here."""

    PERSON = "person"
    CHILD = "child", "Child run"
    EVENT = "event"
    TIMER = "timer"


class QueueState(models.TextChoices):
    """A run's state in its agent's queue. It is empty for an admitted run without a subject."""

    BLOCKED = "blocked", "Waits for an earlier run with its subject"
    READY = "ready", "Waits for admission"
    RESUMING = "resuming", "Admitted, and waits for a permit"
    ADMITTED = "admitted", "Not in the queue, but counts toward its subject's limit"


IN_QUEUE_STATES = (QueueState.BLOCKED, QueueState.READY, QueueState.RESUMING)
UNADMITTED_STATES = (QueueState.BLOCKED, QueueState.READY)
PENDING_AT = Case(
    When(has_permit=False, queue_state__in=("", "admitted"), status=Status.QUEUED, then="due_at")
)
"""`due_at` of a delayed or resumed run that has no permit and is not yet in its agent's queue."""
ENDED_IN_QUEUE_AT = Case(When(~Q(queue_state=""), then="finished_at"))
"""`finished_at` of a run whose `queue_state` has not been cleared yet."""
IS_UNADMITTED_CHILD = Q(status=Status.QUEUED, queue_state=QueueState.READY, parent__isnull=False)


class Fault(models.TextChoices):
    AGENT = "agent"
    PLATFORM = "platform"


class TriggerKind(models.TextChoices):
    MANUAL = "manual", "Run now"
    JOB = "job"
    SCHEDULE = "schedule"
    EVENT = "event"
    WEBHOOK = "webhook"
    AGENT = "agent", "Another agent"
    FORK = "fork"
    REPLAY = "replay"


MAX_CHAIN_DEPTH = 5
LARGE_RUN_FIELDS = ("input", "result", "log", "traceback", "checkpoint")
"""The fields that run list queries should defer."""

_HAS_ENDED = Q(finished_at__isnull=False, replay_of=None) & ~Q(status=Status.SKIPPED)
HAS_JOURNAL = _HAS_ENDED & Q(journal_removed_at=None)
MAY_HAVE_FILES = _HAS_ENDED & Q(files_removed_at=None, has_no_files=False)
"""Finished runs that retention has not processed. Each condition has a partial index."""

HAS_ANCESTORS = ~Q(ancestor_ids=[])


class NonReplayRunManager(models.Manager["Run"]):
    def get_queryset(self) -> models.QuerySet[Run]:
        return super().get_queryset().filter(replay_of=None)


class Run(Record):
    """An execution of an agent, an aggregate of skipped triggers, or a replay of another run.

    A replay is queued, takes a concurrency permit and is halted like any run, so it shares this
    table. It is not part of the agent's history, so `objects` excludes replays.
    """

    organization = models.ForeignKey(Organization, models.PROTECT, related_name="+", db_index=False)
    project = models.ForeignKey(Project, models.PROTECT, related_name="runs", db_index=False)
    agent = models.ForeignKey(Agent, models.PROTECT, related_name="runs", db_index=False)
    version = models.ForeignKey(AgentVersion, models.PROTECT, related_name="+", db_index=False)
    program = models.ForeignKey(
        "agents.Program", models.PROTECT, null=True, blank=True, related_name="+", db_index=False
    )
    model = models.ForeignKey(
        LanguageModel, models.PROTECT, null=True, blank=True, related_name="+", db_index=False
    )
    sandbox_image = models.CharField(
        max_length=300,
        blank=True,
        db_default="",
        default="",
        help_text="The image of the run's first sandbox. Resumes, forks and replays use it too.",
    )

    # Trigger
    trigger = models.CharField(max_length=16, choices=TriggerKind)
    subject = models.CharField(max_length=200, blank=True)
    depth = models.PositiveSmallIntegerField(default=0, help_text="Number of upstream agents.")
    input = JSONTextField(null=True, blank=True)
    trigger_bytes = models.PositiveIntegerField(default=0, help_text="Size of coalesced triggers.")
    event_cursor = models.PositiveBigIntegerField(
        null=True, blank=True, help_text="The run's waits can receive the events after this number."
    )
    forked_from = models.ForeignKey(
        "self", models.PROTECT, null=True, blank=True, related_name="forks", db_index=False
    )
    fork_position = models.PositiveIntegerField(null=True, blank=True)
    origin = models.ForeignKey(
        "self",
        models.PROTECT,
        null=True,
        blank=True,
        related_name="+",
        db_index=False,
        help_text="The run that supplies the triggers of a fork or a replay.",
    )

    # Run tree
    parent = models.ForeignKey(
        "self",
        models.PROTECT,
        null=True,
        blank=True,
        related_name="children",
        db_index=False,
        help_text="The run that called this run and waits for its result.",
    )
    ancestor_ids = ArrayField(
        models.UUIDField(),
        blank=True,
        default=list,
        db_default=[],
        help_text="The runs whose token ceilings apply, root first. A child's forks inherit them.",
    )
    child_count = models.PositiveIntegerField(default=0, db_default=0)
    needs_propagation = models.BooleanField(
        default=False,
        db_default=False,
        help_text="The run has ended, but has yet to resume its parent or cancel its children.",
    )

    # State
    status = models.CharField(max_length=16, choices=Status, default=Status.QUEUED)
    cause = models.CharField(max_length=32, blank=True, help_text="Machine-readable reason code.")
    reason = models.TextField(blank=True)
    fault = models.CharField(max_length=16, choices=Fault, blank=True)
    waiting_for = models.CharField(
        max_length=16, choices=WaitKind, blank=True, default="", db_default=""
    )
    due_at = models.DateTimeField(default=timezone.now)
    deadline = models.DateTimeField(null=True, blank=True)
    started_at = models.DateTimeField(null=True, blank=True)
    finished_at = models.DateTimeField(null=True, blank=True)
    has_permit = models.BooleanField(default=False)
    queue_state = models.CharField(
        max_length=16, choices=QueueState, blank=True, default="", db_default=""
    )
    admitted_at = models.DateTimeField(
        null=True,
        blank=True,
        help_text="When the run counted toward the hourly limit: `created_at`, unless it queued.",
    )
    fencing_token_hash = models.CharField(max_length=64, blank=True, editable=False)
    attempt_count = models.PositiveIntegerField(default=0)
    wait_count = models.PositiveIntegerField(default=0)
    crash_count = models.PositiveIntegerField(default=0, help_text="Crashes since the last step.")

    # Output
    result = JSONTextField(null=True, blank=True)
    log = models.TextField(blank=True, help_text="The program's output.")
    log_length = models.PositiveBigIntegerField(
        default=0, db_default=0, help_text="Characters printed, including omitted ones."
    )
    logged_call_count = models.PositiveIntegerField(
        default=0, db_default=0, help_text="The log has all output that precedes this many calls."
    )
    traceback = models.TextField(blank=True)
    checkpoint = models.BinaryField(null=True, help_text="File changes after the last step.")

    # Usage
    tokens = models.PositiveBigIntegerField(default=0)
    tool_calls = models.PositiveIntegerField(default=0)
    iterations = models.PositiveIntegerField(default=0)
    active_duration = models.DurationField(default=timedelta)
    credits = build_credits_field()

    # Skipped runs only
    skipped_count = models.PositiveIntegerField(default=0)
    skipped_hour = models.DateTimeField(null=True, blank=True)

    # Replays only
    replay_of = models.ForeignKey(
        "self", models.PROTECT, null=True, blank=True, related_name="+", db_index=False
    )
    diverged_at = models.PositiveIntegerField(
        null=True, blank=True, help_text="The position of the first nondeterministic step."
    )

    # Retention
    journal_removed_at = models.DateTimeField(
        null=True, blank=True, help_text="Files, input, result, log and interrupts are removed too."
    )
    files_removed_at = models.DateTimeField(null=True, blank=True)
    triggers_removed_at = models.DateTimeField(null=True, blank=True)
    has_no_files = models.BooleanField(
        default=False, db_default=False, help_text="Retention found no files to remove."
    )

    objects: ClassVar[NonReplayRunManager] = NonReplayRunManager()
    with_replays: ClassVar[models.Manager[Run]] = models.Manager()

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=Q(status__in=NONTERMINAL_STATUSES, finished_at=None)
                | (~Q(status__in=NONTERMINAL_STATUSES) & Q(finished_at__isnull=False)),
                name="run_finished_at_status_check",
            ),
            models.CheckConstraint(
                condition=Q(fencing_token_hash="") | Q(status=Status.RUNNING),
                name="run_fencing_token_status_check",
            ),
            models.CheckConstraint(
                condition=Q(has_permit=False) | Q(status__in=ACTIVE_STATUSES),
                name="run_permit_status_check",
            ),
            models.UniqueConstraint(
                fields=["agent", "cause", "skipped_hour"],
                condition=Q(status=Status.SKIPPED),
                name="run_skipped_cause_hour_unique",
            ),
        ]
        indexes = [
            models.Index(
                fields=["subject", "project", "-created_at"],
                condition=~Q(subject=""),
                name="run_by_subject",
            ),
            models.Index(
                fields=["parent", "project", "-created_at"],
                condition=~Q(parent=None),
                name="run_by_parent",
            ),
            models.Index(fields=["agent", "-created_at"], name="run_by_agent"),
            models.Index(fields=["project", "-created_at"], name="run_by_project"),
            models.Index(fields=["organization", "-created_at"], name="run_by_organization"),
            # Index prefix scans use these to filter by status, trigger or both.
            models.Index(
                fields=["trigger", "status", "agent", "-created_at"], name="run_by_agent_kind"
            ),
            models.Index(
                fields=["trigger", "status", "project", "-created_at"], name="run_by_project_kind"
            ),
            models.Index(
                fields=["status", "organization", "-created_at"], name="run_by_organization_status"
            ),
            models.Index(fields=["status", "-created_at"], name="run_by_status"),
            models.Index(
                fields=["status", "organization"],
                condition=Q(status__in=ACTIVE_STATUSES),
                name="run_active",
            ),
            models.Index(
                fields=["deadline"],
                condition=Q(status__in=NONTERMINAL_STATUSES),
                name="run_nonterminal",
            ),
            # With these, no query of admission or claiming reads a whole queue.
            models.Index(
                fields=["organization", "agent"],
                condition=Q(has_permit=True),
                name="run_with_permit",
            ),
            # Postgres keeps statistics for these two expressions. For a partial index it would
            # treat the columns as independent, and prefer a table scan.
            models.Index(PENDING_AT, name="run_pending"),
            models.Index(ENDED_IN_QUEUE_AT, name="run_ended_in_queue"),
            models.Index(
                fields=["agent", "queue_state", "due_at"],
                condition=Q(queue_state__in=IN_QUEUE_STATES),
                name="run_in_queue",
            ),
            models.Index(
                fields=["agent", "subject", "queue_state", "created_at"],
                condition=~Q(subject="") & ~Q(queue_state=""),
                name="run_in_subject_queue",
            ),
            models.Index(
                fields=["organization", "admitted_at"],
                condition=~Q(admitted_at=None),
                name="run_by_admission",
            ),
            GinIndex(fields=["ancestor_ids"], condition=HAS_ANCESTORS, name="run_by_ancestor"),
            models.Index(
                fields=["organization"], condition=IS_UNADMITTED_CHILD, name="run_unadmitted_child"
            ),
            models.Index(
                fields=["finished_at"],
                condition=Q(needs_propagation=True),
                name="run_needs_propagation",
            ),
            models.Index(
                fields=["project", "event_cursor"],
                include=["status", "waiting_for"],  # Metrics count runs from this index alone.
                condition=Q(status__in=NONTERMINAL_STATUSES),
                name="run_by_event_cursor",
            ),
            models.Index(fields=["origin"], condition=~Q(origin=None), name="run_by_origin"),
            models.Index(fields=["forked_from"], condition=~Q(forked_from=None), name="run_forks"),
            models.Index(fields=["replay_of"], condition=~Q(replay_of=None), name="run_replays"),
            models.Index(fields=["finished_at"], condition=HAS_JOURNAL, name="run_with_journal"),
            models.Index(fields=["finished_at"], condition=MAY_HAVE_FILES, name="run_with_files"),
        ]

    def __str__(self) -> str:
        return str(self.id)

    @property
    def is_nonterminal(self) -> bool:
        return self.status in NONTERMINAL_STATUSES

    @property
    def is_in_tree(self) -> bool:
        """True if the run shares a token ceiling with an ancestor or a child."""
        return bool(self.ancestor_ids or self.child_count)

    @property
    def duration(self) -> timedelta | None:
        """The time from `started_at` to `finished_at` or now. None if the run has not started."""
        return (self.finished_at or timezone.now()) - self.started_at if self.started_at else None

    @property
    def journal_id(self) -> UUID:
        """The id of the run whose journal supplies this run's step results."""
        return self.replay_of_id or self.id

    @property
    def matched(self) -> bool | None:
        """Whether a replay reproduced the whole journal, or None until it has finished."""
        return None if self.is_nonterminal else self.status == Status.SUCCEEDED

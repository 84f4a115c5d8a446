from typing import Any

from django.db import models
from django.db.models import Q

from accounts.models import Permission, Project
from agents.models.agents import Agent
from agents.models.journal import Step
from agents.models.runs import Run
from common.db.jsontext import JSONTextField
from common.models import Record


class InterruptKind(models.TextChoices):
    CONFIRMATION = "confirmation"
    APPROVAL = "approval"


class InterruptState(models.TextChoices):
    PENDING = "pending"
    ESCALATED = "escalated"
    ANSWERED = "answered"
    EXPIRED = "expired"


OPEN_INTERRUPT_STATES = (InterruptState.PENDING, InterruptState.ESCALATED)
PERMISSION_TO_ANSWER: dict[str, Permission] = {
    InterruptKind.CONFIRMATION: Permission.AGENT_WRITE,
    InterruptKind.APPROVAL: Permission.ATTENTION_APPROVE,
}


class Interrupt(Record):
    """A request for user input that suspends a run: a gated tool call or a question."""

    project = models.ForeignKey(Project, models.PROTECT, related_name="+", db_index=False)
    agent = models.ForeignKey(Agent, models.PROTECT, related_name="+", db_index=False)
    run = models.ForeignKey(Run, models.CASCADE, related_name="interrupts")
    step = models.OneToOneField(Step, models.CASCADE, related_name="interrupt")
    kind = models.CharField(max_length=16, choices=InterruptKind)

    question = models.TextField(blank=True, help_text="Text written by the agent.")
    tool = models.CharField(max_length=200, blank=True)
    arguments = JSONTextField(null=True, blank=True)
    preview = JSONTextField(null=True, blank=True, help_text="Preview of the tool call's effect.")
    schema = JSONTextField(null=True, blank=True, help_text="JSON Schema of the requested value.")
    default = JSONTextField(null=True, blank=True, help_text="Applies if `has_default` is true.")
    has_default = models.BooleanField(default=False, db_default=False)
    call_path = models.CharField(
        max_length=200,
        blank=True,
        help_text="The call that the response applies to. Empty for a fork's renewal of approvals.",
    )

    state = models.CharField(max_length=16, choices=InterruptState, default=InterruptState.PENDING)
    escalate_at = models.DateTimeField()
    deadline = models.DateTimeField()
    email_due_at = models.DateTimeField(
        null=True, blank=True, help_text="When the next email is due."
    )

    approved = models.BooleanField(null=True, blank=True)
    note = models.TextField(blank=True, help_text="The responder's note, or the reason for expiry.")
    value = JSONTextField(null=True, blank=True, help_text="The value that the user provided.")
    edited_arguments = JSONTextField(
        null=True, blank=True, help_text="The approved arguments, if the user edited the call."
    )
    edited_preview = JSONTextField(null=True, blank=True, help_text="Preview of the edited call.")
    answered_by = models.CharField(max_length=500, blank=True)
    closed_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["run", "call_path"],
                condition=Q(state__in=OPEN_INTERRUPT_STATES),
                name="interrupt_open_call_unique",
            ),
            models.CheckConstraint(
                condition=Q(approved=None) | Q(state=InterruptState.ANSWERED),
                name="interrupt_approved_state_check",
            ),
        ]
        indexes = [
            models.Index(
                fields=["state", "kind", "agent", "-created_at"], name="interrupt_by_agent_kind"
            ),
            models.Index(fields=["project", "-created_at"], name="interrupt_by_project"),
            models.Index(
                fields=["state", "kind", "project", "-created_at"], name="interrupt_by_project_kind"
            ),
            models.Index(
                fields=["deadline"],
                condition=Q(state__in=OPEN_INTERRUPT_STATES),
                name="interrupt_open",
            ),
            models.Index(
                fields=["escalate_at"],
                condition=Q(state=InterruptState.PENDING),
                name="interrupt_pending",
            ),
            models.Index(
                fields=["email_due_at"],
                condition=Q(email_due_at__isnull=False),
                name="interrupt_email_due",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.kind} for run {self.run_id}"

    @property
    def is_open(self) -> bool:
        return self.state in OPEN_INTERRUPT_STATES

    @property
    def is_input_request(self) -> bool:
        return self.schema is not None

    @property
    def response_type(self) -> str:
        """What the run needs from a user: "input", "confirmation" or "approval"."""
        return "input" if self.is_input_request else self.kind

    @property
    def is_edited(self) -> bool:
        return self.edited_arguments is not None

    @property
    def approved_arguments(self) -> Any:
        return self.edited_arguments if self.is_edited else self.arguments

    @property
    def approved_preview(self) -> Any:
        return self.edited_preview if self.is_edited else self.preview

    @property
    def permission(self) -> Permission:
        """The permission required to answer this interrupt."""
        return PERMISSION_TO_ANSWER[self.kind]

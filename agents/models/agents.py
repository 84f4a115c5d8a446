import ast
from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.core.validators import (
    MaxLengthValidator,
    MaxValueValidator,
    MinValueValidator,
    ProhibitNullCharactersValidator,
)
from django.db import models

from accounts.models import Project, User
from agents.models.profiles import SandboxProfile
from billing.models import LanguageModel
from billing.models.plans import RUN_CEILINGS, RunCeilings
from common.models import Record

MINUTE, HOUR, DAY = 60, 3600, 86400
MAX_PROGRAM_LENGTH = 200_000
MAX_CONCURRENCY_LIMIT = 1_000_000
PROGRAM_VALIDATORS: list[Any] = [
    MaxLengthValidator(MAX_PROGRAM_LENGTH),
    ProhibitNullCharactersValidator(),
]


class Gate(models.TextChoices):
    """The authorization that a platform tool call requires, ordered by increasing strictness."""

    ALLOW = "allow"
    CONFIRM = "confirm"
    APPROVE = "approve"


class Overflow(models.TextChoices):
    """The handling of a trigger that exceeds the plan's concurrency or hourly limit."""

    SKIP = "skip", "Skip the trigger"
    QUEUE = "queue", "Queue the run"


def get_strictest_gate(*gates: str) -> Gate:
    return Gate(max(gates, key=Gate.values.index))


def validate_code(code: str) -> None:
    try:
        tree = ast.parse(code)
    except SyntaxError as error:
        location = f"Line {error.lineno}: " if error.lineno else ""
        raise ValidationError(f"{location}{error.msg}.") from None
    except ValueError, RecursionError, MemoryError:
        raise ValidationError("The code cannot be parsed as Python.") from None
    if not any(_binds_main(node) for node in ast.walk(tree)):
        raise ValidationError("The code must define a function `main(run)`.")


def _binds_main(node: ast.AST) -> bool:
    match node:
        case ast.FunctionDef(name="main") | ast.Name(id="main", ctx=ast.Store()):
            return True
    return isinstance(node, ast.alias) and (node.asname or node.name) == "main"


def _build_range_validators(minimum: int, maximum: int) -> list[Any]:
    return [MinValueValidator(minimum), MaxValueValidator(maximum)]


class Agent(Record):
    project = models.ForeignKey(Project, models.PROTECT, related_name="agents")
    name = models.CharField(max_length=200)
    enabled = models.BooleanField(default=True)
    archived_at = models.DateTimeField(null=True, blank=True)
    created_by = models.ForeignKey(
        User, models.PROTECT, related_name="+", help_text="Runs are attributed to this user."
    )
    # Not unique: updating a unique column would block every commit that references the agent.
    version = models.ForeignKey("AgentVersion", models.PROTECT, related_name="+")
    unapproved_hosts = ArrayField(
        models.CharField(max_length=300),
        default=list,
        blank=True,
        help_text="Hosts added by an editor. Their bound secrets are withheld until approval.",
    )

    def __str__(self) -> str:
        return self.name


class AgentVersion(Record, RunCeilings):
    """An immutable version of an agent's definition."""

    agent = models.ForeignKey(Agent, models.PROTECT, related_name="versions", db_index=False)
    number = models.PositiveIntegerField()
    author = models.CharField(max_length=500)

    name = models.CharField(max_length=200)
    prompt = models.TextField(blank=True, validators=PROGRAM_VALIDATORS)
    code = models.TextField(blank=True, validators=PROGRAM_VALIDATORS)
    model = models.ForeignKey(
        LanguageModel,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="+",
        help_text="Leave empty for the default model.",
    )
    tools = models.JSONField(default=dict, blank=True, help_text="Platform tools and their gates.")
    sandbox_profile = models.ForeignKey(
        SandboxProfile,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="+",
        help_text="Leave empty for the default sandbox.",
    )
    hosts = ArrayField(
        models.CharField(max_length=300),
        size=200,
        default=list,
        blank=True,
        help_text="Hosts that the sandbox can connect to. The project must also allow them.",
    )

    schedule = models.CharField(
        max_length=200, blank=True, help_text="A five-field cron expression."
    )
    timezone = models.CharField(max_length=64, default="UTC")
    events = ArrayField(models.CharField(max_length=200), default=list, blank=True)
    coalesce_seconds = models.PositiveIntegerField(
        "coalescing window (seconds)",
        default=0,
        validators=_build_range_validators(0, DAY),
        help_text="Delay before a run starts, to coalesce triggers with the same subject.",
    )

    max_concurrent_runs = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=_build_range_validators(1, MAX_CONCURRENCY_LIMIT),
        help_text="Further runs are queued. Waiting runs do not count.",
    )
    max_concurrent_runs_per_subject = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=_build_range_validators(1, MAX_CONCURRENCY_LIMIT),
        help_text="Further runs with the same subject are queued. Waiting runs count.",
    )
    overflow = models.CharField(
        max_length=16,
        choices=Overflow,
        default=Overflow.SKIP,
        help_text="Applies at the plan's concurrency and hourly limits.",
    )

    time_limit_seconds = models.PositiveIntegerField(
        "execution timeout (seconds)",
        default=15 * MINUTE,
        validators=_build_range_validators(1, DAY),
        help_text="Excludes time spent queued or waiting.",
    )
    deadline_seconds = models.PositiveIntegerField(
        "total timeout (seconds)",
        default=30 * DAY,
        validators=_build_range_validators(1, 365 * DAY),
        help_text="Includes time spent queued or waiting.",
    )
    attention_seconds = models.PositiveIntegerField(
        "approval timeout (seconds)",
        default=DAY,
        validators=_build_range_validators(1, 365 * DAY),
        help_text="Unanswered requests expire.",
    )
    escalate_seconds = models.PositiveIntegerField(
        "escalation delay (seconds)",
        null=True,
        blank=True,
        validators=_build_range_validators(1, 365 * DAY),
        help_text="Delay before owners are notified. Defaults to half the approval timeout.",
    )

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["agent", "number"], name="agent_version_number_unique")
        ]

    def __str__(self) -> str:
        return f"{self.name}, version {self.number}"

    def clean(self) -> None:
        if self.prompt.strip() and self.code.strip():
            raise ValidationError({"code": "Provide either a prompt or code, not both."})
        if not self.prompt.strip() and not self.code.strip():
            raise ValidationError({"prompt": "Provide a prompt or code."})
        if self.code and len(self.code) <= MAX_PROGRAM_LENGTH:
            try:
                validate_code(self.code)
            except ValidationError as error:
                raise ValidationError({"code": error}) from None

    @property
    def definition(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in DEFINITION_FIELDS}

    @property
    def tool_count(self) -> int:
        return len(self.tools)


DEFINITION_FIELDS = (
    "name",
    "prompt",
    "code",
    "model",
    "tools",
    "sandbox_profile",
    "hosts",
    "schedule",
    "timezone",
    "events",
    "coalesce_seconds",
    "max_concurrent_runs",
    "max_concurrent_runs_per_subject",
    "overflow",
    *RUN_CEILINGS,
    "time_limit_seconds",
    "deadline_seconds",
    "attention_seconds",
    "escalate_seconds",
)
"""The editable fields of an agent version."""


class MinimumGate(Record):
    """A project's minimum gate for a tool, which applies regardless of an agent's `tools`."""

    project = models.ForeignKey(
        Project, models.CASCADE, related_name="minimum_gates", db_index=False
    )
    tool = models.CharField(max_length=200)
    gate = models.CharField(max_length=16, choices=Gate)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "tool"], name="minimum_gate_tool_unique")
        ]

    def __str__(self) -> str:
        return f"{self.tool}: {self.gate}"

from django.conf import settings
from django.core.validators import RegexValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from accounts.models import Organization, Project
from agents.cron import Cron
from agents.event_filters import validate_custom_type
from agents.models.agents import Agent
from common.models import Record


class Schedule(Record):
    """The state of an agent's schedule: its next, last and missed fire times."""

    organization = models.ForeignKey(Organization, models.PROTECT, related_name="+", db_index=False)
    agent = models.OneToOneField(Agent, models.CASCADE, related_name="schedule")
    cron_expression = models.CharField(max_length=200, blank=True)
    timezone = models.CharField(max_length=64, default="UTC")

    next_fire_time = models.DateTimeField(
        null=True, blank=True, help_text="Empty if the agent is disabled or has no schedule."
    )
    last_fire_time = models.DateTimeField(
        null=True, blank=True, help_text="The latest fire time with a decision."
    )
    missed_count = models.PositiveBigIntegerField(default=0)
    last_missed_fire_time = models.DateTimeField(null=True, blank=True)

    class Meta:
        indexes = [
            models.Index(fields=["next_fire_time"], name="schedule_due"),
            models.Index(
                fields=["organization", "next_fire_time"], name="schedule_by_organization"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.cron_expression} in {self.timezone}"

    @property
    def cron(self) -> Cron:
        return Cron(self.cron_expression, self.timezone)


class Subscription(Record):
    """An agent's cursor in its project's event stream. Its version defines the event filters."""

    project = models.ForeignKey(Project, models.PROTECT, related_name="subscriptions")
    agent = models.OneToOneField(Agent, models.CASCADE, related_name="subscription")
    cursor = models.PositiveBigIntegerField(help_text="The number of the last processed event.")
    cursor_updated_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return f"Subscription of {self.agent}"

    @property
    def stream(self) -> str:
        return f"project:{self.project_id}"

    @property
    def lag(self) -> int:
        """The number of events after `cursor`. In list queries, select `project__stream`."""
        return max(self.project.stream.head - self.cursor, 0)


class Consumer(models.Model):
    """The cursor up to which a project's events are decided, for subscribers and target agents."""

    project = models.OneToOneField(
        Project, models.CASCADE, primary_key=True, related_name="consumer"
    )
    cursor = models.PositiveBigIntegerField(default=0)

    def __str__(self) -> str:
        return f"Consumer of {self.project}"


class WebhookScheme(models.TextChoices):
    STANDARD = "standard", "Standard Webhooks (Svix)"
    GITHUB = "github", "GitHub signature"
    STRIPE = "stripe", "Stripe signature"
    SLACK = "slack", "Slack signature"
    HEADER = "header", "Secret header"


class Webhook(Record):
    """An endpoint at which an external service sends events to a project."""

    project = models.ForeignKey(Project, models.PROTECT, related_name="webhooks")
    name = models.CharField(max_length=200)
    enabled = models.BooleanField(default=True)
    scheme = models.CharField(
        "authentication",
        max_length=16,
        choices=WebhookScheme,
        default=WebhookScheme.STANDARD,
        help_text="How requests are authenticated.",
    )
    header = models.CharField(
        max_length=100,
        default="X-Webhook-Secret",
        validators=[RegexValidator(r"\A[A-Za-z0-9-]+\Z", "Use letters, digits and hyphens.")],
        help_text="The header name, for secret header authentication.",
    )
    encrypted_secret = models.TextField(editable=False)
    event_type = models.CharField(
        max_length=100,
        validators=[validate_custom_type],
        help_text="The event type. GitHub, Stripe and Slack append a subtype: github.issues.",
    )
    type_field = models.CharField(
        max_length=200,
        blank=True,
        help_text="A payload field whose value is appended to the event type.",
    )
    subject_field = models.CharField(
        max_length=200,
        blank=True,
        help_text="The payload field used as the coalescing subject, such as issue.id.",
    )

    accepted_at = models.DateTimeField(null=True, blank=True, editable=False)
    rejected_at = models.DateTimeField(null=True, blank=True, editable=False)
    rejection_reason = models.CharField(max_length=500, blank=True, editable=False)

    class Meta:
        constraints = [
            models.CheckConstraint(condition=~Q(encrypted_secret=""), name="webhook_secret_check")
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def url(self) -> str:
        return f"{settings.PUBLIC_URL}/api/v1/webhooks/{self.id}/deliveries/"

    @property
    def pattern(self) -> str:
        """The event filter pattern that matches all of this webhook's events."""
        typed_schemes = (WebhookScheme.GITHUB, WebhookScheme.STRIPE, WebhookScheme.SLACK)
        has_subtypes = self.scheme in typed_schemes or self.type_field
        return f"{self.event_type}.*" if has_subtypes else self.event_type


class ScheduleAlert(Record):
    """An alert, emailed once to the creator, that an agent's scheduled runs fail or are skipped."""

    agent = models.ForeignKey(Agent, models.CASCADE, related_name="+", db_constraint=False)
    is_skipped = models.BooleanField()
    run_id = models.UUIDField(help_text="The first failed or skipped run.")
    email_due_at = models.DateTimeField(default=timezone.now, null=True, db_index=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["agent", "is_skipped"], name="schedule_alert_unique")
        ]

    def __str__(self) -> str:
        return f"Schedule alert for {self.agent}"

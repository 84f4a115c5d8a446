from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.utils import timezone

from accounts.models import Organization, Project
from common.db.jsontext import JSONTextField
from common.models import Record


class Topic(models.TextChoices):
    RUN_SUCCEEDED = "run.succeeded", "Run succeeded"
    RUN_FAILED = "run.failed", "Run failed"
    RUN_TIMED_OUT = "run.timed_out", "Run timed out"
    RUN_HALTED = "run.halted", "Run halted"
    RUN_CANCELED = "run.canceled", "Run canceled"
    RUN_EXPIRED = "run.expired", "Run expired"
    RUN_SKIPPED = "run.skipped", "Run skipped (at most hourly per limit)"
    INTERRUPT_ASKED = "interrupt.asked", "Approval or confirmation requested"
    INTERRUPT_ESCALATED = "interrupt.escalated", "Unanswered request escalated"
    SPEND_THRESHOLD = "spend.threshold_reached", "Spend reached 80% or 100% of a monthly limit"
    INVOICE_ISSUED = "invoice.issued", "Invoice issued"


BILLING_TOPICS = frozenset({Topic.SPEND_THRESHOLD, Topic.INVOICE_ISSUED})
TEST_TOPIC = "receiver.tested"


class NotificationFormat(models.TextChoices):
    WEBHOOK = "webhook", "Signed webhook"
    SLACK = "slack", "Slack message"


class NotificationEndpoint(Record):
    """A URL that receives notifications for one project or for a whole organization."""

    organization = models.ForeignKey(Organization, models.PROTECT, related_name="+")
    project = models.ForeignKey(Project, models.PROTECT, related_name="+", null=True, blank=True)
    name = models.CharField(max_length=200)
    format = models.CharField(
        max_length=16, choices=NotificationFormat, default=NotificationFormat.WEBHOOK
    )
    topics = ArrayField(models.CharField(max_length=32, choices=Topic))
    enabled = models.BooleanField(default=True)
    host = models.CharField(max_length=255, editable=False)
    encrypted_url = models.TextField(editable=False, help_text="A Slack URL is a credential.")
    encrypted_secret = models.TextField(editable=False)
    available_at = models.DateTimeField(
        default=timezone.now, editable=False, help_text="When the lease or backoff period ends."
    )

    def __str__(self) -> str:
        return self.name

    @property
    def scope(self) -> Project | Organization:
        return self.project or self.organization


class DeliveryState(models.TextChoices):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


class Delivery(Record):
    """One notification for one endpoint: both the outbox row and the delivery log entry."""

    # With a constraint, deleting an endpoint could make a run's finalization fail at commit.
    endpoint = models.ForeignKey(
        NotificationEndpoint,
        models.CASCADE,
        related_name="deliveries",
        db_constraint=False,
        db_index=False,
    )
    topic = models.CharField(max_length=32)
    data = JSONTextField()
    state = models.CharField(max_length=16, choices=DeliveryState, default=DeliveryState.PENDING)
    due_at = models.DateTimeField(default=timezone.now, null=True, help_text="Next attempt time.")
    attempt_count = models.PositiveSmallIntegerField(default=0)
    last_attempted_at = models.DateTimeField(null=True, blank=True)
    status_code = models.PositiveSmallIntegerField(null=True, blank=True)
    last_error = models.TextField(blank=True, help_text="The error from the last attempt.")

    class Meta:
        verbose_name_plural = "deliveries"
        indexes = [
            models.Index(fields=["endpoint", "-created_at"], name="delivery_by_endpoint"),
            models.Index(fields=["created_at"], name="delivery_by_time"),
            models.Index(
                fields=["endpoint", "due_at"], condition=~Q(due_at=None), name="delivery_due"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.topic} for {self.endpoint}"

import uuid

from django.db import models
from django.db.models import Q
from django.utils import timezone


class Record(models.Model):
    """Abstract base of user-addressable models, with a UUID primary key and `created_at`."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        abstract = True


class IdempotencyRecord(models.Model):
    """The stored response to a request with an idempotency key, replayed on a retry."""

    digest = models.CharField(
        max_length=64, primary_key=True, help_text="Hash of the user and key."
    )
    request_digest = models.CharField(max_length=64)
    result_ciphertext = models.TextField()
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return self.digest[:12]


class Blob(models.Model):
    """A stored file.

    Its row is committed before the file is written, and deleted after the file.
    """

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    organization_id = models.UUIDField()
    digest = models.CharField(max_length=64)
    delete_after = models.DateTimeField(
        null=True, help_text="When to delete the blob if it is unreferenced."
    )
    is_pending_deletion = models.BooleanField(
        default=False, help_text="If true, new references are rejected."
    )

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["organization_id", "digest"],
                condition=Q(is_pending_deletion=False),
                name="blob_digest_unique",
            )
        ]
        indexes = [
            models.Index(fields=["delete_after"], condition=~Q(delete_after=None), name="blob_due")
        ]

    def __str__(self) -> str:
        return self.digest[:12]

    @property
    def name(self) -> str:
        """The unique storage name, so that a delayed deletion cannot remove re-uploaded content."""
        return f"{self.organization_id}/{self.digest[:2]}/{self.digest}-{self.id.hex}"


class BlobReference(models.Model):
    """A reference that protects a blob from garbage collection, from a run or a media file."""

    blob = models.ForeignKey(Blob, models.DO_NOTHING, related_name="references")
    owner_id = models.UUIDField()
    check_at = models.DateTimeField(
        null=True, help_text="When to verify that the owner uses the blob. Empty once confirmed."
    )

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["owner_id", "blob"], name="blob_reference_unique")
        ]
        indexes = [
            models.Index(
                fields=["check_at"], condition=~Q(check_at=None), name="blob_reference_due"
            )
        ]

    def __str__(self) -> str:
        return f"Reference to {self.blob} from {self.owner_id}"


class MailDelivery(models.Model):
    """The attempts to send one message to one recipient, so that a retry sends no duplicate."""

    digest = models.CharField(
        max_length=64, primary_key=True, help_text="Hash of the mailing and the recipient."
    )
    is_final = models.BooleanField(default=False, help_text="Accepted, or permanently rejected.")
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return self.digest[:12]


class KeyFingerprint(models.Model):
    """Identifies the key that this database's secrets or audit entries are written with."""

    variable = models.CharField(max_length=64, primary_key=True)
    digest = models.CharField(max_length=64)

    def __str__(self) -> str:
        return self.variable

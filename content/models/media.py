from mimetypes import guess_type

from django.db import models

from accounts.models import Project
from common.models import Record
from common.web.body_limits import MAX_UPLOAD_BYTES

MAX_MEDIA_BYTES = MAX_UPLOAD_BYTES
MAX_THUMBNAIL_BYTES = 2 * 1024 * 1024
IMAGE_CONTENT_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class MediaFile(Record):
    """An uploaded file. Its contents are an immutable blob of the project's organization."""

    project = models.ForeignKey(Project, models.PROTECT, related_name="media", db_index=False)
    name = models.CharField(max_length=255)
    size = models.PositiveBigIntegerField(help_text="In bytes.")
    sha256 = models.CharField(max_length=64)
    author = models.CharField(max_length=500)

    class Meta:
        indexes = [
            models.Index(fields=["project", "-created_at"], name="media_by_project"),
            models.Index(fields=["-created_at"], name="media_by_time"),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def is_small_image(self) -> bool:
        return self.content_type in IMAGE_CONTENT_TYPES and self.size <= MAX_THUMBNAIL_BYTES

    @property
    def content_type(self) -> str:
        """The MIME type guessed from `name`."""
        return guess_type(f"/{self.name}")[0] or "application/octet-stream"

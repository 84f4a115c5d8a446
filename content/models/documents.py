from django.contrib.postgres.indexes import GinIndex
from django.contrib.postgres.search import SearchVector, SearchVectorField
from django.db import models
from django.utils import timezone

from accounts.models import Project
from common.models import Record

MAX_BODY_LENGTH = 500_000
SEARCH_LANGUAGE = "english"


class DocumentState(models.TextChoices):
    DRAFT = "draft"
    PUBLISHED = "published"
    DELETED = "deleted"


class DocumentManager(models.Manager["Document"]):
    def get_queryset(self) -> models.QuerySet[Document]:
        return super().get_queryset().defer("search_vector")


class Document(Record):
    """A Markdown document. `title` and `body` are the draft: a copy of the latest revision."""

    project = models.ForeignKey(Project, models.PROTECT, related_name="documents", db_index=False)
    title = models.CharField(max_length=200)
    body = models.TextField(blank=True)
    revision = models.PositiveIntegerField(default=0, help_text="The latest revision number.")
    updated_at = models.DateTimeField(default=timezone.now)

    state = models.CharField(max_length=16, choices=DocumentState, default=DocumentState.DRAFT)
    published_revision = models.PositiveIntegerField(null=True, blank=True)
    published_at = models.DateTimeField(null=True, blank=True)

    search_vector = models.GeneratedField(
        expression=SearchVector("title", config=SEARCH_LANGUAGE, weight="A")
        + SearchVector("body", config=SEARCH_LANGUAGE, weight="B"),
        output_field=SearchVectorField(),
        db_persist=True,
    )

    objects = DocumentManager()

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=models.Q(state=DocumentState.PUBLISHED, published_revision__isnull=False)
                | (~models.Q(state=DocumentState.PUBLISHED) & models.Q(published_revision=None)),
                name="document_published_revision_check",
            )
        ]
        indexes = [
            models.Index(fields=["project", "-created_at"], name="document_by_project"),
            models.Index(fields=["project", "-updated_at"], name="document_by_project_updated"),
            models.Index(fields=["project", "state", "-created_at"], name="document_by_state"),
            models.Index(fields=["-created_at"], name="document_by_time"),
            models.Index(fields=["-updated_at"], name="document_by_updated"),
            GinIndex(fields=["search_vector"], name="document_by_search_vector"),
        ]

    def __str__(self) -> str:
        return self.title

    @property
    def has_unpublished_changes(self) -> bool:
        return self.published_revision not in (None, self.revision)

    def get_published_revision(self) -> Revision | None:
        """Return the published revision, or None if the document is not published."""
        number = self.published_revision
        return None if number is None else self.revisions.get(number=number)


class Revision(Record):
    """An immutable snapshot of a document's title and body after one edit."""

    document = models.ForeignKey(Document, models.CASCADE, related_name="revisions", db_index=False)
    number = models.PositiveIntegerField()
    title = models.CharField(max_length=200)
    body = models.TextField(blank=True)
    author = models.CharField(max_length=500)
    author_id = models.UUIDField(null=True, blank=True, help_text="The authoring user.")
    run_id = models.UUIDField(null=True, blank=True, help_text="The authoring run.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["document", "number"], name="revision_number_unique")
        ]

    def __str__(self) -> str:
        return f"{self.title}, revision {self.number}"

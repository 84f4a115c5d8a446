"""API views for documents and their revisions."""

from typing import Any
from uuid import UUID

import django_filters
from django.core.exceptions import ValidationError
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import OpenApiExample, extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.base import GuardedViewSet, IndexedListMixin
from accounts.models import Permission
from common.api.filters import FilterSet
from common.api.idempotency import idempotent
from common.api.serializers import ModelSerializer, Serializer
from content.actions import documents
from content.models import Document, DocumentState, Revision
from content.models.documents import MAX_BODY_LENGTH
from content.search import MAX_QUERY_LENGTH, match_documents

EXAMPLE = {
    "project": "7d0f3c1e-52b8-4a56-9d3e-0c6f1b2a9e41",
    "title": "Opening hours",
    "body": "We are open from **9** to **18**.\n",
}


def _build_revision_field(help_text: str) -> serializers.IntegerField:
    return serializers.IntegerField(
        required=False, min_value=1, max_value=2**31 - 1, help_text=help_text
    )


@extend_schema_serializer(examples=[OpenApiExample("Draft", EXAMPLE, request_only=True)])
class DocumentSerializer(ModelSerializer[Document]):
    """`title` and `body` are the draft. The published revision is at `published/`."""

    project = serializers.UUIDField(source="project_id")
    body = serializers.CharField(
        required=False, allow_blank=True, trim_whitespace=False, max_length=MAX_BODY_LENGTH
    )
    revision = _build_revision_field("The latest revision. In a PATCH, the edit's base revision.")

    class Meta:
        model = Document
        read_only_fields = ["state", "published_revision", "published_at", "updated_at"]
        fields = ["id", "project", "title", "body", "revision", *read_only_fields, "created_at"]


@extend_schema_serializer(
    examples=[OpenApiExample("Expected revision", {"revision": 1}, request_only=True)]
)
class ExpectedRevisionSerializer(Serializer):
    revision = _build_revision_field("The expected revision. The response is 409 if it is stale.")


class RevisionSerializer(ModelSerializer[Revision]):
    document = serializers.UUIDField(source="document_id")
    run = serializers.UUIDField(source="run_id", allow_null=True)

    class Meta:
        model = Revision
        fields = ["document", "number", "title", "body", "author", "run", "created_at"]


class DocumentFilterSet(FilterSet):
    q = django_filters.CharFilter(
        method="filter_by_search",
        max_length=MAX_QUERY_LENGTH,
        label="Full-text search of the title and body.",
    )

    class Meta:
        model = Document
        fields = ["project", "state"]

    def filter_by_search(self, queryset: Any, name: str, query: str) -> Any:
        return match_documents(queryset, query)

    def filter_queryset(self, queryset: Any) -> Any:
        if not self.data.get("state"):
            queryset = queryset.exclude(state=DocumentState.DELETED)
        return super().filter_queryset(queryset)


class DocumentViewSet(IndexedListMixin, RetrieveModelMixin, GuardedViewSet[Document]):
    """Markdown documents. Each edit creates a revision. `?state=deleted` lists the trash."""

    queryset = Document.objects.select_related("project__organization")
    serializer_class = DocumentSerializer
    filterset_class = DocumentFilterSet
    large_fields = ("body",)
    read_permission = Permission.CONTENT_READ
    write_permission = Permission.CONTENT_WRITE

    def get_queryset(self) -> Any:
        queryset = super().get_queryset()
        if self.action in ("list", "restore_document", "erase_document"):
            return queryset
        return queryset.exclude(state=DocumentState.DELETED)

    @idempotent
    def create(self, request: Request) -> Response:
        """Create a draft document."""
        data = self.parse_input(DocumentSerializer)
        project = self.load_project(data["project_id"], Permission.CONTENT_WRITE)
        self._require_state(DocumentState.DRAFT)
        title, body = data["title"], data.get("body", "")
        return self.serialize_response(
            documents.create_document(project, title, body, actor=self.caller.actor), 201
        )

    def partial_update(self, request: Request, id: UUID) -> Response:
        """Update the draft. With `revision`, later edits are merged in; 409 if they overlap."""
        document = self.get_object()
        data = self.parse_input(DocumentSerializer, partial=True)
        if data.pop("project_id", document.project_id) != document.project_id:
            raise ValidationError({"project": "A document can't move to another project."})
        self._require_state(document.state)
        base = data.pop("revision", None)
        return self.serialize_response(
            documents.edit_document(document, **data, base=base, actor=self.caller.actor)
        )

    def destroy(self, request: Request, id: UUID) -> Response:
        """Move a document to the trash."""
        documents.delete_document(self.get_object(), actor=self.caller.actor)
        return Response(status=204)

    @extend_schema(request=ExpectedRevisionSerializer)
    @action(["POST"], detail=True, url_path="publish", url_name="publish")
    def publish_document(self, request: Request, id: UUID) -> Response:
        """Publish the draft. Has no effect if it is already published."""
        document, options = self.get_object(), self.parse_input(ExpectedRevisionSerializer)
        return self.serialize_response(
            documents.publish_document(document, **options, actor=self.caller.actor)
        )

    @extend_schema(request=ExpectedRevisionSerializer)
    @action(["POST"], detail=True, url_path="unpublish", url_name="unpublish")
    def unpublish_document(self, request: Request, id: UUID) -> Response:
        """Unpublish the document. Has no effect if it is not published."""
        document, options = self.get_object(), self.parse_input(ExpectedRevisionSerializer)
        return self.serialize_response(
            documents.unpublish_document(document, **options, actor=self.caller.actor)
        )

    @extend_schema(request=None)
    @action(["POST"], detail=True, url_path="restore", url_name="restore")
    def restore_document(self, request: Request, id: UUID) -> Response:
        """Restore a document from the trash, as a draft."""
        return self.serialize_response(
            documents.restore_document(self.get_object(), actor=self.caller.actor)
        )

    @extend_schema(request=None, responses={204: None})
    @action(["POST"], detail=True, url_path="erase", url_name="erase")
    def erase_document(self, request: Request, id: UUID) -> Response:
        """Permanently delete a document in the trash, with its revisions."""
        documents.erase_document(self.get_object(), actor=self.caller.actor)
        return Response(status=204)

    @extend_schema(responses=RevisionSerializer)
    @action(["GET"], detail=True, url_path="published", url_name="published")
    def show_published_revision(self, request: Request, id: UUID) -> Response:
        """Return the published revision, or 404 if the document is not published."""
        document = self.get_object()
        revision = get_object_or_404(document.revisions, number=document.published_revision)
        return Response(RevisionSerializer(revision).data)

    @extend_schema(responses=RevisionSerializer(many=True), filters=False)
    @action(["GET"], detail=True, ordering="-number", url_path="revisions", url_name="revisions")
    def list_revisions(self, request: Request, id: UUID) -> Response:
        """List the document's revisions."""
        return self.serialize_page(self.get_object().revisions.all(), RevisionSerializer)

    def _require_state(self, state: str) -> None:
        """Raise `ValidationError` if the request has a `state` field that differs from `state`."""
        if dict(self.request.data).get("state", state) != state:
            raise ValidationError({"state": "To change this, POST to publish/ or unpublish/."})

"""API views for media files."""

from uuid import UUID

from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import RetrieveModelMixin
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.base import GuardedViewSet, IndexedListMixin
from accounts.models import Permission
from common.api.idempotency import idempotent, mark_idempotent
from common.api.serializers import ModelSerializer, Serializer
from common.web.downloads import stream_download
from content.actions.media import delete_media, read_media, record_media, store_media
from content.models import MediaFile


class MediaSerializer(ModelSerializer[MediaFile]):
    project = serializers.UUIDField(source="project_id")
    content_type = serializers.CharField(help_text="Guessed from `name`.")

    class Meta:
        model = MediaFile
        fields = ["id", "project", "name", "content_type", "size", "sha256", "author", "created_at"]


@extend_schema_field(OpenApiTypes.BINARY)
class UploadField(serializers.FileField):
    pass


class UploadSerializer(Serializer):
    project = serializers.UUIDField()
    file = UploadField(allow_empty_file=True)
    name = serializers.CharField(
        required=False, max_length=255, help_text="Defaults to the uploaded file's name."
    )


class MediaViewSet(IndexedListMixin, RetrieveModelMixin, GuardedViewSet[MediaFile]):
    """Uploaded files, which agents can copy into their workspaces."""

    queryset = MediaFile.objects.select_related("project__organization")
    serializer_class = MediaSerializer
    parser_classes = [MultiPartParser]
    filterset_fields = ["project", "name"]
    read_permission = Permission.CONTENT_READ
    write_permission = Permission.CONTENT_WRITE

    @extend_schema(request=UploadSerializer, responses={201: MediaSerializer})
    @mark_idempotent
    def create(self, request: Request) -> Response:
        """Upload a file of up to 50 MB, as multipart form data."""
        if len(request.FILES.getlist("file")) > 1:
            raise serializers.ValidationError({"file": "Send one file per request."})
        data = self.parse_input(UploadSerializer)
        project = self.load_project(data["project"], Permission.CONTENT_WRITE)
        name, chunks = data.get("name", data["file"].name), data["file"].chunks()
        return self._record_upload(
            request, store_media(project, name, chunks, actor=self.caller.actor)
        )

    @idempotent
    def _record_upload(self, request: Request, media: MediaFile) -> Response:
        return self.serialize_response(record_media(media, actor=self.caller.actor), 201)

    def destroy(self, request: Request, id: UUID) -> Response:
        """Delete a file."""
        delete_media(self.get_object(), actor=self.caller.actor)
        return Response(status=204)

    @extend_schema(responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    @action(["GET"], detail=True, url_path="download", url_name="download")
    def download_media(self, request: Request, id: UUID) -> StreamingHttpResponse:
        """Download the file's contents."""
        media = self.get_object()
        return stream_download(media.name, read_media(media), media.size)

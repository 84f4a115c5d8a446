"""API for a run's workspace files at any step position."""

from bisect import bisect_right
from functools import lru_cache
from urllib.parse import urlencode
from uuid import UUID

from django.core.exceptions import ValidationError
from django.http import Http404, HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.reverse import reverse

from agents.api.runs import BaseRunViewSet
from agents.models import Run
from agents.runs.files import open_workspace
from agents.runs.removals import build_removed_error
from common.api.paging import CursorQuery, PageQuery
from common.api.schema import RETENTION_RESPONSES
from common.api.serializers import Serializer
from common.web.downloads import read_file_name, stream_download
from sandbox import Entry


class PositionQuery(serializers.Serializer[None]):
    position = serializers.IntegerField(
        required=False,
        min_value=0,
        help_text="Read the workspace after this step. Default: latest.",
    )


class FileSerializer(Serializer):
    path = serializers.CharField()
    kind = serializers.CharField(help_text="file, directory or symlink.")
    size = serializers.IntegerField()
    mode = serializers.CharField(help_text="Permission bits, in octal.")
    target = serializers.CharField(help_text="The target of a symlink.")
    url = serializers.URLField(allow_null=True, help_text="The download URL of a file.")


class FileViewSet(BaseRunViewSet):
    serializer_class = FileSerializer

    @extend_schema(
        parameters=[PositionQuery, CursorQuery],
        responses={200: FileSerializer(many=True), **RETENTION_RESPONSES},
        filters=False,
    )
    @action(["GET"], detail=True, url_path="files")
    def list_files(self, request: Request, id: UUID) -> Response:
        """List the entries in the run's workspace, ordered by `path`."""
        run, step_filter = self._get_run_and_position()
        limit = self.parse_input(PageQuery, data=request.query_params)["limit"]
        cursor = read_file_name(request, "cursor")
        listing = (_list_entries if run.is_nonterminal else _list_final_entries)(run, **step_filter)
        start = bisect_right(listing, cursor, key=lambda entry: entry.path)
        entries = listing[start : start + limit + 1]

        def build_link(route: str, **query: object) -> str:
            url = reverse(f"api:workspace-{route}", [id], request=request)
            return f"{url}?{urlencode(step_filter | query, errors='surrogateescape')}"

        rows = [
            vars(entry)
            | {"mode": f"{entry.mode:o}"}
            | {
                "url": build_link("download-file", path=entry.path)
                if entry.kind == "file"
                else None
            }
            for entry in entries[:limit]
        ]
        has_more = len(entries) > limit
        next_url = (
            build_link("list-files", limit=limit, cursor=rows[-1]["path"]) if has_more else None
        )
        return Response({"results": FileSerializer(rows, many=True).data, "next": next_url})

    @extend_schema(
        parameters=[PositionQuery, OpenApiParameter("path", required=True)],
        responses={(200, "application/octet-stream"): OpenApiTypes.BINARY, **RETENTION_RESPONSES},
    )
    @action(["GET"], detail=True, url_path="files/content")
    def download_file(self, request: Request, id: UUID) -> HttpResponseBase:
        """Download the content of the file at `path`."""
        run, step_filter = self._get_run_and_position()
        workspace = open_workspace(run, **step_filter)
        if not (path := read_file_name(request, "path")):
            raise ValidationError({"path": "This field is required."})
        try:
            chunks = workspace.read(path)
        except FileNotFoundError:
            raise Http404 from None
        name = path.rpartition("/")[2]
        return stream_download(name, chunks, workspace.nodes[path].size)

    def _get_run_and_position(self) -> tuple[Run, dict[str, int]]:
        run = self.get_object()
        step_filter = self.parse_input(PositionQuery, data=self.request.query_params)
        if run.files_removed_at:
            raise build_removed_error(run)
        if step_filter and not run.steps.filter(**step_filter).exists():
            raise ValidationError(
                {"position": f"This run has no step at position {step_filter['position']}."}
            )
        return run, step_filter


def _list_entries(run: Run, position: int | None = None) -> list[Entry]:
    return open_workspace(run, position).list_entries()


_list_final_entries = lru_cache(maxsize=2)(_list_entries)
"""Cached so that each page of a long listing does not reread the whole journal."""

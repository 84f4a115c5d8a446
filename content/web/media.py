"""Views that list, upload, download and delete media files."""

from functools import partial
from uuid import UUID

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe

from accounts.models import Permission, Project
from accounts.web.callers import get_caller, load_project
from common.web.downloads import stream_download
from common.web.error_handling import redirect_back
from common.web.idempotency import run_item_once
from common.web.paging import paginate
from content.actions.media import delete_media, read_media, record_media, store_media
from content.models import MediaFile
from content.models.media import MAX_MEDIA_BYTES
from content.web.projects import ProjectFilterForm, ProjectForm, load_object


class FilesInput(forms.FileInput):
    allow_multiple_selected = True


class UploadForm(ProjectForm):
    file = forms.Field(
        label="Files",
        widget=FilesInput({"data-max-bytes": MAX_MEDIA_BYTES}),
        help_text=f"Any file type, up to {MAX_MEDIA_BYTES >> 20} MB per upload.",
    )


def list_media(request: HttpRequest) -> HttpResponse:
    form = UploadForm(request)
    if form.is_valid():
        project = load_project(request, form.cleaned_data["project"], Permission.CONTENT_WRITE)
        _store_uploads(request, project, form.cleaned_data["file"])
        return redirect(request.get_full_path())
    filters = ProjectFilterForm(request)
    page = paginate(
        request, MediaFile.objects.select_related("project"), filters=filters.get_project_filters()
    )
    return render(request, "content/media.html", {"form": form, "filters": filters, "page": page})


@require_safe
def download_media(request: HttpRequest, id: UUID) -> StreamingHttpResponse:
    media = load_object(request, MediaFile.objects.all(), id, Permission.CONTENT_READ)
    return stream_download(media.name, read_media(media), media.size)


@require_POST
def delete_media_view(request: HttpRequest, id: UUID) -> HttpResponse:
    media = load_object(request, MediaFile.objects.all(), id, Permission.CONTENT_WRITE)
    delete_media(media, actor=get_caller(request).actor)
    messages.success(request, f"Deleted {media.name}.")
    return redirect_back(request, "/media/")


def _store_uploads(
    request: HttpRequest, project: Project, uploads: list[UploadedFile[bytes]]
) -> None:
    """Store `uploads`. A rejected file adds an error message and does not block the others."""
    actor, added_files = get_caller(request).actor, []
    for index, upload in enumerate(uploads):
        try:
            media = store_media(project, upload.name or "", upload.chunks(), actor=actor)
            record = partial(record_media, media, actor=actor)
            added_files.append(run_item_once(request, [index, media.name, media.sha256], record))
        except ValidationError as error:
            messages.error(request, f"{upload.name} was not added. {' '.join(error.messages)}")
    if added_files:
        description = added_files[0].name if len(added_files) == 1 else f"{len(added_files)} files"
        messages.success(request, f"Added {description}.")

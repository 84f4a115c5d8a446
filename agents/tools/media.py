"""Tools that copy files between a project's media and a run's workspace."""

from django.db.models import QuerySet

from agents.tools.base import Json, PlatformTool, ToolCall, ToolError, build_parameters_schema
from agents.tools.lookups import AFTER_SCHEMA, PAGE_SIZE, get_page, get_row
from content.actions.media import read_media, record_media, store_media
from content.models import MediaFile
from content.models.media import MAX_MEDIA_BYTES

PATH_SCHEMA = {"type": "string", "minLength": 1, "maxLength": 1000}


def serialize_media(media: MediaFile) -> Json:
    return {
        "id": str(media.id),
        "name": media.name,
        "size": media.size,
        "created_at": media.created_at.isoformat(),
    }


def list_media(call: ToolCall) -> Json:
    files = _get_project_media(call)
    after = get_row(files, call.arguments["after"]) if "after" in call.arguments else None
    page, next_cursor = get_page(files, after)
    return {"media": [serialize_media(media) for media in page], "next": next_cursor}


def copy_media(call: ToolCall) -> Json:
    media = get_row(_get_project_media(call).select_related("project"), call.arguments["id"])
    path = call.arguments.get("path", media.name)
    call.write_file(path, read_media(media))
    return {"path": path, "size": media.size}


def preview_copy(call: ToolCall) -> Json:
    media = get_row(_get_project_media(call), call.arguments["id"])
    return {"title": f"Copy “{media.name}” into the run's workspace"}


def prepare_save(call: ToolCall) -> MediaFile:
    path: str = call.arguments["path"]
    name = call.arguments.get("name", path)
    return store_media(call.run.project, name, call.read_file(path), actor=call.actor)


def save_media(call: ToolCall) -> Json:
    media: MediaFile = call.prepared
    if call.approved_preview and call.approved_preview["sha256"] != media.sha256:
        raise ToolError("The file has changed since this call was approved, so it was not saved.")
    return serialize_media(record_media(media, actor=call.actor))


def preview_save(call: ToolCall) -> Json:
    media: MediaFile = call.prepared
    return {"title": f"Add a file of {media.size:,} bytes to the media", "sha256": media.sha256}


def _get_project_media(call: ToolCall) -> QuerySet[MediaFile]:
    return MediaFile.objects.filter(project=call.run.project_id)


TOOLS = [
    PlatformTool(
        "media_list",
        "List the project's media",
        f"List the project's media files, newest first, {PAGE_SIZE} at a time.",
        build_parameters_schema(optional={"after": AFTER_SCHEMA}),
        list_media,
    ),
    PlatformTool(
        "media_copy",
        "Copy a media file into the workspace",
        "Copy a media file into the workspace, replacing any file at that path.",
        build_parameters_schema(
            {"id": {"type": "string", "description": "The media file's id."}},
            {"path": {**PATH_SCHEMA, "description": "The destination. Defaults to the file name."}},
        ),
        copy_media,
        preview_copy,
        writes_files=True,
    ),
    PlatformTool(
        "media_save",
        "Add a workspace file to the media",
        f"Add a file of up to {MAX_MEDIA_BYTES >> 20} MB from /workspace to the project's media.",
        build_parameters_schema(
            {"path": PATH_SCHEMA},
            {"name": {"type": "string", "description": "Defaults to the file name."}},
        ),
        save_media,
        preview_save,
        prepare=prepare_save,
    ),
]

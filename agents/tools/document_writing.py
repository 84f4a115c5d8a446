"""Tools that modify documents.

Each preview records the revision that it shows, and an approved call applies only to that revision.
"""

from agents.models import Gate
from agents.tools.base import Json, PlatformTool, ToolCall, ToolError, build_parameters_schema
from agents.tools.document_reading import (
    DOCUMENT_ID_SCHEMA,
    REVISION_SCHEMA,
    get_document,
    serialize_document,
)
from content.actions import documents
from content.diffs import compare_revisions
from content.models import Document, Revision

TITLE_SCHEMA = {"type": "string"}
BODY_SCHEMA = {"type": "string", "description": "The full text, in Markdown."}
EXPECTED_REVISION_SCHEMA = {
    **REVISION_SCHEMA,
    "description": "Act only if the document is still at this revision.",
}
REASON_SCHEMA = {"type": "string", "maxLength": 2000, "description": "Shown to the approver."}


def create_document(call: ToolCall) -> Json:
    document = documents.create_document(call.run.project, **call.arguments, actor=call.actor)
    return serialize_document(document)


def preview_creation(call: ToolCall) -> Json:
    text = documents.clean_text(**call.arguments)
    return {"title": f"Create the draft “{text['title']}”", "text": text.get("body", "")}


def update_document(call: ToolCall) -> Json:
    document = get_document(call)
    edit = _parse_edit(call, document)
    return serialize_document(documents.edit_document(document, **edit, actor=call.actor))


def preview_update(call: ToolCall) -> Json:
    document = get_document(call)
    changes = documents.build_edited_fields(document, **_parse_edit(call, document))
    edited = Revision(**{"title": document.title, "body": document.body, **changes})
    return {
        "title": f"Edit the draft of “{document.title}”",
        "diff": compare_revisions(document, edited),
        "revision": call.arguments.get("revision", document.revision),
    }


def publish_document(call: ToolCall) -> Json:
    return serialize_document(
        documents.publish_document(get_document(call), **_build_action_kwargs(call))
    )


def preview_publication(call: ToolCall) -> Json:
    document = get_document(call)
    preview = _build_preview(call, "Publish", document, document.revision)
    return {**preview, "diff": compare_revisions(document.get_published_revision(), document)}


def unpublish_document(call: ToolCall) -> Json:
    return serialize_document(
        documents.unpublish_document(get_document(call), **_build_action_kwargs(call))
    )


def preview_unpublication(call: ToolCall) -> Json:
    document = get_document(call)
    text = document.get_published_revision() or document
    return _build_preview(call, "Unpublish", text, document.published_revision or document.revision)


def delete_document(call: ToolCall) -> Json:
    return serialize_document(
        documents.delete_document(get_document(call), **_build_action_kwargs(call))
    )


def preview_deletion(call: ToolCall) -> Json:
    document = get_document(call)
    return _build_preview(call, "Delete", document, document.revision)


def _get_expected_revision(call: ToolCall) -> int | None:
    revision = (call.approved_preview or call.arguments).get("revision")
    return None if revision is None else int(revision)


def _build_action_kwargs(call: ToolCall) -> Json:
    return {"revision": _get_expected_revision(call), "actor": call.actor, "depth": call.depth}


def _parse_edit(call: ToolCall, document: Document) -> Json:
    arguments, base = call.arguments, _get_expected_revision(call)
    body = arguments.get("body")
    if ("old" in arguments) != ("new" in arguments) or ("old" in arguments and "body" in arguments):
        raise ToolError("Pass either body, or both old and new.")
    if "old" in arguments:
        base = base or document.revision
        base_body = documents.get_revision(document, base).body
        if (count := base_body.count(arguments["old"])) != 1:
            raise ToolError(f"old must occur exactly once in the text, but occurs {count} times.")
        body = base_body.replace(arguments["old"], arguments["new"])
    if body is None and "title" not in arguments:
        raise ToolError("Pass title, body, or both old and new.")
    return {"title": arguments.get("title"), "body": body, "base": base}


def _build_preview(
    call: ToolCall, verb: str, text: Document | Revision, revision_number: int
) -> Json:
    documents.require_revision(_get_expected_revision(call), revision_number)
    title = f"{verb} “{text.title}”, revision {revision_number}"
    return {"title": title, "text": text.body, "revision": revision_number}


TOOLS = [
    PlatformTool(
        "documents_create",
        "Create a draft",
        "Create a document. It is a draft until it is published.",
        build_parameters_schema({"title": TITLE_SCHEMA}, {"body": BODY_SCHEMA}),
        create_document,
        preview_creation,
    ),
    PlatformTool(
        "documents_update",
        "Edit a document's draft",
        "Change a document's draft: its title, its whole body, or one passage (old and new). "
        "The published revision is unchanged until the draft is published.",
        build_parameters_schema(
            {"id": DOCUMENT_ID_SCHEMA},
            {
                "title": TITLE_SCHEMA,
                "body": BODY_SCHEMA,
                "old": {"type": "string", "minLength": 1, "description": "Must occur only once."},
                "new": {"type": "string", "description": "The replacement for old."},
                "revision": {
                    **REVISION_SCHEMA,
                    "description": (
                        "The revision that you read. Pass it to avoid overwriting later edits."
                    ),
                },
            },
        ),
        update_document,
        preview_update,
    ),
    PlatformTool(
        "documents_publish",
        "Publish a document",
        "Publish a document's current draft.",
        build_parameters_schema(
            {"id": DOCUMENT_ID_SCHEMA},
            {"revision": EXPECTED_REVISION_SCHEMA, "reason": REASON_SCHEMA},
        ),
        publish_document,
        preview_publication,
        Gate.CONFIRM,
    ),
    PlatformTool(
        "documents_unpublish",
        "Unpublish a document",
        "Unpublish a document. Its draft is kept.",
        build_parameters_schema(
            {"id": DOCUMENT_ID_SCHEMA},
            {
                "revision": {
                    **REVISION_SCHEMA,
                    "description": "Act only if this is still the published revision.",
                },
                "reason": REASON_SCHEMA,
            },
        ),
        unpublish_document,
        preview_unpublication,
        Gate.CONFIRM,
    ),
    PlatformTool(
        "documents_delete",
        "Move a document to the trash",
        "Move a document to the trash, unpublishing it if it is published.",
        build_parameters_schema(
            {"id": DOCUMENT_ID_SCHEMA},
            {"revision": EXPECTED_REVISION_SCHEMA, "reason": REASON_SCHEMA},
        ),
        delete_document,
        preview_deletion,
        Gate.CONFIRM,
    ),
]

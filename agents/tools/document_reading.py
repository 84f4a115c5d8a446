"""The tools that list, search and read documents."""

from datetime import UTC, datetime

from django.db.models import QuerySet

from agents.tools.base import Json, PlatformTool, ToolCall, ToolError, build_parameters_schema
from agents.tools.lookups import AFTER_SCHEMA, PAGE_SIZE, get_page, get_row
from content.actions.documents import get_revision
from content.models import Document, DocumentState
from content.search import HIGHLIGHT_DELIMITER, MAX_QUERY_LENGTH, rank_documents

MAX_MATCHES = 20
MAX_READ_LENGTH = 50_000

DOCUMENT_ID_SCHEMA = {"type": "string", "description": "The document's id."}
REVISION_SCHEMA = {"type": "integer", "minimum": 1, "maximum": 2**31 - 1}
STATE_SCHEMA = {
    "type": "string",
    "enum": [DocumentState.DRAFT.value, DocumentState.PUBLISHED.value],
}


def get_accessible_documents(call: ToolCall) -> QuerySet[Document]:
    """Return the documents in the run's project, excluding deleted ones."""
    return Document.objects.filter(project=call.run.project_id).exclude(state=DocumentState.DELETED)


def get_document(call: ToolCall) -> Document:
    return get_row(get_accessible_documents(call), call.arguments["id"])


def serialize_document(document: Document) -> Json:
    return {
        "id": str(document.id),
        "title": document.title,
        "state": str(document.state),
        "revision": document.revision,
        "published_revision": document.published_revision,
        "updated_at": document.updated_at.isoformat(),
    }


def list_documents(call: ToolCall) -> Json:
    documents, after = _filter_by_state(call).defer("body"), None
    if "changed_since" in call.arguments:
        documents = documents.filter(updated_at__gt=_parse_time(call.arguments["changed_since"]))
    if "after" in call.arguments:
        all_documents = Document.objects.filter(project=call.run.project_id).defer("body")
        after = get_row(all_documents, call.arguments["after"])
    page, next_cursor = get_page(documents, after)
    return {"documents": [serialize_document(document) for document in page], "next": next_cursor}


def search_documents(call: ToolCall) -> Json:
    ranked_documents = list(
        rank_documents(_filter_by_state(call), call.arguments["query"])[: MAX_MATCHES + 1]
    )
    matches = [
        {
            **serialize_document(match),
            "excerpt": vars(match)["excerpt"].replace(HIGHLIGHT_DELIMITER, ""),
        }
        for match in ranked_documents[:MAX_MATCHES]
    ]
    return {"documents": matches, "more": len(ranked_documents) > MAX_MATCHES}


def read_document(call: ToolCall) -> Json:
    document = get_document(call)
    revision = get_revision(document, call.arguments.get("revision", document.revision))
    start = int(call.arguments.get("offset", 0))
    end = start + MAX_READ_LENGTH
    content = {
        "title": revision.title,
        "revision": revision.number,
        "body": revision.body[start:end],
    }
    pagination = {"next_offset": end} if end < len(revision.body) else {}
    return {**serialize_document(document), **content, **pagination}


def _filter_by_state(call: ToolCall) -> QuerySet[Document]:
    state = call.arguments.get("state")
    return (
        get_accessible_documents(call).filter(state=state)
        if state
        else get_accessible_documents(call)
    )


def _parse_time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except ValueError, OverflowError:
        raise ToolError(
            "changed_since must be an ISO 8601 timestamp such as 2030-01-31T09:00:00Z."
        ) from None


TOOLS = [
    PlatformTool(
        "documents_list",
        "List the project's documents",
        f"List the project's documents, newest first, {PAGE_SIZE} at a time, without their text.",
        build_parameters_schema(
            optional={
                "state": STATE_SCHEMA,
                "changed_since": {"type": "string", "description": "An ISO 8601 time."},
                "after": AFTER_SCHEMA,
            }
        ),
        list_documents,
    ),
    PlatformTool(
        "documents_search",
        "Search the documents",
        f"Find the {MAX_MATCHES} documents whose latest title and text best match a query, each "
        'with an excerpt. All words must match. Also supports "a phrase", or, and -word.',
        build_parameters_schema(
            {"query": {"type": "string", "minLength": 1, "maxLength": MAX_QUERY_LENGTH}},
            {"state": STATE_SCHEMA},
        ),
        search_documents,
    ),
    PlatformTool(
        "documents_read",
        "Read a document",
        f"Read a document's Markdown, up to {MAX_READ_LENGTH:,} characters at a time. If more "
        "remains, the result has next_offset: pass it as offset to continue.",
        build_parameters_schema(
            {"id": DOCUMENT_ID_SCHEMA},
            {
                "revision": {
                    **REVISION_SCHEMA,
                    "description": (
                        "The latest by default. For the published text, use published_revision."
                    ),
                },
                "offset": {"type": "integer", "minimum": 0},
            },
        ),
        read_document,
    ),
]

"""Approvals of calls that apply to one revision of a document.

An approval covers only a revision that its user has seen: the one in the request's preview, one
that they name, or one that they wrote on top of either.
"""

from dataclasses import dataclass

from django.core.exceptions import ValidationError

from agents.models import Interrupt
from agents.runs.interrupts import CallEdit
from agents.tools.base import Json, ToolError
from agents.tools.call_edits import (
    build_call_edit,
    build_preview_call,
    compute_preview,
    require_edit_permission,
    validate_edited_arguments,
)
from agents.tools.document_reading import get_document
from agents.tools.document_writing import TOOLS
from agents.tools.lookups import parse_id
from audit.actors import Actor
from common.db.jsontext import is_same_json
from content.actions.documents import StaleRevisionError, edit_document, lock_document
from content.models import Document

PUBLISH_TOOL, UPDATE_TOOL = "documents_publish", "documents_update"
SINGLE_REVISION_TOOLS = {
    tool.name: tool
    for tool in TOOLS
    if tool.name in (PUBLISH_TOOL, "documents_unpublish", "documents_delete")
}


@dataclass(frozen=True)
class DocumentReview:
    revision: int | None = None
    """The revision that the user saw. The default is the one in the request's preview."""
    title: str | None = None
    body: str | None = None

    @property
    def has_text(self) -> bool:
        return self.title is not None or self.body is not None


def get_gated_document(interrupt: Interrupt) -> Document | None:
    """Return the document that the call applies to, or None if it is deleted."""
    try:
        return get_document(build_preview_call(interrupt, interrupt.arguments))
    except ToolError:
        return None


def compute_current_preview(interrupt: Interrupt, document: Document) -> Json:
    """Return the preview that the call would have for the current revision of `document`."""
    tool = SINGLE_REVISION_TOOLS[interrupt.tool]
    return compute_preview(interrupt, tool, {"id": str(document.id)}) or {}


def approve_revision(
    interrupt: Interrupt, arguments: Json, review: DocumentReview, actor: Actor
) -> CallEdit | None:
    """Save the text of `review`, and return the edit that applies the call to the seen revision.

    Return None if the call is unchanged. Call in the transaction that records the approval.
    """
    is_edited = review.has_text or not is_same_json(arguments, interrupt.arguments)
    if is_edited:
        require_edit_permission(interrupt, actor)
        validate_edited_arguments(interrupt, arguments)
    try:
        document = lock_document(get_document(build_preview_call(interrupt, arguments)))
    except ToolError as error:
        if is_edited:
            raise ValidationError({"arguments": str(error)}) from None
        return None  # The call returns this error to the agent.
    revision = compute_current_preview(interrupt, document)["revision"]
    seen_revision = _get_seen_revision(interrupt, arguments, review) or revision
    _require_own_revisions(document, seen_revision, revision, actor)
    if review.has_text:
        text = {"title": review.title, "body": review.body}
        revision = edit_document(document, **text, base=seen_revision, actor=actor).revision
    has_new_revision = revision != interrupt.preview["revision"]
    if _names_new_revision(interrupt, arguments) or not _is_same_document(interrupt, arguments):
        has_new_revision = review.has_text
    if has_new_revision:
        arguments = arguments | {"revision": revision}
    if is_same_json(arguments, interrupt.arguments):
        return None
    return build_call_edit(interrupt, arguments)


def keep_base_revision(interrupt: Interrupt, arguments: Json) -> Json:
    """Return the edited `arguments` of `documents_update`, based on the previewed revision.

    Changes that others made while the request was open are then merged, not overwritten.
    """
    if "revision" in arguments or not _is_same_document(interrupt, arguments):
        return arguments
    return arguments | {"revision": interrupt.preview["revision"]}


def _get_seen_revision(interrupt: Interrupt, arguments: Json, review: DocumentReview) -> int | None:
    if _names_new_revision(interrupt, arguments):
        return int(arguments["revision"])
    if review.revision or not _is_same_document(interrupt, arguments):
        return review.revision
    return int(interrupt.preview["revision"])


def _names_new_revision(interrupt: Interrupt, arguments: Json) -> bool:
    return "revision" in arguments and (
        arguments["revision"] != interrupt.arguments.get("revision")
        or not _is_same_document(interrupt, arguments)
    )


def _is_same_document(interrupt: Interrupt, arguments: Json) -> bool:
    return parse_id(str(arguments.get("id"))) == parse_id(interrupt.arguments["id"])


def _require_own_revisions(document: Document, seen: int, current: int, actor: Actor) -> None:
    """Raise StaleRevisionError unless `actor` wrote each revision after `seen`, to `current`."""
    revisions = document.revisions.filter(number__gt=seen, number__lte=current)
    if revisions.filter(author_id=actor.user_id).count() != current - seen:
        raise StaleRevisionError(
            f"The document is now at revision {current}, not revision {seen}, so nothing was "
            f"approved. Review revision {current}, then approve with that revision."
        )

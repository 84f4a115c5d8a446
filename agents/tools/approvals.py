"""The action that approves or rejects a request, with the user's value or edits."""

from functools import partial
from typing import Any

from django.core.exceptions import ValidationError

from agents.models import Interrupt
from agents.runs.interrupts import NO_VALUE, CallEdit, answer_interrupt, require_open
from agents.tools.base import Json
from agents.tools.call_edits import build_call_edit, require_edit_permission
from agents.tools.document_approvals import (
    PUBLISH_TOOL,
    SINGLE_REVISION_TOOLS,
    UPDATE_TOOL,
    DocumentReview,
    approve_revision,
    keep_base_revision,
)
from audit.actors import Actor
from common.db.jsontext import is_same_json

MAX_BULK_RESPONSES = 200


def respond_to_request(
    interrupt: Interrupt,
    *,
    approved: bool,
    note: str = "",
    value: Any = NO_VALUE,
    arguments: Json | None = None,
    document: DocumentReview | None = None,
    actor: Actor,
) -> Interrupt:
    """Answer `interrupt`. `arguments` replace all the arguments of a gated call."""
    require_open(interrupt)
    _reject_inapplicable_edits(interrupt, approved, arguments, document)
    answer = partial(
        answer_interrupt, interrupt, approved=approved, note=note, value=value, actor=actor
    )
    if arguments is not None and is_same_json(arguments, interrupt.arguments):
        arguments = None
    if approved and interrupt.tool in SINGLE_REVISION_TOOLS:
        arguments = interrupt.arguments if arguments is None else arguments
        review = document or DocumentReview()
        return answer(apply_edit=partial(approve_revision, interrupt, arguments, review, actor))
    if arguments is None:
        return answer()
    require_edit_permission(interrupt, actor)
    # A preview can be slow, so it is computed before the run is locked.
    edit = build_call_edit(interrupt, arguments)
    if interrupt.tool == UPDATE_TOOL:
        preview = build_call_edit(interrupt, keep_base_revision(interrupt, arguments)).preview
        edit = CallEdit(arguments, preview)
    return answer(apply_edit=lambda: edit)


def _reject_inapplicable_edits(
    interrupt: Interrupt, approved: bool, arguments: Json | None, document: DocumentReview | None
) -> None:
    if arguments is not None and not (approved and interrupt.tool):
        raise ValidationError({"arguments": "Only the approval of a gated call takes arguments."})
    if document and not (approved and interrupt.tool in SINGLE_REVISION_TOOLS):
        tool_names = ", ".join(SINGLE_REVISION_TOOLS)
        raise ValidationError({"document": f"Only an approval of {tool_names} takes a document."})
    if document and document.has_text and interrupt.tool != PUBLISH_TOOL:
        message = f"Only an approval of {PUBLISH_TOOL} takes a title or body."
        raise ValidationError({"document": message})

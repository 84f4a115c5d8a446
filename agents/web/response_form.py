"""The form that answers an interrupt: a note, and the value, arguments or text to approve."""

from functools import cached_property
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.http import QueryDict

from agents.models import Interrupt
from agents.tools.approvals import respond_to_request
from agents.tools.base import Json, build_parameters_schema
from agents.tools.call_edits import get_gated_tool
from agents.tools.document_approvals import (
    PUBLISH_TOOL,
    SINGLE_REVISION_TOOLS,
    DocumentReview,
    compute_current_preview,
    get_gated_document,
)
from audit.actors import Actor
from common.errors import ConflictError
from common.web.error_handling import capture_form_errors
from common.web.forms import parse_optional_integer
from common.web.schema_fields import MISSING
from common.web.schema_forms import SchemaForm, collect_defaults
from content.actions.documents import StaleRevisionError
from content.diffs import compare_revisions, merge_texts
from content.models import Document, Revision

EDITOR_MARKER = "has_editor"
"""A hidden input. Without it, a POST has no controls, as opposed to only empty ones."""
DOCUMENT_SCHEMA = build_parameters_schema(
    {
        "title": {"type": "string", "title": "Title", "maxLength": 200},
        "body": {
            "type": "string",
            "title": "Text",
            "description": "Markdown. Approving saves your changes as a revision and publishes it.",
        },
    }
)
STALE_MESSAGE = (
    "The document changed after you opened this page, so nothing was approved. Review the changes, "
    "then approve again. Your edits are kept."
)


class ResponseForm(forms.Form):
    def __init__(self, interrupt: Interrupt, data: QueryDict | None = None) -> None:
        super().__init__(data)
        self.interrupt = interrupt
        self.seen_revision = parse_optional_integer(data, "revision") if data else None
        self._changed_since = self.seen_revision

    @property
    def note(self) -> str:
        return str(self.data.get("note", "")).replace("\r\n", "\n").strip()

    @cached_property
    def document(self) -> Document | None:
        """The document whose current revision the approval covers, if any."""
        applies = self.interrupt.is_open and self.interrupt.tool in SINGLE_REVISION_TOOLS
        return get_gated_document(self.interrupt) if applies else None

    @cached_property
    def preview(self) -> Any:
        if self.document:
            return compute_current_preview(self.interrupt, self.document)
        return self.interrupt.approved_preview

    @property
    def revision(self) -> int | None:
        """The revision that the page submits as the one that its user has seen."""
        return (self.seen_revision or self.preview["revision"]) if self.document else None

    @property
    def document_changes(self) -> str:
        """The diff from the revision that the user or the agent last saw to the previewed one."""
        if not self.document:
            return ""
        numbers = (
            self._changed_since or self.interrupt.preview["revision"],
            self.preview["revision"],
        )
        if numbers[0] == numbers[1]:
            return ""
        return compare_revisions(self._get_revision(numbers[0]), self._get_revision(numbers[1]))

    @cached_property
    def editor(self) -> SchemaForm | None:
        """The controls for the value, the document's text or the arguments."""
        interrupt = self.interrupt
        if interrupt.is_input_request:
            name, schema = "value", interrupt.schema
            value = interrupt.default if interrupt.has_default else collect_defaults(schema)
        elif interrupt.tool == PUBLISH_TOOL:
            if not (self.revision or self._has_editor_data("document")):
                return None
            name, schema, value = "document", DOCUMENT_SCHEMA, self._get_text(self.revision)
        elif interrupt.tool and (tool := get_gated_tool(interrupt)):
            name, schema, value = "arguments", tool.parameters, interrupt.arguments
        else:
            return None
        data = self.data if self._has_editor_data(name) else None
        assert data is None or isinstance(data, QueryDict)
        return SchemaForm(name, schema, value, data, auto_id=f"%s-{interrupt.id}")

    def submit_response(self, *, approved: bool, actor: Actor) -> bool:
        """Answer the interrupt. Return False, with errors on the form, if that fails."""
        if approved and self.editor and self.editor.is_bound and not self.editor.is_valid():
            return False
        with capture_form_errors(self):
            try:
                edits = self._collect_edits() if approved else {}
                self.interrupt = respond_to_request(
                    self.interrupt, approved=approved, note=self.note, **edits, actor=actor
                )
                return True
            except StaleRevisionError:
                if not self.document or self.seen_revision == self.preview["revision"]:
                    raise
                self._rebase_on_current_revision()
            except ValidationError as error:
                self._show_error_in_editor(error)
        return False

    def _has_editor_data(self, name: str) -> bool:
        return any(key.partition(".")[0] in (name, EDITOR_MARKER) for key in self.data)

    def _collect_edits(self) -> Json:
        interrupt = self.interrupt
        value = self.editor.get_value() if self.editor and self.editor.is_bound else MISSING
        if interrupt.is_input_request:
            if value is MISSING and not interrupt.has_default:
                value = collect_defaults(interrupt.schema)
            return {} if value is MISSING else {"value": value}
        if interrupt.tool == PUBLISH_TOOL:
            text = {} if value in (MISSING, self._get_text(self.revision)) else value
            return {"document": DocumentReview(self.seen_revision, **text)}
        if interrupt.tool and not self.editor and self._has_editor_data("arguments"):
            raise ConflictError(f"The tool {interrupt.tool} is deleted or disabled.")
        arguments = interrupt.arguments if value is MISSING else value
        if interrupt.tool and not isinstance(arguments, dict):
            raise ValidationError({"arguments": "Enter a JSON object of the tool's arguments."})
        if self.document and arguments.get("id") == interrupt.arguments["id"]:
            return {"arguments": arguments, "document": DocumentReview(self.seen_revision)}
        return {"arguments": arguments}

    def _show_error_in_editor(self, error: ValidationError) -> None:
        errors = getattr(error, "message_dict", {})
        if not (errors and self.editor and self.editor.is_bound) or "note" in errors:
            raise error
        for name, (message, *_) in errors.items():
            is_about_editor = name in ("value", "arguments", "document")
            self.editor.add_schema_error(message if is_about_editor else f"{name}: {message}")

    def _rebase_on_current_revision(self) -> None:
        """Merge the user's text with the current revision, and submit that revision next time."""
        assert isinstance(self.data, QueryDict)
        current_revision = self.preview["revision"]
        if self.interrupt.tool == PUBLISH_TOOL and self.editor and self.editor.is_bound:
            base, current = self._get_text(self.revision), self._get_text(current_revision)
            self.data = self.data.copy()
            for name, text in self.editor.get_value().items():
                merged = merge_texts(base.get(name, ""), text, current[name])
                self.data[f"document.{name}"] = text if merged is None else merged
        self.seen_revision = current_revision
        del self.editor  # Even an unbound editor has the text of the previous revision.
        self.add_error(None, STALE_MESSAGE)

    def _get_revision(self, number: int | None) -> Revision:
        """Return revision `number` of the document, or an empty one if it does not exist."""
        revision = self.document and self.document.revisions.filter(number=number or 0).first()
        return revision or Revision()

    def _get_text(self, number: int | None) -> dict[str, str]:
        revision = self._get_revision(number)
        return {"title": revision.title, "body": revision.body}

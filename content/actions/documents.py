"""Actions that edit, publish and delete documents.

`depth` is the number of agents in the trigger chain that caused a change. The event stores it.
"""

from django.core.exceptions import ValidationError
from django.db import OperationalError, transaction
from django.utils import timezone
from psycopg.errors import ProgramLimitExceeded

from accounts.models import Project
from audit.actors import Actor
from audit.trail import record_entry
from common.errors import ConflictError
from common.text import make_printable, truncate_text
from content.actions.events import build_event, emit_events
from content.diffs import merge_texts
from content.models import Document, DocumentState, EventSource, Revision
from content.models.documents import MAX_BODY_LENGTH
from content.models.events import DELETED, PUBLISHED, UNPUBLISHED


class StaleRevisionError(ConflictError):
    """The document has changed since the revision that a request was based on."""


@transaction.atomic
def create_document(project: Project, title: str, body: str = "", *, actor: Actor) -> Document:
    document = Document(project=project)
    _add_revision(document, clean_text(title=title, body=body), actor)
    _record_audit_entry(document, "document.created", actor)
    return document


@transaction.atomic
def edit_document(
    document: Document,
    *,
    title: str | None = None,
    body: str | None = None,
    base: int | None = None,
    actor: Actor,
) -> Document:
    """Create a draft revision if `title` or `body` changed. The published revision is unaffected.

    `base` is the revision that the edit started from. Later changes are merged in, and overlapping
    changes raise `StaleRevisionError`.
    """
    document = lock_document(document)
    text = build_edited_fields(document, title=title, body=body, base=base)
    if any(value != getattr(document, name) for name, value in text.items()):
        _add_revision(document, text, actor)
        _record_audit_entry(document, "document.edited", actor)
    return document


@transaction.atomic
def publish_document(
    document: Document, *, revision: int | None = None, actor: Actor, depth: int = 0
) -> Document:
    """Publish the draft. If `revision` is given, it must equal the draft's revision."""
    document = lock_document(document)
    require_revision(revision, document.revision)
    if document.published_revision != document.revision:
        _set_state(document, DocumentState.PUBLISHED)
        _emit_document_event(document, PUBLISHED, actor, depth)
    return document


@transaction.atomic
def unpublish_document(
    document: Document, *, revision: int | None = None, actor: Actor, depth: int = 0
) -> Document:
    """Unpublish `document`. If `revision` is given, it must equal the published revision."""
    document = lock_document(document)
    if document.published_revision:
        require_revision(revision, document.published_revision)
        _set_state(document, DocumentState.DRAFT)
        _emit_document_event(document, UNPUBLISHED, actor, depth)
    return document


@transaction.atomic
def delete_document(
    document: Document, *, revision: int | None = None, actor: Actor, depth: int = 0
) -> Document:
    """Soft-delete `document`. If `revision` is given, it must equal the draft's revision."""
    document = lock_document(document)
    require_revision(revision, document.revision)
    _set_state(document, DocumentState.DELETED)
    _emit_document_event(document, DELETED, actor, depth)
    return document


@transaction.atomic
def restore_document(document: Document, *, actor: Actor) -> Document:
    """Restore a soft-deleted `document` to the draft state."""
    document = lock_document(document, expect_deleted=True)
    _set_state(document, DocumentState.DRAFT)
    _record_audit_entry(document, "document.restored", actor)
    return document


@transaction.atomic
def erase_document(document: Document, *, actor: Actor) -> None:
    """Permanently delete a soft-deleted `document`."""
    document = lock_document(document, expect_deleted=True)
    Document.objects.filter(id=document.id).only("id").delete()
    _record_audit_entry(document, "document.erased", actor)


def build_edited_fields(
    document: Document, *, title: str | None, body: str | None, base: int | None
) -> dict[str, str]:
    """Return the field values that an edit would set, merged with changes made since `base`."""
    text = clean_text(title=title, body=body)
    if base is None or base == document.revision:
        return text
    base_revision = get_revision(document, base)
    return clean_text(
        **{name: _merge_field(name, text[name], base_revision, document) for name in text}
    )


def clean_text(**fields: str | None) -> dict[str, str]:
    text = {
        name: value.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        for name, value in fields.items()
        if value is not None
    }
    if "title" in text:
        text["title"] = " ".join(text["title"].split())
        if not text["title"]:
            raise ValidationError({"title": "A title is required."})
    for name, value in text.items():
        limit = 200 if name == "title" else MAX_BODY_LENGTH
        if len(value) > limit:
            message = f"The {name} has {len(value):,} characters. The limit is {limit:,}."
            raise ValidationError({name: message})
        if value != make_printable(value):
            message = f"The {name} contains a NUL character or a lone surrogate. Remove it."
            raise ValidationError({name: message})
    return text


def require_revision(expected: int | None, actual: int) -> None:
    if expected not in (None, actual):
        raise StaleRevisionError(
            f"Expected revision {expected}, but the document is now at revision {actual}. "
            "Nothing was changed. Reload the document and try again."
        )


def get_revision(document: Document, number: int) -> Revision:
    if revision := document.revisions.filter(number=number).first():
        return revision
    message = f"Revision {number} does not exist. Use a number from 1 to {document.revision}."
    raise ValidationError({"revision": message})


def lock_document(document: Document, *, expect_deleted: bool = False) -> Document:
    locked = Document.objects.select_for_update(no_key=True).filter(id=document.id).first()
    if locked is None:
        raise ConflictError("This document has been permanently deleted.")
    if locked.state == DocumentState.DELETED and not expect_deleted:
        raise ConflictError("This document is in the trash. Restore it first.")
    if locked.state != DocumentState.DELETED and expect_deleted:
        raise ConflictError("This document is not in the trash.")
    return locked


def _merge_field(name: str, value: str, base: Revision, document: Document) -> str:
    merged = merge_texts(getattr(base, name), value, getattr(document, name))
    if merged is None:
        raise StaleRevisionError(
            f"Edit conflict: the same part of the {name} has changed since revision {base.number}. "
            f"Read revision {document.revision} and apply your change to it."
        )
    return merged


def _add_revision(document: Document, text: dict[str, str], actor: Actor) -> None:
    document.title = text.get("title", document.title)
    document.body = text.get("body", document.body)
    document.revision += 1
    document.updated_at = timezone.now()
    try:
        document.save()
    except OperationalError as error:
        if isinstance(error.__cause__, ProgramLimitExceeded):
            message = "The body has too many distinct words to index. Split the document."
            raise ValidationError({"body": message}) from None
        raise
    document.revisions.create(
        number=document.revision,
        title=document.title,
        body=document.body,
        author=truncate_text(actor.name, 500),
        author_id=actor.user_id,
        run_id=actor.run_id,
    )


def _set_state(document: Document, state: DocumentState) -> None:
    is_published = state == DocumentState.PUBLISHED
    document.state, document.updated_at = state, timezone.now()
    document.published_revision = document.revision if is_published else None
    document.published_at = document.updated_at if is_published else None
    document.save(update_fields=["state", "updated_at", "published_revision", "published_at"])


def _emit_document_event(document: Document, event_type: str, actor: Actor, depth: int) -> None:
    subject = str(document.id)
    data = {"document": subject, "title": document.title, "revision": document.revision}
    event = build_event(
        event_type, actor=actor, source=EventSource.CONTENT, subject=subject, data=data, depth=depth
    )
    emit_events(document.project_id, [event])
    _record_audit_entry(document, event_type, actor)


def _record_audit_entry(document: Document, action: str, actor: Actor) -> None:
    # Omit the title: an agent may have written it, and the audit trail stores no agent output.
    record_entry(
        document.project.organization_id,
        action,
        actor=actor,
        project=document.project_id,
        document=document.id,
        revision=document.revision,
    )

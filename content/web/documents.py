"""Views that search and display documents and change their state."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from accounts.access import get_permissions
from accounts.models import Permission
from accounts.web.callers import get_caller
from common.db.index_prefixes import apply_filters
from common.web.forms import parse_optional_integer
from common.web.paging import PAGE_SIZE, Page, paginate
from content.actions import documents
from content.diffs import compare_revisions
from content.models import Document, DocumentState
from content.search import HIGHLIGHT_DELIMITER, MAX_QUERY_LENGTH, rank_documents
from content.web.projects import ProjectFilterForm, list_projects, load_object

STATE_CHOICES = [
    ("", "Drafts and published"),
    *DocumentState.choices[:2],
    (DocumentState.DELETED, "Trash"),
]


class DocumentFilterForm(ProjectFilterForm):
    q = forms.CharField(label="Search", max_length=MAX_QUERY_LENGTH, widget=forms.SearchInput)
    state = forms.ChoiceField(choices=STATE_CHOICES)
    field_order = ["q"]


def load_document(request: HttpRequest, id: UUID, permission: Permission) -> Document:
    return load_object(request, Document.objects.all(), id, permission)


@require_safe
def list_documents(request: HttpRequest) -> HttpResponse:
    form = DocumentFilterForm(request)
    rows, filters = (
        Document.objects.select_related("project").defer("body"),
        form.get_project_filters(),
    )
    if state := form.active_filters.get("state"):
        filters = {**filters, "state": [state]}
    else:
        rows = rows.exclude(state=DocumentState.DELETED)
    if query := form.active_filters.get("q"):
        page = Page(list(rank_documents(apply_filters(rows, filters), query)[:PAGE_SIZE]), "", "")
    else:
        page = paginate(request, rows, "-updated_at", filters=filters)
    context = {
        "form": form,
        "page": page,
        "rows": [
            (row, getattr(row, "excerpt", "").split(HIGHLIGHT_DELIMITER)) for row in page.rows
        ],
        "is_truncated": query and len(page.rows) == PAGE_SIZE,
        "writable_projects": list_projects(request, Permission.CONTENT_WRITE),
    }
    return render(request, "content/documents.html", context)


@require_safe
def show_document(request: HttpRequest, id: UUID) -> HttpResponse:
    document = load_document(request, id, Permission.CONTENT_READ)
    context = _build_document_context(request, document)
    if document.has_unpublished_changes:
        context["changes"] = compare_revisions(document.get_published_revision(), document)
    return render(request, "content/document.html", context)


@require_safe
def list_revisions(request: HttpRequest, id: UUID) -> HttpResponse:
    document = load_document(request, id, Permission.CONTENT_READ)
    page = paginate(request, document.revisions.defer("body"), "-number")
    context = {**_build_document_context(request, document), "page": page}
    return render(request, "content/revisions.html", context)


@require_safe
def show_revision(request: HttpRequest, id: UUID, number: int) -> HttpResponse:
    document = load_document(request, id, Permission.CONTENT_READ)
    revision = get_object_or_404(document.revisions, number=number)
    previous_revision = document.revisions.filter(number=number - 1).first()
    context = {
        **_build_document_context(request, document),
        "revision": revision,
        "changes": previous_revision and compare_revisions(previous_revision, revision),
    }
    return render(request, "content/revision.html", context)


@require_POST
def publish_document(request: HttpRequest, id: UUID) -> HttpResponse:
    document = load_document(request, id, Permission.CONTENT_WRITE)
    document = documents.publish_document(document, **_read_action_arguments(request))
    messages.success(request, f"Revision {document.revision} is published.")
    return redirect("document", id)


@require_POST
def unpublish_document(request: HttpRequest, id: UUID) -> HttpResponse:
    document = load_document(request, id, Permission.CONTENT_WRITE)
    documents.unpublish_document(document, **_read_action_arguments(request))
    messages.success(request, "The document is unpublished.")
    return redirect("document", id)


@require_POST
def delete_document(request: HttpRequest, id: UUID) -> HttpResponse:
    document = load_document(request, id, Permission.CONTENT_WRITE)
    documents.delete_document(document, **_read_action_arguments(request))
    return redirect("document", id)


@require_POST
def restore_document(request: HttpRequest, id: UUID) -> HttpResponse:
    document = load_document(request, id, Permission.CONTENT_WRITE)
    documents.restore_document(document, actor=get_caller(request).actor)
    messages.success(request, "The document is restored as a draft.")
    return redirect("document", id)


@require_POST
def erase_document(request: HttpRequest, id: UUID) -> HttpResponse:
    document = load_document(request, id, Permission.CONTENT_WRITE)
    documents.erase_document(document, actor=get_caller(request).actor)
    messages.success(request, f"“{document.title}” was permanently deleted.")
    return redirect("documents")


def _read_action_arguments(request: HttpRequest) -> dict[str, Any]:
    """Return `actor` and the posted `revision`, which guards against acting on a newer one."""
    return {
        "revision": parse_optional_integer(request.POST, "revision"),
        "actor": get_caller(request).actor,
    }


def _build_document_context(request: HttpRequest, document: Document) -> dict[str, Any]:
    permissions = get_permissions(get_caller(request), document.project)
    return {
        "document": document,
        "can_write": Permission.CONTENT_WRITE in permissions,
        "can_read_agents": Permission.AGENT_READ in permissions,
    }

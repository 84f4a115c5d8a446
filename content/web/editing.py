"""Views that create, edit and revert documents."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from accounts.models import Permission
from accounts.web.callers import get_caller, load_project
from common.web.error_handling import capture_form_errors
from common.web.forms import CodeArea, get_post_data
from common.web.idempotency import run_once
from content.actions.documents import (
    StaleRevisionError,
    clean_text,
    create_document,
    edit_document,
    get_revision,
)
from content.diffs import compare_revisions, merge_texts
from content.models import Document
from content.web.documents import load_document
from content.web.projects import ProjectForm


class DocumentForm(forms.Form):
    title = forms.CharField(max_length=200)
    body = forms.CharField(
        label="Text",
        required=False,
        strip=False,
        widget=CodeArea(rows=20, spellcheck="true"),
        help_text="Markdown: # headings, **bold**, [links](https://example.com), lists and tables.",
    )


class NewDocumentForm(ProjectForm, DocumentForm):
    pass


class EditDocumentForm(DocumentForm):
    base = forms.IntegerField(widget=forms.HiddenInput, min_value=1, max_value=2**31 - 1)


def create_document_view(request: HttpRequest) -> HttpResponse:
    form = NewDocumentForm(request)
    if form.is_valid():
        data = form.cleaned_data
        project = load_project(request, data["project"], Permission.CONTENT_WRITE)
        if "preview" not in request.POST:
            with capture_form_errors(form):
                actor = get_caller(request).actor
                document = run_once(
                    request, create_document, project, data["title"], data["body"], actor=actor
                )
                return redirect("document", document.id)
    if not form.writable_project_ids:
        raise PermissionDenied("Only editors, approvers and owners can create documents.")
    return render(request, "content/document_form.html", {"form": form})


def edit_document_view(request: HttpRequest, id: UUID) -> HttpResponse:
    document = load_document(request, id, Permission.CONTENT_WRITE)
    initial = {"title": document.title, "body": document.body, "base": document.revision}
    form = EditDocumentForm(get_post_data(request), initial=initial)
    context = {"form": form, "document": document}
    if form.is_valid() and "preview" not in request.POST:
        with capture_form_errors(form):
            try:
                return _save_document(request, document, **form.cleaned_data)
            except StaleRevisionError:
                context |= _build_conflict_context(document, **form.cleaned_data)
    return render(request, "content/document_form.html", context)


@require_POST
def revert_document(request: HttpRequest, id: UUID, number: int) -> HttpResponse:
    document = load_document(request, id, Permission.CONTENT_WRITE)
    revision = get_object_or_404(document.revisions, number=number)
    return _save_document(request, document, revision.title, revision.body, base=None)


def _save_document(
    request: HttpRequest, document: Document, title: str, body: str, base: int | None
) -> HttpResponse:
    actor = get_caller(request).actor
    saved = edit_document(document, title=title, body=body, base=base, actor=actor)
    if saved.revision == document.revision:
        message = "Nothing changed."
    elif base in (None, saved.revision - 1):
        message = f"Saved as revision {saved.revision}."
    else:
        message = f"Saved as revision {saved.revision}, merged with concurrent changes."
    messages.success(request, message)
    return redirect("document", document.id)


def _build_conflict_context(document: Document, title: str, body: str, base: int) -> dict[str, Any]:
    """Return a form rebased on the latest revision, and the diff since `base`."""
    base_revision, latest = get_revision(document, base), document.revisions.latest("number")
    text = clean_text(title=title, body=body)
    for name, value in text.items():
        text[name] = (
            merge_texts(getattr(base_revision, name), value, getattr(latest, name)) or value
        )
    return {
        "form": EditDocumentForm(initial={**text, "base": latest.number}),
        "conflicting_revision": latest,
        "conflicting_changes": compare_revisions(base_revision, latest),
    }

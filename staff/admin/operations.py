"""Admin operations: buttons that collect arguments in a confirmation form and call an action."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Model
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.text import slugify

from accounts.access import build_staff_actor
from accounts.web.callers import get_caller
from audit.actors import Actor
from common.web.error_handling import STATUS_BY_ERROR, format_action_error
from common.web.idempotency import run_item_once


class ReasonForm(forms.Form):
    reason = forms.CharField(max_length=500, help_text="Shown to the affected users.")


class OptionalReasonForm(forms.Form):
    reason = forms.CharField(
        label="Reason (optional)", max_length=500, required=False, help_text="For the audit trail."
    )


class EmailForm(forms.Form):
    email = forms.EmailField(max_length=254)


@dataclass(frozen=True)
class Operation:
    label: str
    action: Callable[..., object]
    """Called with the object, `actor` and the form's fields. A returned string is displayed."""
    effect: str
    form: type[forms.Form] = forms.Form
    is_applicable: Callable[[Any], object] = bool
    """Predicate for whether an object's change page shows the button."""
    creates_object: bool = False
    """Whether `action` creates an object, and so must not run again on a duplicate submission."""

    @property
    def name(self) -> str:
        return slugify(self.label).replace("-", "_")

    def run_action(self, request: HttpRequest, row: Model, values: dict[str, Any]) -> None:
        action = partial(self.action, row, actor=get_actor(request), **values)
        try:
            outcome = run_item_once(request, row.pk, action) if self.creates_object else action()
        except tuple(STATUS_BY_ERROR) as error:
            messages.error(request, f"{self.label}: {row}. {format_action_error(error)}")
        else:
            message = outcome if isinstance(outcome, str) else "Done."
            messages.success(request, f"{self.label}: {row}. {message}")


def get_actor(request: HttpRequest) -> Actor:
    return build_staff_actor(get_caller(request).user)


def render_confirmation(
    request: HttpRequest,
    model: type[Model],
    title: str,
    effect: str,
    form: forms.Form,
    rows: Sequence[Model] = (),
) -> HttpResponse:
    context = {"title": title, "effect": effect, "form": form, "rows": rows}
    context |= {**admin.site.each_context(request), "opts": model._meta}
    return render(request, "admin/confirmation.html", context)

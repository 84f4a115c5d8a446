"""Views shared by organizations and projects: renaming and membership."""

from typing import Any, cast
from uuid import UUID

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_POST

from accounts.access import get_permissions, list_owners, require_permission, require_role
from accounts.actions.members import (
    Scope,
    get_organization,
    list_assignable_users,
    list_roles,
    remove_member,
    set_role,
)
from accounts.actions.organizations import rename_organization
from accounts.actions.projects import rename_project
from accounts.models import Permission, Project
from accounts.web.callers import get_caller
from common.web.form_state import EditFormMixin
from common.web.paging import paginate


class NameForm(forms.Form):
    name = forms.CharField(max_length=200)


class RenameForm(EditFormMixin, NameForm):
    def __init__(self, data: QueryDict | None, scope: Scope) -> None:
        super().__init__(data, initial={"name": scope.name})


def load_scope(request: HttpRequest, model: type[Scope], id: UUID, *, manage: bool) -> Any:
    """Return the `model` row with `id`. Require PEOPLE_MANAGE if `manage`, otherwise any role."""
    caller, scope = get_caller(request), cast(Scope, get_object_or_404(model, id=id))
    if manage:
        require_permission(caller, Permission.PEOPLE_MANAGE, scope)
    else:
        require_role(caller, scope)
    return scope


def get_scope_kind(scope: Scope) -> str:
    """Return "project" or "organization", which is also the URL name of the page of `scope`."""
    return "project" if isinstance(scope, Project) else "organization"


def build_members_context(request: HttpRequest, scope: Scope) -> dict[str, Any]:
    """Return the context of accounts/members.html. Its querysets run only if they are rendered."""
    kind, organization = get_scope_kind(scope), get_organization(scope)
    members: Any = scope.members.select_related("user")
    invitations = organization.invitations.filter_pending().filter(
        project=scope if isinstance(scope, Project) else None
    )
    return {
        kind: scope,
        "scope": scope,
        "kind": kind,
        "permissions": get_permissions(get_caller(request), scope),
        "rename_form": RenameForm(None, scope),
        "roles": list_roles(scope),
        "owners": list_owners(organization).order_by("email"),
        "page": paginate(request, members, "created_at"),
        "invitations": invitations.order_by("-created_at"),
    }


@require_POST
def rename_scope(request: HttpRequest, id: UUID, model: type[Scope]) -> HttpResponse:
    scope = load_scope(request, model, id, manage=True)
    action: Any = rename_project if model is Project else rename_organization
    form = RenameForm(request.POST, scope)
    name = _get_cleaned_data(form)["name"]
    if form.changed_values:
        action(scope, name, actor=get_caller(request).actor)
    messages.success(request, "Saved.")
    return redirect(get_scope_kind(scope), id)


@require_POST
def assign_role(request: HttpRequest, id: UUID, model: type[Scope]) -> HttpResponse:
    scope = load_scope(request, model, id, manage=True)
    form = forms.Form(request.POST)
    form.fields.update(
        user=forms.ModelChoiceField(list_assignable_users(scope)), role=forms.CharField()
    )
    user, role = _get_cleaned_data(form).values()
    expected_role = request.POST.get("expected_role")
    set_role(scope, user, role, expected_role=expected_role, actor=get_caller(request).actor)
    messages.success(request, f"The role of {user} is now {role}.")
    return redirect(get_scope_kind(scope), id)


@require_POST
def delete_membership(
    request: HttpRequest, id: UUID, user: UUID, model: type[Scope]
) -> HttpResponse:
    caller = get_caller(request)
    is_leaving = user == caller.user.id
    scope = load_scope(request, model, id, manage=not is_leaving)
    target_user = get_object_or_404(list_assignable_users(scope), id=user)
    remove_member(scope, target_user, actor=caller.actor)
    if is_leaving:
        messages.success(request, f"You have left {scope}.")
        return redirect("projects")
    messages.success(request, f"Removed {target_user} from {scope}.")
    return redirect(get_scope_kind(scope), id)


def _get_cleaned_data(form: forms.Form) -> dict[str, Any]:
    if not form.is_valid():
        raise ValidationError(dict(form.errors.as_data()))
    return form.cleaned_data

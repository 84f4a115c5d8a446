"""Admins for users, tokens, invitations and projects. Staff cannot change memberships."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from accounts.actions.invitations import revoke_invitation
from accounts.actions.projects import rename_project
from accounts.actions.staff import (
    MAX_STAFF_TOKEN_DAYS,
    STAFF_TOKEN_DAYS,
    change_email,
    create_staff_token,
    set_active,
    set_staff,
)
from accounts.actions.tokens import revoke_token
from accounts.actions.users import remove_two_factor
from accounts.models import Organization, Project, Token, User
from accounts.web.callers import get_caller
from common.web.forms import get_post_data
from common.web.idempotency import run_once
from staff.admin.base import StaffAdmin, format_lines
from staff.admin.operations import (
    EmailForm,
    Operation,
    OptionalReasonForm,
    get_actor,
    render_confirmation,
)


class UserAdmin(StaffAdmin):
    list_display = ("email", "name", "is_staff", "is_active", "last_login")
    list_filter = ["is_staff", "is_active"]
    search_fields = ["email", "name"]
    ordering = ["email"]
    fields = ["id", *list_display, "email_confirmed", "created_at", "display_roles"]
    readonly_fields = ["display_roles"]
    operations = [
        Operation(
            "Deactivate",
            partial(set_active, is_active=False),
            "Their sessions, tokens and pending invitations stop working. Their agents still run.",
            OptionalReasonForm,
            lambda user: user.is_active,
        ),
        Operation(
            "Activate",
            partial(set_active, is_active=True),
            "They can sign in again, and their tokens work again.",
            OptionalReasonForm,
            lambda user: not user.is_active,
        ),
        Operation(
            "Make staff",
            partial(set_staff, is_staff=True),
            "They get full admin access to every organization.",
            OptionalReasonForm,
            lambda user: not user.is_staff,
        ),
        Operation(
            "Remove from staff",
            partial(set_staff, is_staff=False),
            "They lose admin access. Their staff tokens and staff invitations are revoked.",
            OptionalReasonForm,
            lambda user: user.is_staff,
        ),
        Operation(
            "Change email",
            change_email,
            "The new email address can reset the password. Verify the requester's identity.",
            EmailForm,
        ),
        Operation(
            "Remove two-factor",
            remove_two_factor,
            "For a user who lost their device and recovery codes. Verify their identity first.",
        ),
    ]

    @admin.display(description="Roles")
    def display_roles(self, user: User) -> str:
        organizations = user.organization_roles.values_list("organization__name", "role")
        projects = user.project_roles.values_list("project__name", "role")
        return format_lines(f"{name}: {role}" for name, role in [*organizations, *projects])


class StaffTokenForm(forms.Form):
    name = forms.CharField(max_length=200, help_text="Identifies the token in the audit trail.")
    days = forms.IntegerField(
        min_value=1,
        max_value=MAX_STAFF_TOKEN_DAYS,
        initial=STAFF_TOKEN_DAYS,
        label="Days until expiry",
    )


class TokenAdmin(StaffAdmin):
    list_display = ("name", "user", "state", "last_used_at", "expires_at")
    list_select_related = ["user"]
    search_fields = ["name", "user__email"]
    scopes = {"user": User}
    fields = ["id", *list_display, "scopes", "created_at"]
    readonly_fields = ["state"]
    can_add = True
    operations = [
        Operation(
            "Revoke",
            revoke_token,
            "The token stops working immediately.",
            is_applicable=lambda token: token.is_valid,
        )
    ]

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        title, form = "Create a staff token", StaffTokenForm(get_post_data(request))
        if not form.is_valid():
            effect = "The token authenticates you to the staff API. It has no project access."
            return render_confirmation(request, Token, title, effect, form)
        user, actor = get_caller(request).user, get_actor(request)
        _, secret = run_once(request, create_staff_token, user, actor=actor, **form.cleaned_data)
        context = {"title": "Your staff token", "secret": secret, "opts": self.opts}
        return render(request, "admin/secret.html", self.admin_site.each_context(request) | context)


class InvitationAdmin(StaffAdmin):
    list_display = ("email", "organization", "project", "role", "state", "created_at")
    list_select_related = ["organization", "project"]
    search_fields = ["email"]
    scopes = {"organization": Organization}
    fields = [*list_display, "invited_by", "mailed_at", "expires_at"]
    readonly_fields = ["state"]
    operations = [
        Operation(
            "Revoke",
            revoke_invitation,
            "The invitation link stops working.",
            is_applicable=lambda invitation: invitation.state == "pending",
        )
    ]


class ProjectAdmin(StaffAdmin):
    list_display = ("name", "organization", "created_at")
    list_select_related = ["organization"]
    search_fields = ["name", "organization__name"]
    scopes = {"organization": Organization}
    fields = ["name", "id", "organization", "created_at", "display_members"]
    readonly_fields = ["id", "organization", "created_at", "display_members"]
    can_change = True

    @admin.display(description="Members")
    def display_members(self, project: Project) -> str:
        members = project.members.values_list("user__email", "role")
        return format_lines(f"{email}: {role}" for email, role in members)

    def save_row(self, request: HttpRequest, obj: Project, form: Any, change: bool) -> None:
        if form.has_changed():
            rename_project(obj, obj.name, actor=get_actor(request))

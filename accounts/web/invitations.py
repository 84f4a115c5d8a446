from uuid import UUID

from allauth.account.utils import perform_login
from django import forms
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from accounts.access import require_permission
from accounts.actions import invitations
from accounts.actions.members import Scope, list_roles
from accounts.models import Invitation, Permission, User
from accounts.web.callers import get_caller
from accounts.web.members import get_scope_kind, load_scope
from common.web.error_handling import capture_form_errors
from common.web.forms import get_post_data
from common.web.idempotency import run_once

ROLE_LABELS = {
    "viewer": "Viewer: can view agents, runs and content",
    "editor": "Editor: can also edit and run agents, and edit content",
    "approver": "Approver: can also answer approvals, and manage gates and connections",
    "member": "Member: can access only the projects that they are added to",
    "owner": "Owner: has full access to all projects",
}


class InvitationForm(forms.Form):
    email = forms.EmailField(label="Email address", max_length=254)

    def __init__(self, request: HttpRequest, scope: Scope) -> None:
        super().__init__(get_post_data(request))
        choices = [choice for choice in ROLE_LABELS.items() if choice[0] in list_roles(scope)]
        self.fields["role"] = forms.ChoiceField(
            choices=choices, initial=choices[0][0], widget=forms.RadioSelect
        )


class NewUserForm(forms.Form):
    name = forms.CharField(label="Your name", max_length=200, required=False)
    password = forms.CharField(
        label="Choose a password",
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="At least 8 characters. Common passwords are rejected.",
    )


def invite_member(request: HttpRequest, id: UUID, model: type[Scope]) -> HttpResponse:
    scope = load_scope(request, model, id, manage=True)
    form = InvitationForm(request, scope)
    context = {"scope": scope, "kind": get_scope_kind(scope), "form": form}
    # A repeated POST can arrive while the first request is still sending the mail.
    context["is_email_pending"] = settings.HAS_MAIL

    def create_invitation() -> tuple[Invitation, str]:
        context["is_email_pending"] = False
        return invitations.create_invitation(
            scope, **form.cleaned_data, actor=get_caller(request).actor
        )

    if form.is_valid():
        with capture_form_errors(form):
            context["invitation"], context["link"] = run_once(request, create_invitation)
    return render(request, "accounts/invite.html", context)


@require_POST
def revoke_invitation(request: HttpRequest, id: UUID) -> HttpResponse:
    caller, invitation = get_caller(request), get_object_or_404(Invitation, id=id)
    require_permission(caller, Permission.PEOPLE_MANAGE, invitation.scope)
    invitations.revoke_invitation(invitation, actor=caller.actor)
    messages.success(request, f"Revoked the invitation for {invitation.email}.")
    return redirect(get_scope_kind(invitation.scope), invitation.scope.id)


@login_not_required
def accept_invitation(request: HttpRequest, secret: str) -> HttpResponse:
    invitation = invitations.get_pending_invitation(secret)
    if invitation is None:
        return render(request, "accounts/join.html", status=404)
    success_redirect = redirect(get_scope_kind(invitation.scope), invitation.scope.id)
    form = None
    if isinstance(request.user, User):
        if request.method == "POST":
            invitations.accept_invitation(invitation, get_caller(request))
            return success_redirect
    elif not User.objects.filter(email__iexact=invitation.email).exists():
        form = NewUserForm(get_post_data(request))
        if form.is_valid():
            with capture_form_errors(form):
                user = invitations.register_invited_user(invitation, secret, **form.cleaned_data)
                response: HttpResponse = perform_login(
                    request, user, redirect_url=success_redirect.url
                )
                return response
    return render(request, "accounts/join.html", {"invitation": invitation, "form": form})

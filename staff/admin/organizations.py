from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.utils import timezone

from accounts.access import list_owners
from accounts.models import Organization
from agents.controls.pauses import pause_spend, resume_spend
from audit.actors import Actor
from billing.charges import truncate_to_month
from billing.margins import compute_margins
from billing.models import Account, Plan
from billing.money import format_money
from billing.onboarding import invite_first_owner, onboard_organization, update_organization
from staff.admin.base import StaffAdmin, format_lines
from staff.admin.kill_switches import SET_KILL_SWITCH, format_kill_switches
from staff.admin.operations import EmailForm, Operation, OptionalReasonForm, ReasonForm, get_actor

INVITATION_MESSAGE = "Send the owner this invitation link, which is shown only once: {}"


class OrganizationForm(forms.ModelForm[Organization]):
    plan = forms.ModelChoiceField(
        Plan.objects.order_by("name"), help_text="A change applies immediately."
    )
    owner_email = forms.EmailField(
        max_length=254, label="Owner's email", help_text="Receives an invitation."
    )
    reason = forms.CharField(label="Reason for plan change", max_length=500, required=False)

    class Meta:
        model = Organization
        fields = ["name", "runtime_enabled"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance._state.adding:
            self.initial.setdefault("runtime_enabled", True)
            return
        del self.fields["owner_email"]
        account = _get_account(self.instance)
        self.initial["plan"] = account and account.plan_id
        self.fields["plan"].required = account is not None


def _invite_owner(organization: Organization, *, email: str, actor: Actor) -> str:
    return INVITATION_MESSAGE.format(invite_first_owner(organization, email=email, actor=actor))


def _get_account(organization: Organization) -> Account | None:
    return getattr(organization, "account", None)


def _is_paused_by_staff(organization: Organization) -> bool:
    account = _get_account(organization)
    return bool(account and account.paused_by_staff)


def _lift_staff_pause(organization: Organization, *, reason: str, actor: Actor) -> str:
    account = resume_spend(organization, reason=reason, actor=actor)
    return "Spend stays paused until an owner lifts their pause." if account.is_paused else "Done."


class OrganizationAdmin(StaffAdmin):
    form = OrganizationForm
    list_display = ["name", "account__plan", "runtime_enabled", "display_spend_state", "created_at"]
    list_select_related = ["account__plan"]
    list_filter = ["runtime_enabled"]
    search_fields = ["name"]
    scopes = {"account__plan": Plan}
    ordering = ["name"]
    readonly_fields = [
        "id",
        "created_at",
        "display_owners",
        "display_spend_state",
        "display_kill_switches",
        "display_current_month",
    ]
    can_add = can_change = True
    operations = [
        Operation(
            "Pause spend",
            pause_spend,
            "Queued and running runs halt, and no runs start. Only staff can lift this pause.",
            ReasonForm,
        ),
        Operation(
            "Resume spend",
            _lift_staff_pause,
            "Lifts the staff pause. Runs can start again, unless an owner has also paused spend.",
            OptionalReasonForm,
            _is_paused_by_staff,
        ),
        SET_KILL_SWITCH,
        Operation(
            "Invite an owner",
            _invite_owner,
            "For an organization with no active owner. Replaces any pending owner invitation.",
            EmailForm,
            lambda organization: not list_owners(organization).exists(),
            creates_object=True,
        ),
    ]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        extra_fields = ["reason", *self.readonly_fields] if obj else ["owner_email"]
        return ["name", "runtime_enabled", "plan", *extra_fields]

    @admin.display(description="Owners")
    def display_owners(self, organization: Organization) -> str:
        invitations = organization.invitations.filter_pending().filter(role="owner")
        return format_lines(
            [
                *map(str, list_owners(organization)),
                *(f"{invitation.email} (invited)" for invitation in invitations),
            ]
        )

    @admin.display(description="Spend")
    def display_spend_state(self, organization: Organization) -> str:
        account = _get_account(organization)
        if not account or not account.is_paused:
            return "Not paused"
        return format_lines(
            f"Paused by {'staff' if pause.by_staff else 'an owner'}: {pause.reason}"
            for pause in account.pauses
        )

    @admin.display(description="Kill switches")
    def display_kill_switches(self, organization: Organization) -> str:
        return format_kill_switches(organization.kill_switches.filter(agent=None))

    @admin.display(description="Current month")
    def display_current_month(self, organization: Organization) -> str:
        [margin] = compute_margins([organization], truncate_to_month(timezone.now()))
        cost, revenue = (
            format_money(amount, margin.currency) for amount in (margin.cost, margin.revenue)
        )
        return f"{margin.tokens:,} tokens. Cost so far: {cost}. Revenue: {revenue}."

    def save_row(
        self, request: HttpRequest, obj: Organization, form: Any, change: bool
    ) -> str | None:
        actor, data = get_actor(request), form.cleaned_data
        if change:
            update_organization(obj, **data, actor=actor)
            return None
        del data["reason"]
        created, invitation_url = onboard_organization(**data, actor=actor)
        obj.id = created.id
        return INVITATION_MESSAGE.format(invitation_url)

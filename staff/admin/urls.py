"""Admin registry. Third-party admins are not loaded, because their changes would not be audited."""

from django.contrib import admin
from django_celery_beat.models import PeriodicTask

from accounts.models import Invitation, Organization, Project, Token, User
from agents.models import (
    Agent,
    Decision,
    KillSwitch,
    Process,
    Run,
    SandboxProfile,
    Schedule,
    Subscription,
)
from audit.models import Entry
from billing.models import Invoice, LanguageModel, LostCall, Plan, UsageRecord
from staff.admin.agents import AgentAdmin, ScheduleAdmin, SubscriptionAdmin
from staff.admin.catalog import PlanAdmin, SandboxProfileAdmin
from staff.admin.history import EntryAdmin, InvoiceAdmin, LostCallAdmin, UsageRecordAdmin
from staff.admin.kill_switches import KillSwitchAdmin
from staff.admin.language_models import LanguageModelAdmin
from staff.admin.organizations import OrganizationAdmin
from staff.admin.runs import DecisionAdmin, RunAdmin
from staff.admin.users import InvitationAdmin, ProjectAdmin, TokenAdmin, UserAdmin
from staff.admin.workers import PeriodicTaskAdmin, ProcessAdmin

ADMINS = {
    Organization: OrganizationAdmin,
    Project: ProjectAdmin,
    User: UserAdmin,
    Token: TokenAdmin,
    Invitation: InvitationAdmin,
    Agent: AgentAdmin,
    Run: RunAdmin,
    Decision: DecisionAdmin,
    Schedule: ScheduleAdmin,
    Subscription: SubscriptionAdmin,
    KillSwitch: KillSwitchAdmin,
    Process: ProcessAdmin,
    PeriodicTask: PeriodicTaskAdmin,
    Plan: PlanAdmin,
    LanguageModel: LanguageModelAdmin,
    SandboxProfile: SandboxProfileAdmin,
    UsageRecord: UsageRecordAdmin,
    LostCall: LostCallAdmin,
    Invoice: InvoiceAdmin,
    Entry: EntryAdmin,
}

for model, model_admin in ADMINS.items():
    admin.site.register(model, model_admin)

urlpatterns, app_name, _ = admin.site.urls

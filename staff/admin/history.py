"""Read-only admins for immutable records: usage, lost calls, invoices and the audit trail."""

from collections.abc import Iterable
from typing import Any

from django.conf import settings
from django.contrib import admin
from django.db.models import OuterRef, QuerySet, Subquery
from django.http import HttpRequest
from django.utils.html import format_html

from accounts.models import Organization, Project
from agents.models import Agent, Run
from audit.models import Entry
from audit.queries import list_actions
from audit.trail import INSTALLATION_ID
from billing.models import Invoice, LostCall, UsageRecord
from billing.models.ledger import AMOUNT_NAMES
from billing.money import format_money
from common.text import make_printable
from common.web.formatting import format_json
from staff.admin.base import ID_HELP, StaffAdmin, build_url, format_lines
from staff.admin.changelists import EqualityFilter, parse_id


class UsageRecordAdmin(StaffAdmin):
    list_display = (
        "created_at",
        "agent_name",
        "organization",
        "model",
        "tokens",
        "credits",
        "estimated",
    )
    list_select_related = ["organization"]
    list_filter = ["created_at"]
    search_help_text = ID_HELP.format("a run, an agent, a project or an organization")
    scopes = {"organization": Organization, "project": Project, "agent_id": Agent, "run_id": Run}
    fields = [
        *("id", "created_at", "organization", "project", "agent_name", "run_id", "attributed_to"),
        *("model", *AMOUNT_NAMES, "estimated", "display_cost_breakdown"),
    ]
    readonly_fields = ["display_cost_breakdown"]

    @admin.display(description="Cost breakdown")
    def display_cost_breakdown(self, usage_record: UsageRecord) -> str:
        template = "{quantity} {item} at {rate} per {per:,}: {credits} credits"
        return format_lines(template.format(**part) for part in usage_record.parts)


class LostCallAdmin(StaffAdmin):
    introduction = "Model calls whose response no run received. They are not billed to customers."
    list_display = (
        "created_at",
        "organization",
        "model",
        "cause",
        "tokens",
        "display_estimated_cost",
    )
    list_select_related = ["organization"]
    list_filter = ["created_at"]
    search_help_text = ID_HELP.format("a run or an organization")
    scopes = {"organization": Organization, "run_id": Run}
    fields = [
        *("created_at", "organization", "run_id", "call_path", "model", "cause"),
        *("input_tokens", "output_tokens", "display_estimated_cost"),
    ]
    readonly_fields = ["display_estimated_cost"]

    @admin.display(description="Estimated cost")
    def display_estimated_cost(self, call: LostCall) -> str:
        return f"{call.cost:,.6f} {settings.CURRENCY}"


class InvoiceAdmin(StaffAdmin):
    list_display = ("__str__", "organization", "month", "tokens", "display_total")
    list_select_related = ["organization"]
    search_help_text = "An invoice's number, or the ID of an organization"
    scopes = {"organization": Organization}
    ordering = ["-number"]
    fields = [
        "organization",
        "month",
        "created_at",
        "seller",
        "buyer",
        "tokens",
        "display_items",
        "display_total",
    ]
    readonly_fields = ["display_items", "display_total"]

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Invoice], search_term: str
    ) -> tuple[QuerySet[Invoice], bool]:
        digits = search_term.strip().upper().removeprefix("INV-")
        if digits.isdecimal() and len(digits) < 19:
            return queryset.filter(number=int(digits)), False
        return super().get_search_results(request, queryset, search_term)

    @admin.display(description="Items")
    def display_items(self, invoice: Invoice) -> str:
        template = "{description}: {quantity} {unit} at {unit_price} per {per:,} = {amount}"
        return format_lines(template.format(**item) for item in invoice.line_items)

    @admin.display(description="Total")
    def display_total(self, invoice: Invoice) -> str:
        return format_money(invoice.total, invoice.currency)


class ActionFilter(EqualityFilter):
    """Filter by `action`, available only with `organization_id` so that it can use an index."""

    title = parameter_name = "action"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Iterable[tuple[str, str]]:
        organization_id = parse_id(request.GET.get("organization_id", ""))
        return (
            [(action, action) for action in list_actions(organization_id)]
            if organization_id
            else []
        )


class EntryAdmin(StaffAdmin):
    list_display = (
        "created_at",
        "display_trail",
        "action",
        "actor_name",
        "actor_kind",
        "display_reason",
    )
    list_filter = [ActionFilter, "created_at"]
    search_help_text = ID_HELP.format("an entry, a run or an organization")
    scopes = {"organization_id": Organization, "run_id": Run}
    fields = [*list_display, "number", "run_id", "display_details", "signature"]
    readonly_fields = ["display_trail", "display_reason", "display_details"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Entry]:
        names = Organization.objects.filter(id=OuterRef("organization_id")).values("name")
        return Entry.objects.annotate(organization_name=Subquery(names))

    @admin.display(description="Trail")
    def display_trail(self, entry: Any) -> str:
        is_installation = entry.organization_id == INSTALLATION_ID
        name = (
            "The installation"
            if is_installation
            else entry.organization_name or entry.organization_id
        )
        url = build_url(Entry, organization_id=entry.organization_id)
        return format_html('<a href="{}">{}</a>', url, name)

    @admin.display(description="Reason")
    def display_reason(self, entry: Entry) -> str:
        # The note on an interrupt response is journal content, which staff must not read.
        if entry.reason and entry.action.startswith("interrupt."):
            return "(visible only to project members)"
        return entry.reason

    @admin.display(description="Details")
    def display_details(self, entry: Entry) -> str:
        return format_html("<pre>{}</pre>", make_printable(format_json(entry.data)))

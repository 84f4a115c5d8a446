from typing import Any
from uuid import UUID

from django.db import transaction
from drf_spectacular.utils import (
    OpenApiExample,
    OpenApiParameter,
    extend_schema,
    extend_schema_serializer,
)
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.base import Endpoint
from accounts.models import Organization, Permission
from billing.accounts import require_account, set_billing_details, set_ceilings
from billing.models import Account
from billing.models.plans import CEILINGS
from billing.spend import build_month_breakdown, get_spend_summary, parse_month
from common.api.serializers import ModelSerializer, Serializer


def _build_credits_field(source: str) -> serializers.DecimalField:
    return serializers.DecimalField(None, 6, source=source)


def _build_seconds_field(source: str) -> serializers.DecimalField:
    return serializers.DecimalField(None, 3, source=source)


def _build_count_field(
    source: str, help_text: str = "", *, null: bool = False
) -> serializers.IntegerField:
    return serializers.IntegerField(source=source, allow_null=null, help_text=help_text)


class CeilingsSerializer(ModelSerializer[Account]):
    class Meta:
        model = Account
        fields: Any = CEILINGS


class SpendPauseSerializer(Serializer):
    by_staff = serializers.BooleanField()
    paused_at = serializers.DateTimeField()
    reason = serializers.CharField()


class SpendSerializer(Serializer):
    organization = serializers.UUIDField(source="account.pk")
    month = serializers.DateField(source="total.month", help_text="The first day, in UTC.")
    plan = serializers.CharField(source="account.plan.name")
    included_tokens = _build_count_field(
        "account.plan.included_tokens", "Null if unlimited.", null=True
    )
    overage_rate = serializers.DecimalField(
        None, 6, source="account.plan.overage_rate", allow_null=True, help_text="Per 1,000 tokens."
    )
    used_tokens = _build_count_field("total.tokens")
    remaining_tokens = serializers.IntegerField(
        allow_null=True, help_text="Tokens left under the lower of the allowance and the quota."
    )
    remaining_quota = serializers.IntegerField(
        allow_null=True, help_text="Tokens left before runs halt."
    )
    sandbox_seconds = _build_seconds_field("total.sandbox_seconds")
    replay_seconds = _build_seconds_field("total.replay_seconds")
    max_sandbox_hours = _build_count_field("account.plan.max_sandbox_hours", null=True)
    credits = _build_credits_field("total.credits")
    monthly_token_quota = _build_count_field(
        "ceilings.monthly_token_quota", "The effective quota.", null=True
    )
    max_tokens = _build_count_field("ceilings.max_tokens", "The effective limit per run.")
    max_tool_calls = _build_count_field("ceilings.max_tool_calls", "The effective limit per run.")
    max_iterations = _build_count_field("ceilings.max_iterations", "The effective limit per run.")
    own_ceilings = CeilingsSerializer(source="account", help_text="The ceilings that owners set.")
    plan_ceilings = CeilingsSerializer(
        source="account.plan", help_text="The plan's maximum values."
    )
    paused = serializers.BooleanField(source="account.is_paused")
    pauses = SpendPauseSerializer(
        source="account.pauses", many=True, help_text="The active staff and owner pauses."
    )
    paused_at = serializers.DateTimeField(
        source="account.primary_pause.paused_at",
        allow_null=True,
        help_text="From the first item of `pauses`.",
    )
    paused_by_staff = serializers.BooleanField(source="account.paused_by_staff")
    pause_reason = serializers.CharField(
        source="account.primary_pause.reason",
        allow_blank=True,
        default="",
        help_text="From the first item of `pauses`.",
    )
    billing_details = serializers.CharField(source="account.billing_details", allow_blank=True)


@extend_schema_serializer(
    examples=[OpenApiExample("A quota", {"monthly_token_quota": 5_000_000}, request_only=True)]
)
class SpendChangeSerializer(CeilingsSerializer):
    class Meta(CeilingsSerializer.Meta):
        fields = (*CEILINGS, "billing_details")


class UsageAmountsSerializer(Serializer):
    tokens = serializers.IntegerField()
    sandbox_seconds = serializers.DecimalField(None, 3)
    credits = serializers.DecimalField(None, 6)


class DailyUsageSerializer(Serializer):
    day = serializers.DateField()
    use = UsageAmountsSerializer(source="usage")


class UsageGroupSerializer(Serializer):
    id = serializers.CharField(allow_blank=True)
    name = serializers.CharField(allow_blank=True)
    use = UsageAmountsSerializer(source="usage")


class BreakdownSerializer(Serializer):
    month = serializers.DateField()
    total = UsageAmountsSerializer()
    live = UsageAmountsSerializer(
        source="active_usage", help_text="Usage of active runs, which only `days` includes."
    )
    days = DailyUsageSerializer(many=True)
    agents = UsageGroupSerializer(many=True, source="groups.agent")
    projects = UsageGroupSerializer(many=True, source="groups.project")
    models = UsageGroupSerializer(many=True, source="groups.model")
    people = UsageGroupSerializer(many=True, source="groups.person")


class AccountEndpoint(Endpoint[Account]):
    serializer_class: Any = SpendSerializer

    def load_billing_organization(self, id: UUID) -> Organization:
        return self.load_organization(id, Permission.BILLING_MANAGE)


class SpendEndpoint(AccountEndpoint):
    def get(self, request: Request, id: UUID) -> Response:
        """Return the plan, the current month's usage, the ceilings and the pause state."""
        return self.serialize_response(
            get_spend_summary(require_account(self.load_billing_organization(id)))
        )

    @extend_schema(request=SpendChangeSerializer, responses=SpendSerializer)
    @transaction.atomic
    def patch(self, request: Request, id: UUID) -> Response:
        """Update ceilings or billing details. A null ceiling resets to the plan's limit."""
        organization, actor = self.load_billing_organization(id), self.caller.actor
        changes = self.parse_input(SpendChangeSerializer, partial=True)
        details = changes.pop("billing_details", None)
        account = set_ceilings(organization, changes, actor=actor)
        if details is not None:
            account = set_billing_details(organization, details, actor=actor)
        return self.serialize_response(get_spend_summary(account))


class BreakdownEndpoint(AccountEndpoint):
    serializer_class = BreakdownSerializer

    @extend_schema(parameters=[OpenApiParameter("month", description="Such as 2027-01.")])
    def get(self, request: Request, id: UUID) -> Response:
        """Return usage in `month` (default: current) by day, agent, project, model and user."""
        organization = self.load_billing_organization(id)
        month = parse_month(request.query_params.get("month", ""))
        return self.serialize_response(build_month_breakdown(organization.id, month))

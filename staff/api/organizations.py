"""Staff API for organizations, plans and margins."""

from datetime import date
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.utils import timezone
from drf_spectacular.utils import OpenApiExample, extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.staff import StaffViewSet
from accounts.models import Organization
from agents.controls.pauses import MAX_REASON_LENGTH, pause_spend, resume_spend
from billing.api.spend import SpendPauseSerializer
from billing.charges import truncate_to_month
from billing.margins import compute_margins
from billing.models import Plan
from billing.onboarding import onboard_organization, update_organization
from common.api.idempotency import idempotent
from common.api.serializers import ModelSerializer, Serializer

PLAN_ID = "6f1c1f0e-2a7b-4d0c-8a55-0d9c3b7e4a21"


def _add_request_example(value: dict[str, Any]) -> Any:
    return extend_schema_serializer(examples=[OpenApiExample("Example", value, request_only=True)])


def _build_decimal_field(help_text: str = "") -> serializers.DecimalField:
    return serializers.DecimalField(None, None, help_text=help_text)


class StaffPlanSerializer(ModelSerializer[Plan]):
    allowed_models = serializers.StringRelatedField(many=True, help_text="Empty allows all.")  # type: ignore[var-annotated]

    class Meta:
        model = Plan
        fields = "__all__"


class StaffOrganizationSerializer(ModelSerializer[Organization]):
    plan = serializers.UUIDField(source="account.plan_id", allow_null=True)
    plan_name = serializers.CharField(source="account.plan.name", allow_null=True)
    pauses = SpendPauseSerializer(
        source="account.pauses",
        many=True,
        allow_null=True,
        help_text="The active staff and owner pauses. Null without a plan.",
    )
    paused_at = serializers.DateTimeField(
        source="account.primary_pause.paused_at",
        allow_null=True,
        help_text="From the first item of `pauses`.",
    )
    pause_reason = serializers.CharField(
        source="account.primary_pause.reason",
        allow_null=True,
        allow_blank=True,
        default="",
        help_text="From the first item of `pauses`.",
    )

    class Meta:
        model = Organization
        fields = [
            "id",
            "name",
            "runtime_enabled",
            "plan",
            "plan_name",
            "pauses",
            "paused_at",
            "pause_reason",
            "created_at",
        ]


class OnboardedOrganizationSerializer(StaffOrganizationSerializer):
    invitation_url = serializers.CharField(help_text="For the owner. Returned only once.")

    class Meta(StaffOrganizationSerializer.Meta):
        fields = [*StaffOrganizationSerializer.Meta.fields, "invitation_url"]


@_add_request_example({"name": "Newsroom", "plan": PLAN_ID, "owner_email": "owner@example.com"})
class OnboardingSerializer(Serializer):
    name = serializers.CharField(max_length=200)
    plan = serializers.UUIDField()
    owner_email = serializers.EmailField(max_length=254)
    runtime_enabled = serializers.BooleanField(default=True)

    def validate_plan(self, id: UUID) -> Plan:
        if plan := Plan.objects.filter(id=id).first():
            return plan
        raise ValidationError(f"No plan has the ID {id}. GET staff/plans/ lists the plans.")


@_add_request_example({"plan": PLAN_ID, "reason": "They upgraded."})
class OrganizationChangeSerializer(OnboardingSerializer):
    owner_email = None  # type: ignore[assignment]
    reason = serializers.CharField(
        max_length=MAX_REASON_LENGTH, allow_blank=True, help_text="The reason for a plan change."
    )


@_add_request_example({"reason": "The last invoice is unpaid."})
class StaffReasonSerializer(Serializer):
    reason = serializers.CharField(max_length=MAX_REASON_LENGTH, allow_blank=True, default="")


class MarginQuerySerializer(serializers.Serializer[Any]):
    month = serializers.RegexField(
        r"^2[0-9]{3}-(0[1-9]|1[0-2])$",
        required=False,
        help_text="In UTC, such as 2027-01. Defaults to the current month.",
        error_messages={"invalid": "Use the format YYYY-MM, such as 2027-01."},
    )


class MarginSerializer(Serializer):
    organization = serializers.UUIDField(source="organization.id")
    name = serializers.CharField(source="organization.name")
    month = serializers.DateField()
    currency = serializers.CharField()
    tokens = serializers.IntegerField()
    sandbox_seconds = _build_decimal_field()
    credits = _build_decimal_field()
    cost = _build_decimal_field("The value of the credits in `currency`.")
    revenue = _build_decimal_field("The invoice before tax or, until it is issued, its preview.")
    lost_call_cost = _build_decimal_field(
        "The part of `cost` that is for calls that no run received."
    )
    margin = _build_decimal_field("`revenue` minus `cost`.")
    invoiced = serializers.BooleanField()


class StaffPlanViewSet(ListModelMixin, StaffViewSet[Plan]):
    """The plans that can be assigned to an organization."""

    queryset = Plan.objects.prefetch_related("allowed_models")
    serializer_class = StaffPlanSerializer


class StaffOrganizationViewSet(ListModelMixin, RetrieveModelMixin, StaffViewSet[Organization]):
    """All organizations in the installation."""

    queryset = Organization.objects.select_related("account__plan")
    serializer_class = StaffOrganizationSerializer
    filterset_fields = ["name"]

    @extend_schema(request=OnboardingSerializer, responses={201: OnboardedOrganizationSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """Create an organization, assign its `plan` and send an invitation to `owner_email`."""
        organization: Any
        organization, invitation_url = onboard_organization(
            **self.parse_input(OnboardingSerializer), actor=self.actor
        )
        organization.invitation_url = invitation_url
        return Response(OnboardedOrganizationSerializer(organization).data, 201)

    @extend_schema(request=OrganizationChangeSerializer)
    def partial_update(self, request: Request, id: UUID) -> Response:
        """Update `name`, `runtime_enabled` or `plan`. A plan change takes effect immediately."""
        changes = self.parse_input(OrganizationChangeSerializer, partial=True)
        update_organization(self.get_object(), **changes, actor=self.actor)
        return self.serialize_response(self.get_object())

    @extend_schema(request=StaffReasonSerializer)
    @action(["POST"], detail=True, url_path="pause", url_name="pause")
    def pause_spend(self, request: Request, id: UUID) -> Response:
        """Pause the organization's spend, with a `reason`. Only staff can lift this pause."""
        pause_spend(self.get_object(), **self.parse_input(StaffReasonSerializer), actor=self.actor)
        return self.serialize_response(self.get_object())

    @extend_schema(request=StaffReasonSerializer)
    @action(["POST"], detail=True, url_path="resume", url_name="resume")
    def resume_spend(self, request: Request, id: UUID) -> Response:
        """Lift the staff pause. A pause set by an owner remains in effect."""
        resume_spend(self.get_object(), **self.parse_input(StaffReasonSerializer), actor=self.actor)
        return self.serialize_response(self.get_object())


class MarginViewSet(StaffViewSet[Organization]):
    queryset = Organization.objects.all()
    serializer_class = MarginSerializer

    @extend_schema(parameters=[MarginQuerySerializer])
    def list(self, request: Request) -> Response:
        """List each organization's cost, revenue and margin for `month`."""
        month = current_month = truncate_to_month(timezone.now())
        if requested_month := self.parse_input(
            MarginQuerySerializer, data=request.query_params
        ).get("month"):
            month = date.fromisoformat(f"{requested_month}-01")
        if month > current_month:
            raise ValidationError({"month": f"{requested_month} is in the future."})
        margins = compute_margins(self.paginate_queryset(self.get_queryset()) or [], month)
        return self.get_paginated_response(MarginSerializer(margins, many=True).data)

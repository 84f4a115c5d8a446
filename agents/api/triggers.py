"""Read-only API for schedules and subscriptions. Both derive from the agent's definition."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.base import GuardedViewSet
from accounts.models import Permission
from agents.cron import Cron, validate_cron
from agents.models import Schedule, Subscription
from common.api.serializers import ModelSerializer, Serializer


class PreviewQuerySerializer(Serializer):
    schedule = serializers.CharField(source="expression", max_length=200)
    timezone = serializers.CharField(source="zone", max_length=64, default="UTC")


class CronSerializer(PreviewQuerySerializer):
    words = serializers.CharField(source="description", read_only=True)
    next_slots = serializers.SerializerMethodField(
        help_text="The next five fire times, in `timezone`."
    )

    def get_next_slots(self, cron: Cron) -> list[str]:
        return [fire_time.isoformat() for fire_time in cron.next_fire_times]


class ScheduleSerializer(ModelSerializer[Schedule]):
    schedule = serializers.CharField(source="cron_expression")
    words = serializers.CharField(source="cron.description")
    next_slots = serializers.SerializerMethodField(
        help_text="The next five fire times, in `timezone`."
    )

    class Meta:
        model = Schedule
        fields = [
            *("id", "agent", "schedule", "timezone", "words", "next_slots"),
            *("next_slot", "last_slot", "missed_count", "last_missed_slot"),
        ]
        extra_kwargs = {
            "next_slot": {"source": "next_fire_time"},
            "last_slot": {"source": "last_fire_time"},
            "last_missed_slot": {"source": "last_missed_fire_time"},
        }

    def get_next_slots(self, schedule: Schedule) -> list[str]:
        return CronSerializer().get_next_slots(schedule.cron) if schedule.next_fire_time else []


class SubscriptionSerializer(ModelSerializer[Subscription]):
    events = serializers.ListField(source="agent.version.events", child=serializers.CharField())
    stream = serializers.CharField()
    lag = serializers.IntegerField(help_text="The number of unprocessed events.")

    class Meta:
        model = Subscription
        fields = ["id", "project", "agent", "events", "stream", "cursor", "lag", "moved_at"]
        extra_kwargs = {"moved_at": {"source": "cursor_updated_at"}}


class ScheduleViewSet(ListModelMixin, RetrieveModelMixin, GuardedViewSet[Schedule]):
    """An agent's schedule, with its description and its upcoming and missed fire times."""

    queryset = Schedule.objects.exclude(cron_expression="").select_related(
        "agent__project__organization"
    )
    serializer_class = ScheduleSerializer
    filterset_fields = ["agent"]
    scope_path = "agent__project"
    read_permission = Permission.AGENT_READ

    @extend_schema(parameters=[PreviewQuerySerializer], responses=CronSerializer)
    @action(["GET"], detail=False, url_path="preview")
    def preview_schedule(self, request: Request) -> Response:
        """Validate a cron expression, and return its description and next five fire times."""
        self._require_list_access(self.read_permission)
        query = self.parse_input(PreviewQuerySerializer, data=request.query_params)
        return Response(CronSerializer(validate_cron(query["expression"], query["zone"])).data)


class SubscriptionViewSet(ListModelMixin, RetrieveModelMixin, GuardedViewSet[Subscription]):
    """An agent's cursor in its project's event stream."""

    queryset = Subscription.objects.select_related(
        "project__organization", "project__stream", "agent__version"
    ).defer("agent__version__prompt", "agent__version__code")
    serializer_class = SubscriptionSerializer
    filterset_fields = ["project", "agent"]
    read_permission = Permission.AGENT_READ

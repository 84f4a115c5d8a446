"""API for sandbox profiles."""

from django.db.models import QuerySet
from rest_framework.mixins import ListModelMixin

from accounts.api.base import ViewSet
from accounts.models import Permission
from agents.models import SandboxProfile
from common.api.serializers import ModelSerializer


class SandboxProfileSerializer(ModelSerializer[SandboxProfile]):
    class Meta:
        model = SandboxProfile
        fields = ["name", "description", "memory_mb", "cpus", "disk_mb", "processes", "hour_rate"]


class SandboxProfileViewSet(ListModelMixin, ViewSet[SandboxProfile]):
    """The valid values of an agent's `sandbox_profile`."""

    queryset = SandboxProfile.objects.filter(offered=True)
    serializer_class = SandboxProfileSerializer
    ordering = "name"

    def filter_queryset(self, queryset: QuerySet[SandboxProfile]) -> QuerySet[SandboxProfile]:  # type: ignore[override]
        self.load_project(self.kwargs["project_id"], Permission.AGENT_READ)
        return queryset

"""Base class of the staff API's viewsets."""

from dataclasses import replace
from typing import Any

from django.db.models import Model
from rest_framework.request import Request

from accounts.access import require_staff
from accounts.api.base import ViewSet
from audit.actors import Actor, ActorKind


class StaffViewSet[Row: Model](ViewSet[Row]):
    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        require_staff(self.caller)

    @property
    def actor(self) -> Actor:
        return replace(self.caller.actor, kind=ActorKind.STAFF)

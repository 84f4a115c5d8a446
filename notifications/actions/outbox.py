"""Enqueues notifications as outbox rows, in the transaction of the change that they report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from notifications.models import Delivery, NotificationEndpoint, Topic


@dataclass(frozen=True)
class Notification:
    topic: Topic
    project_id: UUID | None
    build_payload: Callable[[], dict[str, Any]]
    """Called only if an endpoint subscribes to the topic."""


def enqueue_notifications(organization_id: UUID, notifications: Sequence[Notification]) -> None:
    if not notifications:
        return
    endpoints = NotificationEndpoint.objects.filter(
        organization=organization_id, enabled=True
    ).values_list("id", "project", "topics")
    Delivery.objects.bulk_create(
        Delivery(
            endpoint_id=id,
            topic=notification.topic,
            data={"organization": str(organization_id), **notification.build_payload()},
        )
        for notification in notifications
        for id, project_id, topics in endpoints
        if notification.topic in topics and project_id in (None, notification.project_id)
    )

"""Manages notification endpoints."""

import base64
import secrets
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from accounts.access import Caller, filter_organizations, filter_projects, require_permission
from accounts.actions.members import Scope, get_organization
from accounts.models import Organization, Permission, Project
from audit.actors import Actor
from audit.trail import record_entry
from common.errors import ConflictError
from common.outbound import OutboundBlockedError, parse_url
from common.secrets import encrypt
from common.text import truncate_text
from notifications.models import (
    BILLING_TOPICS,
    TEST_TOPIC,
    Delivery,
    DeliveryState,
    NotificationEndpoint,
    Topic,
)

MAX_ENDPOINTS = 20
"""The limit per project, and for the organization-wide endpoints of an organization."""


def require_manager(caller: Caller, scope: Scope) -> None:
    """Require ATTENTION_APPROVE on `scope`, and BILLING_MANAGE if it is an organization.

    Organization-wide endpoints can subscribe to billing topics.
    """
    require_permission(caller, Permission.ATTENTION_APPROVE, scope)
    if isinstance(scope, Organization):
        require_permission(caller, Permission.BILLING_MANAGE, scope)


def list_endpoints(caller: Caller) -> QuerySet[NotificationEndpoint]:
    organizations = filter_organizations(caller, Permission.ATTENTION_APPROVE)
    organizations &= filter_organizations(caller, Permission.BILLING_MANAGE)
    projects = filter_projects(caller, Permission.ATTENTION_APPROVE)
    return NotificationEndpoint.objects.filter(
        Q(project__in=projects) | Q(project=None, organization__in=organizations)
    )


@transaction.atomic
def create_endpoint(
    scope: Scope, *, actor: Actor, **fields: Any
) -> tuple[NotificationEndpoint, str]:
    """Return the new endpoint and its signing secret, which cannot be retrieved later."""
    organization, project = get_organization(scope), scope if isinstance(scope, Project) else None
    if (
        NotificationEndpoint.objects.filter(organization=organization, project=project).count()
        >= MAX_ENDPOINTS
    ):
        raise ConflictError(
            f"{scope} has the maximum of {MAX_ENDPOINTS} notification endpoints. Delete one first."
        )
    endpoint = NotificationEndpoint(organization=organization, project=project)
    _assign_fields(endpoint, fields)
    secret = _generate_secret(endpoint)
    endpoint.save()
    _record_audit_entry(endpoint, "receiver.created", actor)
    return endpoint, secret


@transaction.atomic
def edit_endpoint(endpoint: NotificationEndpoint, *, actor: Actor, **fields: Any) -> None:
    """Change any of `name`, `url`, `topics` and `enabled`."""
    endpoint.save(update_fields=_assign_fields(endpoint, fields))
    _record_audit_entry(endpoint, "receiver.changed", actor)


@transaction.atomic
def replace_secret(endpoint: NotificationEndpoint, *, actor: Actor) -> str:
    secret = _generate_secret(endpoint)
    endpoint.save(update_fields=["encrypted_secret"])
    _record_audit_entry(endpoint, "receiver.secret_replaced", actor)
    return secret


@transaction.atomic
def delete_endpoint(endpoint: NotificationEndpoint, *, actor: Actor) -> None:
    NotificationEndpoint.objects.filter(id=endpoint.id).delete()
    _record_audit_entry(endpoint, "receiver.deleted", actor)


def enqueue_test_delivery(endpoint: NotificationEndpoint) -> Delivery:
    """Enqueue a test delivery for `endpoint`. It is attempted once, without retries."""
    if not endpoint.enabled:
        raise ConflictError("This notification endpoint is disabled. Enable it first.")
    if endpoint.deliveries.filter(topic=TEST_TOPIC, due_at__isnull=False).exists():
        raise ConflictError("A test notification is already pending.")
    data = {
        "organization": str(endpoint.organization_id),
        "summary": f"This is a test of {endpoint.name}, from Corral.",
        "url": f"{settings.PUBLIC_URL}/notifications/{endpoint.id}/",
    }
    return endpoint.deliveries.create(topic=TEST_TOPIC, data=data)


def retry_delivery(delivery: Delivery) -> None:
    """Make `delivery` due now, whether it is in backoff or has exhausted its retries."""
    undelivered = Delivery.objects.filter(id=delivery.id).exclude(state=DeliveryState.DELIVERED)
    if not undelivered.update(state=DeliveryState.PENDING, due_at=timezone.now()):
        raise ConflictError("This notification has already been delivered.")
    delivery.refresh_from_db()


def _assign_fields(endpoint: NotificationEndpoint, fields: dict[str, Any]) -> list[str]:
    """Set and validate `fields` on `endpoint`, and return the model field names to save."""
    if "url" in fields:
        url = fields.pop("url")
        try:
            fields["host"] = truncate_text(parse_url(url).raw_host.decode(), 255)
        except OutboundBlockedError as error:
            raise ValidationError({"url": str(error)}) from None
        fields["encrypted_url"] = encrypt(url)
    if "topics" in fields:
        fields["topics"] = [topic for topic in Topic.values if topic in fields["topics"]]
    for name, value in fields.items():
        setattr(endpoint, name, value)
    endpoint.clean_fields(exclude=["encrypted_secret"])
    if endpoint.project_id and BILLING_TOPICS.intersection(endpoint.topics):
        message = "Only an organization-wide endpoint can receive spend and invoice events."
        raise ValidationError({"topics": message})
    return list(fields)


def _generate_secret(endpoint: NotificationEndpoint) -> str:
    secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
    endpoint.encrypted_secret = encrypt(secret)
    return secret


def _record_audit_entry(endpoint: NotificationEndpoint, action: str, actor: Actor) -> None:
    record_entry(
        endpoint.organization_id,
        action,
        actor=actor,
        receiver=endpoint.id,
        name=endpoint.name,
        project=endpoint.project_id,
        host=endpoint.host,
        topics=endpoint.topics,
        enabled=endpoint.enabled,
    )

"""Manages incoming webhooks and converts their deliveries to events."""

import base64
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.utils import timezone

from accounts.models import Project
from agents.event_filters import TYPE_PATTERN, list_values_at_path, validate_custom_type
from agents.models import Webhook, WebhookScheme
from agents.triggers.events import add_events
from agents.triggers.webhook_signatures import verify_delivery
from audit.actors import Actor
from audit.trail import record_entry
from common.db.jsontext import validate_json
from common.errors import ConflictError
from common.json_limits import JSONLimitError, parse_json
from common.secrets import DecryptionError, decrypt, encrypt, hash_token
from common.text import make_printable, truncate_text
from content.models import Event, EventSource

EDITABLE_FIELDS = (
    "name",
    "enabled",
    "scheme",
    "header",
    "event_type",
    "type_field",
    "subject_field",
)
SECRET_PATTERN = re.compile("[!-~]{16,500}")
SECRET_PREFIX = "whsec_"
DEFAULT_TYPE_FIELDS: dict[str, tuple[str, ...]] = {
    WebhookScheme.STRIPE: ("type",),
    WebhookScheme.SLACK: ("event.type", "type", "command"),
}
"""Used when `type_field` is empty. The first field that the body has applies."""
EVENT_ID_FIELDS: dict[str, str] = {WebhookScheme.STRIPE: "id", WebhookScheme.SLACK: "event_id"}
"""These senders re-sign each retry, so only a body field can identify a duplicate."""
DISABLED_MESSAGE = "This webhook is disabled."
MAX_NAME_LENGTH = 200
MAX_FORM_FIELDS = 1000


@dataclass(frozen=True)
class DeliveryResult:
    event: Event | None = None
    """None for a duplicate, and for a request that only verifies the URL."""
    challenge: str | None = None
    """The value that Slack's URL verification expects in the response."""
    expects_empty_response: bool = False
    """Slack shows the response to a command or an interaction to its user."""


@transaction.atomic
def create_webhook(
    project: Project, settings: Mapping[str, Any], secret: str = "", *, actor: Actor
) -> tuple[Webhook, str]:
    """Return the new webhook and its secret, which is generated if `secret` is empty."""
    webhook, secret = Webhook(project=project), secret.strip() or _generate_secret()
    _save_webhook(webhook, settings, secret)
    _record_audit_entry(webhook, "webhook.created", actor)
    return webhook, secret


@transaction.atomic
def edit_webhook(webhook: Webhook, changes: Mapping[str, Any], *, actor: Actor) -> Webhook:
    webhook = _lock_webhook(webhook)
    if changed_fields := [
        name for name, value in changes.items() if value != getattr(webhook, name)
    ]:
        _save_webhook(webhook, changes, decrypt(webhook.encrypted_secret))
        _record_audit_entry(webhook, "webhook.edited", actor, changed=changed_fields)
    return webhook


@transaction.atomic
def replace_secret(webhook: Webhook, secret: str = "", *, actor: Actor) -> str:
    """Store and return `secret`, or a generated one. The old secret is invalid immediately."""
    secret = secret.strip() or _generate_secret()
    _save_webhook(_lock_webhook(webhook), {}, secret)
    _record_audit_entry(webhook, "webhook.secret_replaced", actor)
    return secret


@transaction.atomic
def delete_webhook(webhook: Webhook, *, actor: Actor) -> None:
    Webhook.objects.filter(id=webhook.id).delete()
    _record_audit_entry(webhook, "webhook.deleted", actor)


def receive_delivery(webhook: Webhook, headers: Mapping[str, str], body: bytes) -> DeliveryResult:
    """Verify a delivery and add its event. `headers` is case-insensitive."""
    row = Webhook.objects.filter(id=webhook.id)
    try:
        delivery_id = verify_delivery(webhook, headers, body)
        if not webhook.enabled:
            raise ConflictError(DISABLED_MESSAGE)
        result = _process_delivery(webhook, headers, body, delivery_id)
    except (PermissionDenied, ConflictError, ValidationError, DecryptionError) as error:
        message = " ".join(error.messages) if isinstance(error, ValidationError) else str(error)
        row.update(rejected_at=timezone.now(), rejection_reason=truncate_text(message, 500))
        raise
    row.update(accepted_at=timezone.now())
    return result


def _process_delivery(
    webhook: Webhook, headers: Mapping[str, str], body: bytes, delivery_id: str
) -> DeliveryResult:
    is_slack = webhook.scheme == WebhookScheme.SLACK
    is_slack_form = is_slack and bool(re.match(rb"\w+=", body))
    data = _read_body(body, is_form=is_slack_form or body.startswith(b"payload="))
    if is_slack and list_values_at_path(data, "type") == ["url_verification"]:
        return DeliveryResult(challenge="".join(list_values_at_path(data, "challenge")))
    if is_slack_form and list_values_at_path(data, "ssl_check"):
        return DeliveryResult(expects_empty_response=True)
    events = add_events(webhook.project_id, [_build_event(webhook, headers, data, delivery_id)])
    return DeliveryResult(events[0] if events else None, expects_empty_response=is_slack_form)


def _read_body(body: bytes, *, is_form: bool) -> Any:
    """Parse `body` as JSON or, if `is_form`, as a form.

    For a form, return the JSON in its `payload` field if present, or else its fields.
    """
    try:
        if is_form:
            fields = dict(parse_qsl(body.decode(), True, max_num_fields=MAX_FORM_FIELDS))
            data = parse_json(fields["payload"]) if "payload" in fields else fields
        else:
            data = parse_json(body)
    except JSONLimitError as error:
        raise ValidationError(f"The body {error}.") from None
    except ValueError as error:
        raise ValidationError(f"The body is not JSON. {error}.") from None
    validate_json(data)
    return data


def _build_event(
    webhook: Webhook, headers: Mapping[str, str], data: Any, delivery_id: str
) -> Event:
    subtypes = [headers.get("X-GitHub-Event", "")] if webhook.scheme == WebhookScheme.GITHUB else []
    paths = [webhook.type_field] if webhook.type_field else DEFAULT_TYPE_FIELDS.get(webhook.scheme)
    subtypes += [text for path in paths or () for text in list_values_at_path(data, path)][:1]
    subtypes = [
        segment for subtype in subtypes if (segment := "_".join(TYPE_PATTERN.findall(subtype)))
    ]
    if webhook.pattern != webhook.event_type:
        subtypes = subtypes or ["other"]
    type = ".".join([webhook.event_type, *subtypes])
    validate_custom_type(type)
    subject = "".join(list_values_at_path(data, webhook.subject_field)[:1])
    if len(subject) > MAX_NAME_LENGTH or subject != make_printable(subject):
        # Hash it, because truncation could make two subjects collide.
        subject = hash_token(ascii(subject))
    key = "".join(list_values_at_path(data, EVENT_ID_FIELDS.get(webhook.scheme, ""))) or delivery_id
    return Event(
        source=EventSource.WEBHOOK,
        type=type[:MAX_NAME_LENGTH],
        subject=subject,
        data=data,
        sender=f"The webhook {webhook.name}",
        delivery_key=key and f"{webhook.id}:{hash_token(key)}",
    )


def _generate_secret() -> str:
    return SECRET_PREFIX + base64.b64encode(secrets.token_bytes(24)).decode()


def _validate_secret(secret: str, scheme: str) -> None:
    if not SECRET_PATTERN.fullmatch(secret):
        message = "The secret must have 16 to 500 ASCII characters and no spaces."
        raise ValidationError({"secret": message})
    key = secret.removeprefix(SECRET_PREFIX).rstrip("=")
    is_key = re.fullmatch("[A-Za-z0-9+/]{22,}", key) and len(key) % 4 != 1
    if scheme == WebhookScheme.STANDARD and not is_key:
        message = (
            f"A Standard Webhooks secret must be {SECRET_PREFIX} followed by at least 16 bytes in "
            "base64."
        )
        raise ValidationError({"secret": message})


def _save_webhook(webhook: Webhook, settings: Mapping[str, Any], secret: str) -> None:
    for name, value in settings.items():
        setattr(webhook, name, value)
    _validate_secret(secret, webhook.scheme)
    webhook.encrypted_secret = encrypt(secret)
    webhook.full_clean(validate_unique=False, validate_constraints=False)
    webhook.save()


def _lock_webhook(webhook: Webhook) -> Webhook:
    if locked := Webhook.objects.select_for_update().filter(id=webhook.id).first():
        return locked
    raise ConflictError("This webhook has been deleted.")


def _record_audit_entry(webhook: Webhook, action: str, actor: Actor, **data: Any) -> None:
    record_entry(
        webhook.project.organization_id,
        action,
        actor=actor,
        webhook=webhook.id,
        name=webhook.name,
        **data,
    )

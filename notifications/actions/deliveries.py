"""Sends outbox deliveries, using one thread per endpoint so that endpoints are isolated."""

import html
import logging
import threading
from collections import Counter
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.db.models import Exists, OuterRef
from django.utils import timezone
from standardwebhooks import Webhook

from audit.actors import SYSTEM
from common.db.jsontext import dump_json
from common.outbound import (
    OutboundBlockedError,
    OutboundError,
    OutboundSession,
    Response,
    send_http_request,
)
from common.secrets import decrypt
from notifications.actions.endpoints import edit_endpoint
from notifications.models import (
    TEST_TOPIC,
    Delivery,
    DeliveryState,
    NotificationEndpoint,
    NotificationFormat,
)

log = logging.getLogger(__name__)

RESPONSE_TIMEOUT_SECONDS = 15
BACKOFF_SECONDS = (5, 60, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600, 10 * 3600)
MAX_RETRY_AFTER_SECONDS = 3600
TIME_SLICE = timedelta(seconds=20)
LEASE_DURATION = timedelta(seconds=60)
"""Exceeds TIME_SLICE plus one response timeout. Bounds the delay after a sender crashes."""
MAX_THREADS, MAX_THREADS_PER_ORGANIZATION = 200, 40
RETENTION_PERIOD = timedelta(days=30)

_sender_threads: dict[threading.Thread, UUID] = {}
_lock = threading.Lock()


def start_deliveries() -> list[threading.Thread]:
    """Start and return a sender thread for each unleased endpoint that has due deliveries."""
    now, started_threads = timezone.now(), []
    due_deliveries = Delivery.objects.filter(endpoint=OuterRef("id"), due_at__lte=now)
    available_endpoints = NotificationEndpoint.objects.filter(enabled=True, available_at__lte=now)
    with _lock:
        for finished_thread in [thread for thread in _sender_threads if not thread.is_alive()]:
            del _sender_threads[finished_thread]
        thread_counts = Counter(_sender_threads.values())
        pending_endpoints = (
            available_endpoints.filter(Exists(due_deliveries))
            .order_by("available_at")
            .values_list("id", "organization")
        )
        for id, organization_id in pending_endpoints:
            has_capacity = (
                len(_sender_threads) < MAX_THREADS
                and thread_counts[organization_id] < MAX_THREADS_PER_ORGANIZATION
            )
            if has_capacity and available_endpoints.filter(id=id).update(
                available_at=now + LEASE_DURATION
            ):
                started_threads.append(
                    threading.Thread(target=_send_due_deliveries, args=[id, now], daemon=True)
                )
                started_threads[-1].start()
                _sender_threads[started_threads[-1]] = organization_id
                thread_counts[organization_id] += 1
    return started_threads


def delete_old_deliveries() -> None:
    expired_deliveries = Delivery.objects.filter(created_at__lt=timezone.now() - RETENTION_PERIOD)
    Delivery.objects.filter(id__in=expired_deliveries.values("id")[:5000]).delete()


def _send_due_deliveries(endpoint_id: UUID, started_at: datetime) -> None:
    due_deliveries = Delivery.objects.filter(endpoint=endpoint_id, endpoint__enabled=True)
    due_deliveries = due_deliveries.select_related("endpoint").order_by("due_at")
    try:
        retry_after = timedelta()
        while not retry_after and (now := timezone.now()) < started_at + TIME_SLICE:
            if (delivery := due_deliveries.filter(due_at__lte=now).first()) is None:
                break
            retry_after = _attempt_delivery(delivery)
        leased_endpoint = NotificationEndpoint.objects.filter(
            id=endpoint_id, available_at=started_at + LEASE_DURATION
        )
        leased_endpoint.update(available_at=timezone.now() + retry_after)
    except Exception:
        log.exception("A delivery attempt raised an unexpected error.")
    finally:
        connection.close()


def _attempt_delivery(delivery: Delivery) -> timedelta:
    """Send `delivery` once and record the result. Return the endpoint's Retry-After delay."""
    delivery_row, attempt_count = Delivery.objects.filter(id=delivery.id), delivery.attempt_count
    delivery_row.update(attempt_count=attempt_count + 1, last_attempted_at=timezone.now())
    connection.close()
    is_last_attempt = attempt_count >= len(BACKOFF_SECONDS) or delivery.topic == TEST_TOPIC
    status, retry_after = None, timedelta()
    try:
        response = _post_delivery(delivery)
    except (OutboundError, ImproperlyConfigured) as error:
        error_message, is_last_attempt = (
            str(error),
            is_last_attempt or isinstance(error, OutboundBlockedError),
        )
    else:
        status, retry_after = response.status, _parse_retry_after(response)
        error_message = (
            "" if 200 <= status < 300 else f"{delivery.endpoint.host} returned HTTP {status}."
        )
    if status == 410:
        error_message, is_last_attempt = (
            f"{error_message} The notification endpoint was disabled.",
            True,
        )
        edit_endpoint(delivery.endpoint, enabled=False, actor=SYSTEM)

    state, due_at = DeliveryState.FAILED if error_message else DeliveryState.DELIVERED, None
    if error_message and not is_last_attempt:
        state = DeliveryState.PENDING
        due_at = timezone.now() + timedelta(seconds=BACKOFF_SECONDS[attempt_count])
    delivery_row.update(state=state, due_at=due_at, status_code=status, last_error=error_message)
    return retry_after


def _post_delivery(delivery: Delivery) -> Response:
    endpoint, now, id = delivery.endpoint, timezone.now(), str(delivery.id)
    build_payload = (
        _build_slack_payload
        if endpoint.format == NotificationFormat.SLACK
        else _build_webhook_payload
    )
    body = dump_json(build_payload(delivery))
    headers = {
        "Content-Type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(decrypt(endpoint.encrypted_secret)).sign(id, now, body),
    }
    url = decrypt(endpoint.encrypted_url)
    with OutboundSession(RESPONSE_TIMEOUT_SECONDS) as session:
        return send_http_request(
            session, "POST", url, headers=headers, body=body.encode(), max_bytes=1024
        )


def _parse_retry_after(response: Response) -> timedelta:
    if response.status not in (429, 503):
        return timedelta()
    header_value = response.headers.get("Retry-After", "")[:9]
    return timedelta(
        seconds=min(int(header_value), MAX_RETRY_AFTER_SECONDS) if header_value.isdecimal() else 5
    )


def _build_webhook_payload(delivery: Delivery) -> dict[str, Any]:
    timestamp = delivery.created_at.isoformat()
    return {"type": delivery.topic, "timestamp": timestamp, "data": delivery.data}


def _build_slack_payload(delivery: Delivery) -> dict[str, Any]:
    """Return a Slack message, escaped so that names cannot add formatting, links or mentions.

    Slack-compatible servers treat a bare @ as a mention.
    """
    text = html.escape(delivery.data["summary"], quote=False).replace("@", "@\N{ZERO WIDTH SPACE}")
    link = {"type": "mrkdwn", "text": f"<{delivery.data['url']}|Open in Corral>"}
    return {
        "text": text,
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": [
            {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}},
            {"type": "context", "elements": [link]},
        ],
    }

"""Authentication of incoming webhook deliveries, with one verifier per scheme."""

import hmac
import re
from collections.abc import Iterable, Mapping

import standardwebhooks
from django.core.exceptions import PermissionDenied
from django.utils import timezone

from agents.models import Webhook, WebhookScheme
from common.secrets import decrypt, hash_token

TIMESTAMP_TOLERANCE_SECONDS = 300


def verify_delivery(webhook: Webhook, headers: Mapping[str, str], body: bytes) -> str:
    """Return the delivery id in `headers`, or "". Raise PermissionDenied if verification fails."""
    secret = decrypt(webhook.encrypted_secret)
    match webhook.scheme:
        case WebhookScheme.STANDARD:
            return _verify_standard(secret, headers, body)
        case WebhookScheme.GITHUB:
            signature = f"sha256={_compute_hmac(secret, body)}"
            _require_header(headers, "X-Hub-Signature-256", signature)
            return headers.get("X-GitHub-Delivery") or signature
        case WebhookScheme.STRIPE:
            return _verify_stripe(secret, headers, body)
        case WebhookScheme.SLACK:
            return _verify_slack(secret, headers, body)
        case _:
            _require_header(headers, webhook.header, secret, f"Bearer {secret}")
            return headers.get("Idempotency-Key") or headers.get("Webhook-Id", "")


def _verify_standard(secret: str, headers: Mapping[str, str], body: bytes) -> str:
    # All three headers come from one prefix, so the returned id is always the signed one.
    prefix = "webhook" if "webhook-signature" in headers else "svix"
    signed_headers = {
        f"webhook-{name}": headers.get(f"{prefix}-{name}", "")
        for name in ("id", "timestamp", "signature")
    }
    try:
        standardwebhooks.Webhook(secret).verify(body, signed_headers, json_parse=False)
    except standardwebhooks.WebhookVerificationError as error:
        raise PermissionDenied(f"The signature is not valid. {error}.") from None
    return signed_headers["webhook-id"]


def _verify_stripe(secret: str, headers: Mapping[str, str], body: bytes) -> str:
    name = "Stripe-Signature"
    fields = [item.strip().partition("=") for item in _get_header(headers, name).split(",")]
    timestamp = next((value for key, _, value in fields if key == "t"), "")
    _validate_timestamp(name, timestamp)
    expected = _compute_hmac(secret, f"{timestamp}.".encode() + body)
    # While a secret is being rotated, Stripe sends one `v1` signature per active secret.
    if not _matches_any(expected, (value for key, _, value in fields if key == "v1")):
        raise PermissionDenied(f"The {name} header is invalid.")
    return expected


def _verify_slack(secret: str, headers: Mapping[str, str], body: bytes) -> str:
    name = "X-Slack-Request-Timestamp"
    timestamp = _get_header(headers, name)
    _validate_timestamp(name, timestamp)
    expected = "v0=" + _compute_hmac(secret, f"v0:{timestamp}:".encode() + body)
    _require_header(headers, "X-Slack-Signature", expected)
    return expected


def _validate_timestamp(header_name: str, timestamp: str) -> None:
    if not re.fullmatch("[0-9]{1,15}", timestamp):
        raise PermissionDenied(f"The {header_name} header has no Unix timestamp.")
    if abs(timezone.now().timestamp() - int(timestamp)) > TIMESTAMP_TOLERANCE_SECONDS:
        raise PermissionDenied(
            f"The timestamp {timestamp} in {header_name} is more than "
            f"{TIMESTAMP_TOLERANCE_SECONDS} seconds from the server's clock."
        )


def _compute_hmac(secret: str, message: bytes) -> str:
    return hmac.new(secret.encode(), message, "sha256").hexdigest()


def _get_header(headers: Mapping[str, str], name: str) -> str:
    if name not in headers:
        raise PermissionDenied(f"The {name} header is missing.")
    return headers[name]


def _require_header(headers: Mapping[str, str], name: str, *expected_values: str) -> None:
    if not _matches_any(_get_header(headers, name), expected_values):
        raise PermissionDenied(f"The {name} header is invalid.")


def _matches_any(value: str, candidates: Iterable[str]) -> bool:
    """Return True if `value` is in `candidates`, comparing digests to prevent timing leaks.

    The duration reveals neither content nor length.
    """
    digest = hash_token(value)
    return any(hmac.compare_digest(digest, hash_token(candidate)) for candidate in candidates)

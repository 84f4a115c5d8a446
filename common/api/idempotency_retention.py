"""Expiry of idempotency records. A separate module, so that workers need not import the API."""

from datetime import timedelta

from django.utils import timezone

from common.models import IdempotencyRecord

RETENTION_PERIOD = timedelta(hours=24)


def delete_expired_idempotency_records() -> None:
    IdempotencyRecord.objects.filter(created_at__lt=timezone.now() - RETENTION_PERIOD).delete()

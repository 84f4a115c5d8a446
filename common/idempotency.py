"""Stored results of requests that have an idempotency key, for both the API and the pages."""

import base64
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cryptography.fernet import Fernet
from django.core.files.uploadedfile import UploadedFile
from django.db import transaction
from django.utils.crypto import salted_hmac

from common.models import IdempotencyRecord


@dataclass(frozen=True)
class IdempotencyLock:
    is_new: bool
    matches_request: bool
    """False if the key was first used for a different request."""
    _row: IdempotencyRecord
    _cipher: Fernet

    def load_result(self) -> bytes:
        return self._cipher.decrypt(self._row.result_ciphertext)

    def save_result(self, result: bytes) -> None:
        self._row.result_ciphertext = self._cipher.encrypt(result).decode()
        self._row.save(update_fields=["result_ciphertext"])

    def release_key(self) -> None:
        self._row.delete()


@contextmanager
def lock_idempotency_key(user_id: Any, key: Any, request: Any) -> Iterator[IdempotencyLock]:
    """Open a transaction that owns `key`. A concurrent request with that key blocks until it ends.

    `key` and `request` are JSON values, which may contain uploaded files.
    """
    # A result can contain a new secret, so it is encrypted with `key`, which is never stored.
    cipher = Fernet(base64.urlsafe_b64encode(_compute_digest("seal", [user_id, key])))
    request_digest = _compute_digest("request", request).hex()
    with transaction.atomic():
        row, is_new = IdempotencyRecord.objects.get_or_create(
            digest=_compute_digest("key", [user_id, key]).hex(),
            defaults={"request_digest": request_digest},
        )
        yield IdempotencyLock(is_new, row.request_digest == request_digest, row, cipher)


def _compute_digest(purpose: str, value: Any) -> bytes:
    text = json.dumps(value, sort_keys=True, default=_serialize_value)
    return salted_hmac(f"idempotency.{purpose}", text, algorithm="sha256").digest()


def _serialize_value(value: Any) -> str:
    if not isinstance(value, UploadedFile):
        return str(value)
    digest = hashlib.sha256()
    for chunk in value.chunks():
        digest.update(chunk)
    value.seek(0)
    return f"{value.name} {digest.hexdigest()}"

"""Secrets at rest: hashed if Corral only verifies them, encrypted if it needs the plaintext."""

import base64
import hashlib

from cryptography.fernet import Fernet, InvalidToken
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from common.errors import ServiceUnavailableError


class DecryptionError(ImproperlyConfigured, ServiceUnavailableError):
    """A stored secret was encrypted with a key other than CORRAL_ENCRYPTION_KEY.

    A request that raises it gets status 503.
    """


def hash_token(token: str) -> str:
    """Return the SHA-256 of `token`. Tokens are long and random, so a fast hash suffices."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def encrypt(secret: str) -> str:
    return _build_cipher().encrypt(secret.encode()).decode() if secret else ""


def decrypt(ciphertext: str) -> str:
    try:
        return _build_cipher().decrypt(ciphertext).decode() if ciphertext else ""
    except InvalidToken:
        raise DecryptionError(
            "A stored secret cannot be decrypted with this CORRAL_ENCRYPTION_KEY. Restore the "
            "previous key, or enter the secret again."
        ) from None


def _build_cipher() -> Fernet:
    key = hashlib.sha256(settings.ENCRYPTION_KEY.encode()).digest()
    return Fernet(base64.urlsafe_b64encode(key))

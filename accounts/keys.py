"""Verifies that the encryption and audit keys match those used to write the database.

`corral prepare` records their fingerprints. Until then, keys are checked against stored data.
"""

from collections.abc import Iterator

from allauth.mfa.models import Authenticator
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.utils.crypto import salted_hmac

from audit.actors import SYSTEM
from audit.models import Entry
from audit.trail import INSTALLATION_ID, compute_signature, record_entry
from common.models import KeyFingerprint
from common.probes import Outage
from common.secrets import DecryptionError, decrypt

ENCRYPTION_KEY, AUDIT_KEY = KEY_VARIABLES = ("CORRAL_ENCRYPTION_KEY", "CORRAL_AUDIT_KEY")
AUDIT_SAMPLE_SIZE = 20


def check_keys() -> Outage | None:
    recorded = dict(KeyFingerprint.objects.values_list("variable", "digest"))
    fallbacks = {ENCRYPTION_KEY: _matches_stored_secrets, AUDIT_KEY: _matches_audit_entries}
    for variable, matches_data in fallbacks.items():
        digest = recorded.get(variable)
        if not (digest == _compute_fingerprint(variable) if digest else matches_data()):
            return Outage(
                "wrong_key",
                f"{variable} is not the key that the database was written with.",
                "Set it to the previous key, from keys.env or a backup. "
                f"If that key is lost, run `corral accept-key {variable}`.",
            )
    return None


def require_keys() -> None:
    if outage := check_keys():
        raise ImproperlyConfigured(f"{outage.summary} {outage.remedy}")


def record_key_fingerprints() -> None:
    """Record each fingerprint that is missing. Raise ImproperlyConfigured if a key is wrong."""
    require_keys()
    fingerprints = [KeyFingerprint(name, _compute_fingerprint(name)) for name in KEY_VARIABLES]
    KeyFingerprint.objects.bulk_create(fingerprints, ignore_conflicts=True)


@transaction.atomic
def accept_key(variable: str) -> None:
    """Make the current value of `variable` the expected key. Nothing is re-encrypted."""
    KeyFingerprint(variable, _compute_fingerprint(variable)).save()
    record_entry(INSTALLATION_ID, "key.accepted", actor=SYSTEM, name=variable)


def count_undecryptable_secrets() -> dict[str, int]:
    """Map the plural name of each affected model to its number of undecryptable secrets."""
    counts: dict[str, int] = {}
    for model_name, ciphertext in _list_ciphertexts():
        if not _can_decrypt(ciphertext):
            counts[model_name] = counts.get(model_name, 0) + 1
    return counts


def _compute_fingerprint(variable: str) -> str:
    key = getattr(settings, variable.removeprefix("CORRAL_"))
    return salted_hmac("corral.fingerprint", variable, key, algorithm="sha256").hexdigest()


def _matches_stored_secrets() -> bool:
    results = {_can_decrypt(ciphertext) for _, ciphertext in _list_ciphertexts()}
    return results != {False}


def _matches_audit_entries() -> bool:
    """Return True if a recent audit entry has a valid signature, or if there are no entries.

    One valid signature is sufficient, because `verify_audit` detects tampering.
    """
    entries = Entry.objects.order_by("-created_at")[:AUDIT_SAMPLE_SIZE]
    for entry in entries:
        trail = Entry.objects.filter(organization_id=entry.organization_id)
        previous_signature = (
            trail.filter(number=entry.number - 1).values_list("signature", flat=True).first()
        )
        if compute_signature(entry, previous_signature or "") == entry.signature:
            return True
    return not entries


def _list_ciphertexts() -> Iterator[tuple[str, str]]:
    for model in apps.get_models():
        for field in model._meta.concrete_fields:
            if field.name.startswith("encrypted_") and not model._meta.proxy:
                rows = model._base_manager.exclude(**{field.name: ""})
                for ciphertext in rows.values_list(field.name, flat=True):
                    yield str(model._meta.verbose_name_plural), ciphertext
    for authenticator in Authenticator.objects.filter(type=Authenticator.Type.TOTP):
        yield "two-factor secrets", authenticator.data["secret"]


def _can_decrypt(ciphertext: str) -> bool:
    try:
        decrypt(ciphertext)
    except DecryptionError:
        return False
    return True

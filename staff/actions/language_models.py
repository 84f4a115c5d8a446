"""Configures language models. Only staff and the installation's settings call this module."""

import time
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.db import transaction

from agents.models import AgentVersion, Run
from audit.actors import SYSTEM, Actor
from audit.changes import diff_fields, read_stored_fields
from audit.trail import INSTALLATION_ID, record_entry
from billing.models import LanguageModel, Provider
from billing.models.rates import RATE_NAMES
from common.db.pooling import release_connection
from common.errors import ConflictError, ServiceUnavailableError
from common.secrets import decrypt, encrypt
from inference import Abort, Endpoint, ModelError, Request, UserMessage, call_model
from inference.prices import look_up_model

CHECK_MAX_TOKENS, CHECK_IDLE_TIMEOUT_SECONDS = 16, 30


def prepare_model(model: LanguageModel, rates: Mapping[str, Decimal | None]) -> None:
    """Validate `model` and set its rates. A rate missing from `rates` gets the list price.

    A cache rate that is None, or has no separate list price, defaults to the input rate.
    """
    if model.provider == Provider.COMPATIBLE and not model.url:
        raise ValidationError(
            {"url": "A compatible server requires a URL, such as http://host/v1."}
        )
    if model.url and not model.url.startswith(("http://", "https://")):
        raise ValidationError({"url": "The URL must begin with http:// or https://."})

    effective_rates = dict(rates)
    catalog_entry = None
    if model.provider != Provider.COMPATIBLE:
        catalog_entry = look_up_model(model.provider, model.name)
    if catalog_entry:
        model.context_tokens = model.context_tokens or catalog_entry.context_tokens
    if catalog_entry and settings.CURRENCY == "USD":
        effective_rates = {
            "input_rate": catalog_entry.input,
            "cached_rate": None
            if catalog_entry.cached == catalog_entry.input
            else catalog_entry.cached,
            "cache_write_rate": None
            if catalog_entry.cache_write == catalog_entry.input
            else catalog_entry.cache_write,
            "output_rate": catalog_entry.output,
        } | effective_rates
    if missing := [
        name for name in ("input_rate", "output_rate") if effective_rates.get(name) is None
    ]:
        message = (
            f"No price in {settings.CURRENCY} is known for {model}. "
            "Enter its input and output rates. Use 0 for a free, self-hosted model."
        )
        raise ValidationError({missing[0]: message})
    for name in RATE_NAMES:
        setattr(model, name, effective_rates.get(name))


@transaction.atomic
def save_model(model: LanguageModel, *, key: str | None = None, actor: Actor = SYSTEM) -> None:
    """Save a prepared `model`. If `key` is None, keep it unless the provider or URL changed."""
    before, old_key = read_stored_fields(model), model.encrypted_key
    is_same_endpoint = (before.get("provider"), before.get("url")) == (model.provider, model.url)
    if key is None and not is_same_endpoint:
        key = ""
    if key is not None and not _has_key(model, key):
        model.encrypted_key = encrypt(key)
    if model.is_default:
        LanguageModel.objects.exclude(id=model.id).filter(is_default=True).update(is_default=False)
    model.save()

    after = read_stored_fields(model)
    # A URL can contain a credential, so the audit entry records only that it changed.
    redacted_changes = {
        "url_changed": before.pop("url", "") != after.pop("url"),
        "key_changed": model.encrypted_key != old_key,
    }
    if (changes := diff_fields(before, after)) or any(redacted_changes.values()):
        _record_audit_entry(
            model,
            "model.edited" if before else "model.created",
            actor,
            **changes,
            **redacted_changes,
        )


@transaction.atomic
def delete_model(model: LanguageModel, *, actor: Actor) -> None:
    # Removing the only model in a plan's allowlist would make the plan allow every model.
    if model.plans.exists():
        raise ConflictError("A plan lists this model. Remove it from the plan first.")
    if any(rows.filter(model=model).exists() for rows in (AgentVersion.objects, Run.with_replays)):
        raise ConflictError("Agents or their runs use this model, so it can't be deleted.")
    LanguageModel.objects.filter(id=model.id).delete()
    _record_audit_entry(model, "model.deleted", actor)


def check_connection(model: LanguageModel) -> str:
    """Send a minimal request to `model`. Return a message, or raise ServiceUnavailableError."""
    request = Request(
        "You are testing a connection.", [UserMessage("Say OK.")], [], CHECK_MAX_TOKENS
    )
    release_connection()
    started_at = time.monotonic()
    try:
        key = decrypt(model.encrypted_key)
        endpoint = Endpoint(model.provider, model.name, model.url, key, CHECK_IDLE_TIMEOUT_SECONDS)
        reply = call_model(endpoint, request, Abort())
    except (ModelError, ImproperlyConfigured) as error:
        raise ServiceUnavailableError(str(error)) from None
    message = f"The model responded in {time.monotonic() - started_at:.1f} s."
    if reply.usage.estimated:
        message += " It reports no token counts, so its runs will be charged estimates."
    return message


def _has_key(model: LanguageModel, key: str) -> bool:
    with suppress(ImproperlyConfigured):
        return decrypt(model.encrypted_key) == key
    return False


def _record_audit_entry(model: LanguageModel, action: str, actor: Actor, **data: Any) -> None:
    record_entry(INSTALLATION_ID, action, actor=actor, model=model.id, name=str(model), **data)

import os
from decimal import Decimal, InvalidOperation
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.management.base import BaseCommand, CommandError
from django.core.validators import validate_email
from django.db import transaction

from accounts.actions.organizations import create_organization
from accounts.actions.signin import create_signin_link
from accounts.actions.tokens import create_token
from accounts.models import Permission, User
from audit.actors import SYSTEM
from billing.accounts import change_plan
from billing.models import LanguageModel, Plan, Provider
from common.secrets import decrypt
from corral.sample import create_sample_project
from staff.actions.language_models import prepare_model, save_model

KEY_VARIABLES = {Provider.ANTHROPIC: "ANTHROPIC_API_KEY", Provider.OPENAI: "OPENAI_API_KEY"}
VARIABLES_BY_FIELD = {"url": "CORRAL_MODEL_URL", "name": "CORRAL_MODEL"}


class Command(BaseCommand):
    help = "Set the default model from CORRAL_MODEL and create the first owner if none exists."
    requires_system_checks = []

    @transaction.atomic
    def handle(self, *args: Any, **options: Any) -> None:
        if model_spec := os.environ.get("CORRAL_MODEL", "").strip():
            set_default_model(model_spec)
        if not User.objects.exists():
            owner = create_first_owner()
            self.stdout.write(f"Sign in as {owner} (one-time link): {create_signin_link(owner)}")


def create_first_owner() -> User:
    email = os.environ.get("CORRAL_OWNER_EMAIL", "").strip() or "owner@localhost"
    try:
        validate_email(email)
    except ValidationError:
        raise CommandError("CORRAL_OWNER_EMAIL is not an email address.") from None
    owner = User.objects.create_superuser(email)
    organization = create_organization(
        "My organization", owner=owner, runtime_enabled=True, actor=SYSTEM
    )
    plan, _ = Plan.objects.get_or_create(name="Self-hosted")
    change_plan(organization, plan, actor=SYSTEM)
    create_sample_project(organization, owner)

    _, secret = create_token(owner, "First start", Permission.values, actor=SYSTEM)
    settings.DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = settings.DATA_DIR / "owner-token"
    path.unlink(missing_ok=True)
    path.touch(mode=0o600)
    path.write_text(secret)
    return owner


def set_default_model(model_spec: str) -> None:
    provider, _, name = model_spec.partition(":")
    if provider not in Provider.values or not name:
        raise CommandError("CORRAL_MODEL must be anthropic:NAME, openai:NAME or compatible:NAME.")
    existing_model = LanguageModel.objects.filter(provider=provider, name=name).first()
    model = existing_model or LanguageModel(provider=provider, name=name)
    key_variable = KEY_VARIABLES.get(Provider(provider), "CORRAL_MODEL_KEY")
    key = (os.environ.get("CORRAL_MODEL_KEY") or os.environ.get(key_variable, "")).strip()
    url = os.environ.get("CORRAL_MODEL_URL", "").strip()
    # Reset the stored URL when the key changes, so that a new key is not sent to the old URL.
    if url or (model.url and key and key != decrypt(model.encrypted_key)):
        model.url = url
    model.is_default = True
    # Stored rates stay, except those in CORRAL_MODEL_RATES. A self-hosted model starts at zero.
    rates = model.stored_rates if existing_model or provider == Provider.COMPATIBLE else {}
    try:
        prepare_model(model, {**rates, **read_rates()})
        model.clean_fields()
    except ValidationError as error:
        field, messages = next(iter(error.message_dict.items()))
        variable = VARIABLES_BY_FIELD.get(field, "CORRAL_MODEL_RATES")
        raise CommandError(f"{variable}: {messages[0]}") from None

    if not (key or model.url or model.encrypted_key):
        raise CommandError(f"{model_spec} needs a key. Set CORRAL_MODEL_KEY or {key_variable}.")
    save_model(model, key=key or None)


def read_rates() -> dict[str, Decimal]:
    if not (text := os.environ.get("CORRAL_MODEL_RATES", "").strip()):
        return {}
    try:
        input_rate, output_rate = map(Decimal, text.split(","))
    except ValueError, InvalidOperation:
        raise CommandError(
            "CORRAL_MODEL_RATES must be the prices of a million input and output tokens: 3,15"
        ) from None
    return {"input_rate": input_rate, "output_rate": output_rate}

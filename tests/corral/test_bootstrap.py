from decimal import Decimal
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from accounts.models import Organization, User
from billing.models import LanguageModel
from common.secrets import decrypt

pytestmark = pytest.mark.django_db


@pytest.fixture
def run_bootstrap(monkeypatch):
    def run_bootstrap(**variables):
        with monkeypatch.context() as environment:
            for name, value in variables.items():
                environment.setenv(name, value)
            call_command("bootstrap", stdout=(output := StringIO()))
        return output.getvalue()

    return run_bootstrap


def test_first_bootstrap_creates_owner_plan_signin_link_and_private_token(run_bootstrap, settings):
    assert "/signin/" in run_bootstrap()
    assert run_bootstrap() == ""

    owner, organization = User.objects.get(), Organization.objects.get()
    assert owner.is_staff
    assert not owner.has_usable_password()
    assert organization.runtime_enabled
    plan = organization.account.plan
    assert (plan.max_concurrent_runs, plan.max_runs_per_hour) == (20, 1000)
    assert organization.account.quota is None
    assert (settings.DATA_DIR / "owner-token").stat().st_mode & 0o777 == 0o600


def test_known_model_uses_published_rates_and_provider_key_variable(run_bootstrap):
    run_bootstrap(CORRAL_MODEL="anthropic:claude-sonnet-4-5", ANTHROPIC_API_KEY="the-key\n")

    model = LanguageModel.objects.get(is_default=True)
    assert (model.input_rate, model.output_rate) == (3, 15)
    assert "the-key" not in model.encrypted_key
    assert decrypt(model.encrypted_key) == "the-key"


def test_key_change_clears_stored_url_when_url_variable_is_unset(run_bootstrap):
    gateway, model = "http://127.0.0.1:1/v1", {"CORRAL_MODEL": "openai:gpt-5"}
    run_bootstrap(**model, CORRAL_MODEL_KEY="the-gateways", CORRAL_MODEL_URL=gateway)
    run_bootstrap(**model)
    assert LanguageModel.objects.get().url == gateway

    run_bootstrap(**model, CORRAL_MODEL_KEY="the-providers")
    assert LanguageModel.objects.get().url == ""


def test_compatible_model_rates_default_to_zero_and_edits_persist(run_bootstrap):
    variables = {
        "CORRAL_MODEL": "compatible:llama3:8b",
        "CORRAL_MODEL_URL": "http://127.0.0.1:1/v1",
    }
    run_bootstrap(**variables)
    model = LanguageModel.objects.get(is_default=True)
    assert (model.name, model.input_rate, model.output_rate) == ("llama3:8b", 0, 0)

    LanguageModel.objects.update(output_rate=Decimal(2))
    run_bootstrap(**variables)
    assert LanguageModel.objects.get().output_rate == 2


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"CORRAL_MODEL": "gpt-5"}, "must be anthropic:NAME"),
        ({"CORRAL_MODEL": "openai:gpt-5"}, "needs a key"),
        ({"CORRAL_MODEL": "openai:unheard-of", "OPENAI_API_KEY": "key"}, "CORRAL_MODEL_RATES"),
        ({"CORRAL_MODEL": "compatible:local"}, "CORRAL_MODEL_URL"),
        ({"CORRAL_MODEL": "openai:gpt-5", "CORRAL_MODEL_RATES": "cheap"}, "CORRAL_MODEL_RATES"),
        ({"CORRAL_MODEL": "openai:gpt-5", "CORRAL_MODEL_RATES": "NaN,-1"}, "CORRAL_MODEL_RATES"),
        ({"CORRAL_OWNER_EMAIL": "nobody"}, "CORRAL_OWNER_EMAIL"),
    ],
)
def test_invalid_variable_error_names_variable(run_bootstrap, variables, message):
    with pytest.raises(CommandError, match=message):
        run_bootstrap(**variables)


def test_bootstrap_preserves_explicit_cache_rate_and_null_uses_input_rate(run_bootstrap):
    variables = {"CORRAL_MODEL": "compatible:local", "CORRAL_MODEL_URL": "http://127.0.0.1/v1"}
    run_bootstrap(**variables)
    LanguageModel.objects.update(cached_rate=1)

    run_bootstrap(**variables)
    run_bootstrap(**variables, CORRAL_MODEL_RATES="4,8")

    assert list(LanguageModel.objects.get().rates.values()) == [4, 1, 4, 8]

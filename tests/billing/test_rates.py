from decimal import Decimal

import pytest
from django.core.exceptions import ValidationError

from billing.models import LanguageModel
from staff.actions.language_models import prepare_model
from tests.support.billing import record_run_usage


def test_model_without_known_price_requires_explicit_rates():
    model = LanguageModel(provider="openai", name="never-heard-of-it")

    with pytest.raises(ValidationError, match="No price in USD is known"):
        prepare_model(model, {})
    prepare_model(model, {"input_rate": Decimal(2), "output_rate": Decimal(8)})

    assert list(model.rates.values()) == [2, 2, 2, 8]


def test_zero_rate_model_counts_tokens_without_credits(project):
    model = LanguageModel(provider="compatible", name="local", url="http://127.0.0.1/v1")
    prepare_model(model, {"input_rate": Decimal(0), "output_rate": Decimal(0)})

    record = record_run_usage(project, 500, 20, model=model)

    assert (record.tokens, record.credits) == (520, 0)


def test_credits_equal_cost_divided_by_credit_value(project, settings):
    settings.CREDIT_VALUE = Decimal("0.25")

    assert (
        record_run_usage(project, 1_000_000).credits == 12
    )  # The input rate is 3 per million tokens.

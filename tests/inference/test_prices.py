from decimal import Decimal

import pytest

from inference import ModelFacts, look_up_model


@pytest.mark.parametrize("name", ["claude-sonnet-4-5", "claude-sonnet-4-5-20250929"])
def test_a_tiered_model_has_its_base_prices(name):
    prices = map(Decimal, ("3", "0.3", "3.75", "15"))
    assert look_up_model("anthropic", name) == ModelFacts(*prices, 200_000)


def test_cache_write_price_defaults_to_input_price():
    prices = map(Decimal, ("1.25", "0.125", "1.25", "10"))
    assert look_up_model("openai", "gpt-5-2025-08-07") == ModelFacts(*prices, 400_000)


def test_the_current_price_replaces_an_older_one():
    assert look_up_model("openai", "o3").input == 2


@pytest.mark.parametrize(
    ("provider", "name"),
    [
        ("anthropic", "claude-sonnet-4-55"),
        ("anthropic", "claude-sonnet-4-5-turbo"),
        ("anthropic", "gpt-5"),
        ("openai", "gpt-4o-mini-ultra"),
        ("openai", "text-embedding-3-small"),
        ("openai", ""),
        ("compatible", "gpt-5"),
    ],
)
def test_a_name_that_only_resembles_a_known_model_has_no_price(provider, name):
    assert look_up_model(provider, name) is None

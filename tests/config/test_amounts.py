from decimal import Decimal

import pytest
from django.core.exceptions import ImproperlyConfigured

from config.amounts import read_amount


@pytest.mark.parametrize(("text", "amount"), [("", "7"), (" 19 ", "19"), (".5", "0.5")])
def test_read_amount_returns_exact_decimal(text, amount, monkeypatch):
    monkeypatch.setenv("CORRAL_TAX_PERCENT", text)

    assert read_amount("CORRAL_TAX_PERCENT", "7") == Decimal(amount)


@pytest.mark.parametrize("text", ["0", "-1", "0,01", "NaN", "1e3", "0.1234567", "100000000"])
def test_invalid_amount_error_names_variable(text, monkeypatch):
    monkeypatch.setenv("CORRAL_CREDIT_VALUE", text)

    with pytest.raises(ImproperlyConfigured, match="CORRAL_CREDIT_VALUE must be a number from"):
        read_amount("CORRAL_CREDIT_VALUE", "0.01", minimum="0.000001")

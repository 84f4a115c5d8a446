"""Parsers for numeric environment variables: counts, decimal amounts and days."""

import os
import re
from decimal import Decimal

from django.core.exceptions import ImproperlyConfigured

MAX_DAYS = 36500


def read_amount(name: str, default: str, minimum: str = "0", maximum: str = "99999999") -> Decimal:
    """Parse the variable `name` as a decimal from `minimum` to `maximum`.

    At most six decimal places are allowed, so that the ledger can store the value exactly.
    """
    text = os.environ.get(name, "").strip() or default
    is_number = re.fullmatch(r"[0-9]*\.?[0-9]{1,6}|[0-9]+", text)
    if not is_number or not Decimal(minimum) <= Decimal(text) <= Decimal(maximum):
        raise ImproperlyConfigured(
            f"{name} must be a number from {minimum} to {maximum}, with up to six decimal places"
        )
    return Decimal(text)


def read_count(name: str, default: int, minimum: int = 0) -> int:
    text = os.environ.get(name, "").strip() or str(default)
    if not re.fullmatch("[0-9]{1,12}", text) or int(text) < minimum:
        raise ImproperlyConfigured(f"{name} must be an integer of at least {minimum}")
    return int(text)


def read_days(name: str) -> int | None:
    """Parse the variable `name` as a number of days, or return None if it is unset.

    Zero is rejected as ambiguous: it could mean "immediately" or "never".
    """
    if not (text := os.environ.get(name, "").strip()):
        return None
    if not re.fullmatch("[0-9]{1,5}", text) or not 1 <= int(text) <= MAX_DAYS:
        raise ImproperlyConfigured(
            f"{name} must be a whole number of days from 1 to {MAX_DAYS}, or unset to keep all data"
        )
    return int(text)

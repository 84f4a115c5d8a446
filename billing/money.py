"""Charge itemization, and all rounding of billing amounts."""

from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal

from billing.models import Charge

CREDIT_DECIMAL_PLACES = 6
SECOND_DECIMAL_PLACES = 3
MILLION = 1_000_000
SECONDS_PER_HOUR = 3600

# ISO 4217 gives every other currency two decimal places.
_ZERO_DECIMAL_CURRENCIES = "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX VND VUV XAF XOF XPF"
_THREE_DECIMAL_CURRENCIES = "BHD IQD JOD KWD LYD OMR TND"
CURRENCY_DECIMAL_PLACES = dict.fromkeys(_ZERO_DECIMAL_CURRENCIES.split(), 0) | dict.fromkeys(
    _THREE_DECIMAL_CURRENCIES.split(), 3
)


def round_amount(amount: Decimal, decimal_places: int) -> Decimal:
    return amount.quantize(Decimal(1).scaleb(-decimal_places), ROUND_HALF_UP)


def round_money(amount: Decimal, currency: str) -> Decimal:
    """Round `amount` to the minor unit of `currency`."""
    return round_amount(amount, CURRENCY_DECIMAL_PLACES.get(currency, 2))


def format_money(amount: Decimal, currency: str) -> str:
    return f"{round_money(amount, currency):,} {currency}"


@dataclass(frozen=True)
class ChargeComponent:
    """A quantity at a rate: `quantity * rate / per / credit_value` credits."""

    item: str
    quantity: Decimal
    rate: Decimal
    per: int
    credit_value: Decimal

    @property
    def credits(self) -> Decimal:
        cost = self.quantity * self.rate / self.per
        return round_amount(cost / self.credit_value, CREDIT_DECIMAL_PLACES)


def itemize_charge(charge: Charge) -> list[ChargeComponent]:
    uncached_tokens = charge.input_tokens - charge.cached_tokens - charge.cache_write_tokens
    items: list[tuple[str, int | Decimal, Decimal, int]] = [
        ("input tokens", uncached_tokens, charge.input_rate, MILLION),
        ("cached tokens", charge.cached_tokens, charge.cached_rate, MILLION),
        (
            "tokens written to the cache",
            charge.cache_write_tokens,
            charge.cache_write_rate,
            MILLION,
        ),
        ("output tokens", charge.output_tokens, charge.output_rate, MILLION),
        ("sandbox seconds", charge.sandbox_seconds, charge.sandbox_rate, SECONDS_PER_HOUR),
    ]
    return [
        ChargeComponent(item, Decimal(quantity), rate, per, charge.credit_value)
        for item, quantity, rate, per in items
        if quantity
    ]

"""Number formatting filters for billing pages. Only `money` rounds its value."""

from decimal import Decimal

from django import template

from billing.money import format_money

register = template.Library()


@register.filter(name="money")
def format_amount(amount: Decimal | str, currency: str) -> str:
    return format_money(Decimal(amount), currency)


@register.filter(name="exact")
def format_exact_number(number: Decimal | str | int) -> str:
    return f"{Decimal(number).normalize():,f}"


@register.filter(name="brief")
def abbreviate_number(number: Decimal) -> str:
    """Abbreviate `number` for a chart axis, such as 400K."""
    suffix_index = min(max(number.adjusted() // 3, 0), 4)
    return format_exact_number(number.scaleb(-3 * suffix_index)) + " KMBT"[suffix_index].strip()


@register.filter(name="price")
def format_rate(rate: Decimal | str, currency: str) -> str:
    """Format `rate`, keeping any decimal places beyond the minor unit of `currency`."""
    return max(
        format_money(Decimal(rate), currency), f"{format_exact_number(rate)} {currency}", key=len
    )

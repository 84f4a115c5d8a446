"""Default rates for known models, from the data that ships with genai-prices."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

_VERSION_SUFFIX = re.compile(r"-(latest|\d{8}|\d{4}-\d\d-\d\d)$")


@dataclass(frozen=True)
class ModelFacts:
    """Prices are US dollars per million tokens."""

    input: Decimal
    cached: Decimal
    cache_write: Decimal
    output: Decimal
    context_tokens: int | None


def look_up_model(provider: str, model: str) -> ModelFacts | None:
    """Return today's base prices, or None unless the name is surely a known model's.

    A compatible server sets its own prices, whatever it calls its models.
    """
    if provider not in ("anthropic", "openai"):
        return None
    from genai_prices.data import providers

    name = model.lower()
    known = next(entry for entry in providers if entry.id == provider).find_model(name)
    if known is None:
        return None
    # The library matches by prefix, which would price a new model as an older namesake.
    names = {_strip_version(alias) for alias in (known.id, *_list_aliases(known.match))}
    if not {_strip_version(name), f"{_strip_version(name)}-0"} & names:
        return None
    prices = known.get_prices(datetime.now(UTC))
    fresh, cached, written, output = (
        _take_base(getattr(prices, f"{kind}_mtok", None))
        for kind in ("input", "cache_read", "cache_write", "output")
    )
    if fresh is None or output is None:
        return None
    return ModelFacts(
        input=fresh,
        cached=fresh if cached is None else cached,
        cache_write=fresh if written is None else written,
        output=output,
        context_tokens=known.context_window,
    )


def _list_aliases(clause: object) -> Iterator[str]:
    for child in getattr(clause, "or_", ()):
        yield from _list_aliases(child)
    if alias := getattr(clause, "equals", None) or getattr(clause, "starts_with", None):
        yield alias


def _strip_version(name: str) -> str:
    return _VERSION_SUFFIX.sub("", name.lower())


def _take_base(price: Any) -> Decimal | None:
    return None if price is None else Decimal(getattr(price, "base", price))

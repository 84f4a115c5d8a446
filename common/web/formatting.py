"""Human-readable formatting of numbers, durations and JSON."""

import json
import re
from datetime import timedelta
from decimal import Decimal
from typing import Any

EMPTY_PLACEHOLDER = "\N{EN DASH}"
SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "min": 60, "s": 1}
_INVISIBLE_CHARACTERS = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069"
    "\ud800-\udfff\U000e0000-\U000e007f]"
)


def format_number(value: int | Decimal | None) -> str:
    return f"{value:,}" if isinstance(value, int | Decimal) else EMPTY_PLACEHOLDER


def format_credits(value: Decimal | str | int | None) -> str:
    """Format `value` with two decimal places, or more to show two significant digits."""
    if value is None or value == "":
        return EMPTY_PLACEHOLDER
    amount = Decimal(value)
    return f"{amount:,.{max(2, 1 - amount.adjusted())}f}" if amount else "0"


def format_duration(duration: timedelta | Decimal | float | None, units: int = 2) -> str:
    """Format `duration`, a timedelta or seconds, in at most `units` of its largest units."""
    if duration is None or isinstance(duration, str):
        return EMPTY_PLACEHOLDER
    seconds = max(
        0.0, duration.total_seconds() if isinstance(duration, timedelta) else float(duration)
    )
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{round(seconds, 1):g} s"
    remaining_seconds = round(seconds)
    parts: list[str] = []
    for unit, length in SECONDS_PER_UNIT.items():
        count, remaining_seconds = divmod(remaining_seconds, length)
        if count or parts:
            parts.append(f"{count} {unit}" if count else "")
    return " ".join(filter(None, parts[:units]))


def format_json(value: Any) -> str:
    return escape_control_characters(json.dumps(value, indent=2, ensure_ascii=False, default=str))


def escape_control_characters(text: str) -> str:
    """Replace control, zero-width and bidirectional characters in `text` with JSON escapes."""
    return _INVISIBLE_CHARACTERS.sub(
        lambda match: json.dumps(match[0])[1:-1], text.replace("\r\n", "\n")
    )


def format_file_name(name: str) -> str:
    """Return the file `name` with control characters and non-UTF-8 bytes escaped."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )

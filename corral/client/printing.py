"""Text and JSON output. Control characters are escaped to prevent terminal injection."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

CONTROL_CHARACTERS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def print_line(text: str) -> None:
    print(_escape_control_characters(text), flush=True)


def print_stderr(text: str) -> None:
    """Print progress or error `text` to stderr, so that piped stdout excludes it."""
    print(_escape_control_characters(text), file=sys.stderr, flush=True)


def write_text(text: str) -> None:
    """Write the log chunk `text` without appending a newline."""
    print(_escape_control_characters(text), end="", flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    cells = [
        [_escape_control_characters(truncate_value(cell, 80)) for cell in row]
        for row in [headings, *rows]
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print_line("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())


def format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def truncate_value(value: Any, max_length: int) -> str:
    line = " ".join(format_value(value)[: max_length * 4].split())
    return line if len(line) <= max_length else f"{line[: max_length - 1]}…"


def format_timestamp(timestamp: str) -> str:
    return f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M:%S}"


def _escape_control_characters(text: str) -> str:
    return CONTROL_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)

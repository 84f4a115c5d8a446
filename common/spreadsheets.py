"""CSV output that is safe from spreadsheet formula injection."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal

from common.text import make_printable

CHUNK_CHARACTERS = 64 * 1024
FORMULA_PREFIXES = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def write_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    """Yield a CSV file of `header` and `rows` in chunks. Strings are always escaped as text."""
    buffer = io.StringIO()
    # Without a BOM, Excel decodes the file with the system's legacy encoding.
    buffer.write("\N{BYTE ORDER MARK}")
    writer = csv.writer(buffer, quoting=csv.QUOTE_ALL)
    writer.writerow(header)
    for row in rows:
        writer.writerow(map(_format_cell, row))
        if buffer.tell() >= CHUNK_CHARACTERS:
            yield buffer.getvalue().encode()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue().encode()


def _format_cell(value: object) -> object:
    match value:
        case str():
            is_formula = value.lstrip().startswith(FORMULA_PREFIXES) or value.startswith(
                ("\t", "\r")
            )
            return make_printable(f"'{value}" if is_formula else value)
        case bool():
            return str(value).lower()
        case Decimal():
            return f"{value:f}"
        case datetime():
            return value.isoformat()
    return value

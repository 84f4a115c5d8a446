"""SQL comparison of two row sets that must contain the same amounts."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from django.db import connection

MAX_DIFFERENCES = 100


class Source(NamedTuple):
    name: str
    query: str


@dataclass(frozen=True)
class Comparison:
    """Two queries that each select `keys` and `amounts`. A missing row counts as zeros."""

    subject: str
    """A format string that identifies a row, with `keys` as placeholders."""
    keys: tuple[str, ...]
    amounts: tuple[str, ...]
    left: Source
    right: Source
    tolerance: Decimal = Decimal(0)

    def iter_differences(self) -> Iterator[str]:
        rows = self._fetch_rows()
        for row in rows[:MAX_DIFFERENCES]:
            subject = self.subject.format(**dict(zip(self.keys, row, strict=False)))
            values = row[len(self.keys) :]
            for name, left, right in zip(self.amounts, values[::2], values[1::2], strict=True):
                if abs(left - right) > self.tolerance:
                    detail = f"{left:,} in {self.left.name}, {right:,} in {self.right.name}"
                    yield f"{subject}, {name.replace('_', ' ')}: {detail}."
        if len(rows) > MAX_DIFFERENCES:
            yield f"More rows differ between {self.left.name} and {self.right.name}."

    def _fetch_rows(self) -> list[tuple[Decimal, ...]]:
        keys = ", ".join(self.keys)
        pairs = [(f"coalesce(a.{name}, 0)", f"coalesce(b.{name}, 0)") for name in self.amounts]
        with connection.cursor() as cursor:
            cursor.execute(
                f"""
                SELECT {keys}, {", ".join(f"{a}, {b}" for a, b in pairs)}
                FROM ({self.left.query}) a FULL JOIN ({self.right.query}) b USING ({keys})
                WHERE {" OR ".join(f"abs({a} - {b}) > {self.tolerance:f}" for a, b in pairs)}
                ORDER BY {keys} LIMIT {MAX_DIFFERENCES + 1}
                """
            )
            return list(cursor.fetchall())

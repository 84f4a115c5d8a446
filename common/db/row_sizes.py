"""Limit a list of rows by size in bytes, without loading the rows that do not fit."""

from collections.abc import Sequence
from typing import Any

from django.db.models import BigIntegerField, Func, QuerySet, Value
from django.db.models.functions import Coalesce

MAX_PAGE_BYTES = 4 * 1024 * 1024


def list_fitting_ids(
    rows: QuerySet[Any], large_fields: Sequence[str], max_count: int
) -> tuple[list[Any], bool]:
    """Return the primary keys of the leading `rows` that fit one page, and whether rows remain.

    A page has at most `max_count` rows, whose `large_fields` total at most `MAX_PAGE_BYTES`. The
    first row is included whatever its size. `large_fields` must be text columns: Postgres reads
    their sizes without fetching or decompressing their values.
    """
    field_sizes = (
        Coalesce(Func(name, function="octet_length"), 0, output_field=BigIntegerField())
        for name in large_fields
    )
    row_size = sum(field_sizes, start=Value(0, BigIntegerField()))
    ids: list[Any] = []
    total_bytes = 0
    for pk, byte_count in rows.values_list("pk", row_size)[: max_count + 1]:
        total_bytes += byte_count
        if len(ids) == max_count or (ids and total_bytes > MAX_PAGE_BYTES):
            return ids, True
        ids.append(pk)
    return ids, False

"""Batched iteration over large tables, for exports."""

from collections.abc import Iterator
from typing import Any

from django.db.models import Q, QuerySet

from common.db.pooling import release_connection

BATCH_SIZE = 2000


def iterate_rows_newest_first(rows: QuerySet[Any], *fields: str) -> Iterator[tuple[Any, ...]]:
    """Yield `fields` of each of `rows`, newest first, in keyset-paginated batches.

    The database connection is released after each batch, so a slow consumer does not occupy it.
    """
    ordered = rows.order_by("-created_at", "-pk").values_list("created_at", "pk", *fields)
    remaining_rows = ordered
    while batch := list(remaining_rows[:BATCH_SIZE]):
        release_connection()
        yield from (row[2:] for row in batch)
        created_at, pk = batch[-1][:2]
        remaining_rows = ordered.filter(
            Q(created_at__lt=created_at) | Q(pk__lt=pk), created_at__lte=created_at
        )

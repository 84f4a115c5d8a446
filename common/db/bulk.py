"""Bulk inserts and updates that bypass Django's per-value SQL compilation."""

from collections.abc import Iterable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

from django.db import connection
from django.db.models import Field, Model

from common.db.statements import build_insert, execute_writes, list_converted_fields, mark_saved

MIN_ROWS_FOR_COPY = 4


def insert_rows(rows: Sequence[Model]) -> None:
    """Insert `rows`, like `bulk_create`. Their primary keys and all other values must be set."""
    if len(rows) < MIN_ROWS_FOR_COPY:
        for row in rows:
            execute_writes(build_insert(_build_insert_sql(type(row)), row))
        return
    meta = rows[0]._meta
    columns = ", ".join(f'"{field.column}"' for field in meta.concrete_fields)
    with (
        connection.cursor() as cursor,
        connection.wrap_database_errors,
        cursor.copy(f"COPY {meta.db_table} ({columns}) FROM STDIN") as copy,
    ):
        for values in zip(*(_read_column(rows, f) for f in meta.concrete_fields), strict=True):
            copy.write_row(values)
    for row in rows:
        mark_saved(row)


def update_rows(rows: Sequence[Model], *names: str) -> None:
    """Update the fields `names` of `rows` in one statement, like `bulk_update`."""
    if not rows:
        return
    meta = rows[0]._meta
    fields = [meta.pk, *(field for field in meta.concrete_fields if field.name in names)]
    key, *columns = (f'"{field.column}"' for field in fields)
    assignments = ", ".join(f"{column} = given.{column}" for column in columns)
    arrays = ", ".join(f"%s::{field.db_type(connection)}[]" for field in fields)
    with connection.cursor() as cursor:
        cursor.execute(
            f"""
            UPDATE {meta.db_table} stored SET {assignments}
            FROM unnest({arrays}) given ({key}, {", ".join(columns)})
            WHERE stored.{key} = given.{key}
            """,
            [list(_read_column(rows, field)) for field in fields],
        )


@cache
def _build_insert_sql(model: type[Model]) -> str:
    """Return an INSERT of one row, which takes one round trip where COPY takes two."""
    fields = model._meta.concrete_fields
    columns = ", ".join(f'"{field.column}"' for field in fields)
    values = ", ".join(f"%({field.attname})s" for field in fields)
    return f"INSERT INTO {model._meta.db_table} ({columns}) SELECT {values} RETURNING id"


def _read_column(rows: Sequence[Model], field: Field[Any, Any]) -> Iterable[Any]:
    values = map(attrgetter(field.attname), rows)
    if field in list_converted_fields(field.model):
        return (field.get_db_prep_save(value, connection) for value in values)
    return values

"""Executes the named SQL in each app's `queries.py` as server-side prepared statements.

Use the ORM unless a statement is on the path of every step or run, or the ORM cannot express it.
Parameters are written as `%(name)s`.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.models import Field, Model
from psycopg import RawCursor
from psycopg.types.numeric import Int8

PARAMETER_PATTERN = re.compile(r"%\((\w+)\)s")


def execute_statement(sql: str, /, **parameters: Any) -> list[tuple[Any, ...]]:
    """Execute `sql` and return its rows, if any. `sql` must be a constant: it is cached."""
    numbered_sql, names = number_parameters(sql)
    return _execute_prepared(numbered_sql, [parameters[name] for name in names])


class ModelQuery:
    """A SELECT statement whose rows are loaded as one model instance per table alias.

    `{columns}` in `sql` expands to the columns of `models`, except each `alias.field` in `defer`.
    """

    def __init__(self, sql: str, *, defer: Collection[str] = (), **models: type[Model]) -> None:
        self._fields = {
            alias: [f for f in model._meta.concrete_fields if f"{alias}.{f.name}" not in defer]
            for alias, model in models.items()
        }
        columns = (f'{alias}."{f.column}"' for alias in models for f in self._fields[alias])
        self.sql = sql.format(columns=", ".join(columns))
        self._loaders = [_InstanceLoader(models[alias], self._fields[alias]) for alias in models]

    def fetch_rows(self, **parameters: Any) -> list[Any]:
        """Return a tuple of instances for each row, in the order of `models`."""
        return [
            tuple(loader.load_instance(values) for loader in self._loaders)
            for values in map(iter, execute_statement(self.sql, **parameters))
        ]


class Write(NamedTuple):
    """One CTE of a statement. It reads from `previous`, and returns a row if it took effect."""

    sql: str
    parameters: Mapping[str, Any]
    instance: Model | None = None
    returned_columns: tuple[str, ...] = ()
    """The RETURNING columns that are assigned to `instance`."""


def build_insert(sql: str, instance: Model) -> Write:
    """Return the Write for an INSERT whose parameters are the fields of `instance`."""
    parameters = vars(instance) | {
        field.attname: field.get_db_prep_save(getattr(instance, field.attname), connection)
        for field in list_converted_fields(type(instance))
    }
    return Write(sql, parameters, instance, ("id",))


def execute_writes(*writes: Write) -> bool:
    """Execute `writes` in order in one atomic statement. Return True if all took effect.

    If a write returns no row, later writes do nothing but earlier ones persist, so put conditional
    writes first. All writes read one snapshot, taken before any lock is acquired.
    """
    sql, names = chain_writes(tuple((write.sql, write.returned_columns) for write in writes))
    rows = _execute_prepared(sql, [writes[index].parameters[name] for index, name in names])
    if not rows:
        return False
    values = iter(rows[0])
    for write in writes:
        if write.instance:
            vars(write.instance).update(zip(write.returned_columns, values, strict=False))
            mark_saved(write.instance)
    return True


def mark_saved(instance: Model) -> None:
    instance._state.adding, instance._state.db = False, DEFAULT_DB_ALIAS


@cache
def list_converted_fields(model: type[Model]) -> list[Field[Any, Any]]:
    """Return the fields of `model`, such as JSON fields, that psycopg cannot adapt by itself."""
    return [field for field in model._meta.concrete_fields if hasattr(field, "from_db_value")]


@cache
def number_parameters(sql: str, offset: int = 0) -> tuple[str, list[str]]:
    """Return `sql` with `$n` placeholders that start after `offset`, and their names in order.

    psycopg would repeat this conversion at every execution of a long statement.
    """
    names = list(dict.fromkeys(PARAMETER_PATTERN.findall(sql)))
    return sql % {name: f"${number}" for number, name in enumerate(names, offset + 1)}, names


@cache
def chain_writes(
    writes: tuple[tuple[str, tuple[str, ...]], ...],
) -> tuple[str, list[tuple[int, str]]]:
    """Join `writes`, as pairs of SQL and returned columns, into one statement.

    Return it with the write index and name of each of its parameters.
    """
    ctes, columns, parameters = [], [], list[tuple[int, str]]()
    for index, (sql, returned_columns) in enumerate(writes):
        numbered_sql, names = number_parameters(sql, len(parameters))
        previous = f"SELECT FROM write{index - 1}" if index else "SELECT"
        ctes.append(f"write{index} AS (WITH previous AS ({previous}) {numbered_sql})")
        columns += [f"write{index}.{column}" for column in returned_columns]
        parameters += [(index, name) for name in names]
    tables = ", ".join(f"write{index}" for index in range(len(writes)))
    return (
        f"WITH {', '.join(ctes)} SELECT {', '.join([*columns, 'true'])} FROM {tables}",
        parameters,
    )


class _InstanceLoader:
    def __init__(self, model: type[Model], fields: Sequence[Field[Any, Any]]) -> None:
        self._model, self._names = model, [field.attname for field in fields]
        self._converted_fields: list[tuple[int, Any]] = [
            (fields.index(field), field)
            for field in list_converted_fields(model)
            if field in fields
        ]

    def load_instance(self, row_values: Iterator[Any]) -> Model:
        """Build an instance from the next of `row_values`."""
        values = list(islice(row_values, len(self._names)))
        for index, field in self._converted_fields:
            values[index] = field.from_db_value(values[index], None, connection)
        return self._model.from_db(DEFAULT_DB_ALIAS, self._names, values)


def _execute_prepared(sql: str, values: Sequence[Any]) -> list[tuple[Any, ...]]:
    # psycopg prepares a statement per combination of types, and picks an int's type by its value.
    values = [Int8(value) if type(value) is int else value for value in values]
    with _open_raw_cursor() as cursor:
        cursor.execute(sql, values)
        return list(cursor.fetchall()) if cursor.rownumber is not None else []


def _open_raw_cursor() -> Any:
    """Return a Django cursor that binds parameters on the server, so that psycopg can prepare.

    The ORM's cursors bind on the client, so Postgres plans each of their queries for its values.
    """
    database = connections[DEFAULT_DB_ALIAS]
    database.ensure_connection()
    psycopg_connection = database.connection
    default_factory, psycopg_connection.cursor_factory = (
        psycopg_connection.cursor_factory,
        RawCursor,
    )
    try:
        return database.cursor()
    finally:
        psycopg_connection.cursor_factory = default_factory

"""Top-N queries that use an index, at a cost independent of the table size.

An index on (status, project, time) is sorted by time within each (status, project) prefix. Postgres
cannot merge several prefixes, so for several projects, or for any status, it would scan the rows of
all tenants. This module reads the top rows of each prefix, and sorts only those.

Callers pass equality filters as `FieldValues`, and do not apply them to the queryset: a second
condition on a prefix column would let Postgres choose another index.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from django.db import connection
from django.db.models import BooleanField, F, Field, Func, Model, OuterRef, QuerySet, Subquery
from django.db.models.expressions import RawSQL
from django.db.models.lookups import Exact

type FieldValues = Mapping[str, Sequence[Any]]
"""Equality filters: the allowed values of each field, by the name that its indexes use."""


class _PrefixScan(Subquery):
    # The subquery hides the row count, so Postgres picks the plan with the lowest startup cost and
    # never sorts a whole prefix.
    template = "LATERAL (%(subquery)s FETCH FIRST (SELECT %(count)d) ROWS WITH TIES) head(id, key)"
    empty_result_set_value = NotImplemented  # An empty scan makes the outer query empty.


class _TopIds(Func):
    template = """ARRAY(
        SELECT id FROM %(expressions)s ORDER BY key %(direction)s, id %(direction)s LIMIT %(count)d
    )"""


class _IsAny(Func):
    template, arg_joiner = "%(expressions)s)", " = ANY("
    output_field = BooleanField()


class _IndexedEquals(Func):
    """Equality that keeps its column in ORDER BY, forcing an index that starts with the column."""

    template, arg_joiner = "%(expressions)s])", " = ANY(ARRAY["
    output_field = BooleanField()


def select_top_rows[Row: Model](
    rows: QuerySet[Row], order: str, count: int, filters: FieldValues
) -> QuerySet[Row]:
    """Return the first `count` of `rows` that match `filters`, in `get_ordering(order)`.

    The scan uses the model's index whose prefix covers the most of `filters`.
    """
    fields, prefixes = _choose_index(rows.model, order, filters)
    other_filters = {name: values for name, values in filters.items() if name not in prefixes}
    rows = apply_filters(rows, other_filters).order_by(*get_ordering(order))
    if not prefixes:
        return rows[:count]
    ids = _select_top_ids(rows, order, count, prefixes, is_forward=fields[-1] == order)
    return rows.filter(_IsAny(F("pk"), ids))[:count]


def get_ordering(order: str) -> tuple[str, str]:
    """Return the total ordering by the non-null field `order`, with the primary key for ties."""
    return order, "-pk" if order.startswith("-") else "pk"


def apply_filters[Row: Model](rows: QuerySet[Row], filters: FieldValues) -> QuerySet[Row]:
    return rows.filter(**{f"{name}__in": values for name, values in filters.items()})


def intersect_filters(first: FieldValues, second: FieldValues) -> FieldValues:
    """Return the filters for rows that match both `first` and `second`."""
    return {**first} | {
        name: [value for value in values if value in first.get(name, values)]
        for name, values in second.items()
    }


def filter_by_outer_parent[Row: Model](
    rows: QuerySet[Row], parent: str, order: str
) -> QuerySet[Row]:
    """Return the `rows` whose `parent` is the outer query's row, by the (parent, order) index."""
    return rows.filter(_IndexedEquals(F(parent), OuterRef("pk"))).order_by(parent, order)


def _choose_index(
    model: type[Model], order: str, filters: FieldValues
) -> tuple[list[str], FieldValues]:
    """Return the fields and prefix values of the index that covers the most of `filters`.

    Ties go to the first index, since models list the narrowest first.
    """
    known_values = {
        field.name: [value for value, _ in field.choices]
        for field in model._meta.concrete_fields
        if field.choices and not field.blank and not field.null
    } | {name: list(dict.fromkeys(values)) for name, values in filters.items()}
    candidates = [
        (list(index.fields), {name: known_values[name] for name in index.fields[:-1]})
        for index in model._meta.indexes
        if index.fields
        and index.fields[-1].removeprefix("-") == order.removeprefix("-")
        and known_values.keys() >= set(index.fields[:-1])
    ]
    return max(candidates, key=lambda index: len(index[1].keys() & filters), default=([], {}))


def _select_top_ids[Row: Model](
    rows: QuerySet[Row], order: str, count: int, prefixes: FieldValues, *, is_forward: bool
) -> Func:
    leading_field, arrays = next(iter(prefixes)), []
    for name, values in prefixes.items():
        field: Any = rows.model._meta.get_field(name)
        db_type = field.db_type(connection)
        if len(values) == 1:  # A constant lets Postgres use its column statistics.
            value = RawSQL(f"%s::{db_type}", values)
        else:
            value = RawSQL(f"prefix_{name}", [])
            array = RawSQL(f"%s::{db_type}[]", [values])
            arrays.append(Func(array, template=f"unnest(%(expressions)s) prefix_{name}"))
        rows = rows.filter((_IndexedEquals if name == leading_field else Exact)(F(name), value))
    rows = rows.order_by(F(leading_field).asc() if is_forward else F(leading_field).desc(), order)
    scan = _PrefixScan(rows.values("pk", order.removeprefix("-")), Field(), count=count)
    direction = "DESC" if order.startswith("-") else "ASC"
    return _TopIds(*arrays, scan, output_field=Field(), direction=direction, count=count)

"""The named SQL in each app's `queries.py` must match the models."""

import re
from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection

from agents import queries
from agents.runtime.fence import COUNTER_FIELDS
from common.db.statements import PARAMETER_PATTERN, ModelQuery, chain_writes, number_parameters

STATEMENTS = {
    f"{app}.{name}": value.sql if isinstance(value, ModelQuery) else value
    for app in ("accounts", "agents", "billing")
    for name, value in vars(import_module(f"{app}.queries")).items()
    if isinstance(value, str | ModelQuery) and not name.startswith("_")
}
INSERT_PATTERN = re.compile(r"INSERT INTO (\w+)(?: AS \w+)? \(([^)]*)\)")


@pytest.mark.parametrize("name", STATEMENTS)
def test_statement_is_valid_for_the_migrated_schema(name, db):
    sql = STATEMENTS[name]
    sql, _ = chain_writes(((sql, ()),)) if "previous" in sql else number_parameters(sql)

    with connection.cursor() as cursor:
        cursor.execute(f"PREPARE checked AS {sql}")
        cursor.execute("SELECT count(*) FROM pg_prepared_statements WHERE name = 'checked'")
        assert cursor.fetchone() == (1,)
        cursor.execute("DEALLOCATE checked")


@pytest.mark.parametrize("name", [name for name, sql in STATEMENTS.items() if "INSERT" in sql])
def test_insert_sets_each_model_field_from_the_parameter_of_its_name(name):
    sql = STATEMENTS[name]
    table, column_list = INSERT_PATTERN.search(sql).groups()
    [model] = [model for model in apps.get_models() if model._meta.db_table == table]
    is_upsert = "ON CONFLICT" in sql  # It has no instance, so database defaults apply.
    expected_columns = {
        field.column
        for field in model._meta.concrete_fields
        if not field.primary_key and not (is_upsert and field.has_db_default())
    }

    columns = column_list.replace(",", " ").split()

    assert set(columns) == expected_columns
    assert PARAMETER_PATTERN.findall(sql) == columns


def test_step_commit_saves_each_counter():
    assignments = re.findall(r"[^.\w](\w+) = %\(\1\)s", queries.UPDATE_COUNTERS)

    assert set(assignments) == set(COUNTER_FIELDS)

"""Database constraints that Django does not provide."""

from typing import Any

from django.db import models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

_CREATE_SQL = """
CREATE OR REPLACE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE integrity_constraint_violation USING
        MESSAGE = 'Rows of ' || TG_TABLE_NAME || ' are never changed or deleted.',
        CONSTRAINT = TG_NAME;
END $$;
CREATE TRIGGER {name} BEFORE UPDATE OR DELETE ON {table}
    FOR EACH ROW EXECUTE FUNCTION refuse_change();
CREATE TRIGGER {second_name} BEFORE TRUNCATE ON {table}
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()
"""
_DROP_SQL = "DROP TRIGGER {name} ON {table}; DROP TRIGGER {second_name} ON {table}"


class AppendOnly(models.BaseConstraint):
    """A trigger-based constraint that raises IntegrityError on UPDATE, DELETE or TRUNCATE."""

    def constraint_sql(self, model: Any, schema_editor: Any) -> Any:
        schema_editor.deferred_sql.append(self.create_sql(model, schema_editor))

    def create_sql(self, model: Any, schema_editor: Any) -> Any:
        return self._format_sql(_CREATE_SQL, model, schema_editor)

    def remove_sql(self, model: Any, schema_editor: Any) -> Any:
        return self._format_sql(_DROP_SQL, model, schema_editor)

    def validate(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing: the constraint restricts operations, not field values."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AppendOnly) and self.name == other.name

    def _format_sql(
        self, sql: str, model: type[models.Model], editor: BaseDatabaseSchemaEditor
    ) -> str:
        quote = editor.quote_name
        return sql.format(
            name=quote(self.name),
            second_name=quote(f"{self.name}_by_truncation"),
            table=quote(model._meta.db_table),
        )

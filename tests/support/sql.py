import re
from contextlib import contextmanager

from django.db import connection
from psycopg import ClientCursor
from psycopg.sql import quote


@contextmanager
def capture_statements():
    """Yield a list of executed SQL, with values. Django's log omits prepared statements' text."""
    statements = []

    def record_statement(execute, sql, values, many, context):
        if isinstance(cursor := context["cursor"].cursor, ClientCursor):
            statements.append(cursor.mogrify(sql, values))
        else:
            statements.append(re.sub(r"\$(\d+)", lambda m: quote(values[int(m[1]) - 1]), sql))
        return execute(sql, values, many, context)

    with connection.execute_wrapper(record_statement):
        yield statements


def count_rows_read(*tables):
    """Return a counter of the rows and index entries of `tables` that this connection has read.

    Only differences within one transaction are meaningful.
    """
    with connection.cursor() as cursor:
        cursor.execute(
            """
            SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
            LEFT JOIN pg_index ON indexrelid = oid
            WHERE coalesce(indrelid, oid) = ANY(%s::regclass[])
            """,
            [list(tables)],
        )
        return cursor.fetchone()[0]

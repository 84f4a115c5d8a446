"""Creates many waiting runs, by copying the rows of one real run."""

from benchmarks.history import COLUMN_NAMES_SQL
from benchmarks.installation import Installation

RUN_ID_SQL = "md5('waiting' || n)::uuid"
CREATED_AT_SQL = "created_at - interval '2 hours' - n * interval '1 second'"
TABLES = {
    "agents_run": (
        "id",
        {"id": RUN_ID_SQL, "created_at": CREATED_AT_SQL, "admitted_at": CREATED_AT_SQL},
    ),
    "agents_wait": (
        "run_id",
        {"id": "gen_random_uuid()", "run_id": RUN_ID_SQL, "event_subject": "event_subject || n"},
    ),
}


def copy_waiting_run(corral: Installation, run: str, numbers: range) -> None:
    """Insert a copy of `run` and its wait for each of `numbers`, with a distinct event subject."""
    for table, (key_column, changes) in TABLES.items():
        names = [name for [name] in corral.execute_sql(COLUMN_NAMES_SQL, table)]
        columns = ", ".join(f'"{name}"' for name in names)
        values = ", ".join(changes.get(name, f'"{name}"') for name in names)
        corral.execute_sql(
            f"""
            INSERT INTO {table} ({columns}) SELECT {values}
            FROM {table}, generate_series({numbers.start}, {numbers.stop - 1}) n
            WHERE {key_column} = '{run}'
            """
        )
        corral.execute_sql(f"VACUUM ANALYZE {table}")
    corral.execute_sql("CHECKPOINT")

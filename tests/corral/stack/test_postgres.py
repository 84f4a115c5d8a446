import os

import psycopg
import pytest

from corral.stack.data_directory import shorten_path
from corral.stack.errors import StackError
from corral.stack.postgres import Postgres


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    directory = tmp_path_factory.mktemp("closed") / f"é & {'long ' * 30}"
    directory.mkdir(mode=0o700)
    with shorten_path(directory) as short_path:
        server = Postgres(short_path / "postgres")
        server.start()
        yield server
        server.stop()


def execute_query(postgres, query):
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        cursor = connection.execute(query)
        return cursor.fetchone()[0] if cursor.description else None


def test_server_enables_fsync_and_disables_tcp(postgres):
    assert execute_query(postgres, "SHOW fsync") == "on"
    assert execute_query(postgres, "SHOW listen_addresses") == ""


def test_server_log_omits_statement_data(postgres):
    execute_query(postgres, "CREATE TABLE prompts (text text CHECK (text = ''))")

    with pytest.raises(psycopg.IntegrityError):
        execute_query(postgres, "INSERT INTO prompts VALUES ('a secret prompt')")

    assert "a secret prompt" not in postgres.log.read_text()


def test_server_recovers_data_after_crash_with_reused_pid(postgres):
    execute_query(postgres, "CREATE TABLE kept AS SELECT 42")
    pid = postgres.pid
    postgres.kill()
    pid_file = postgres.directory / "data/postmaster.pid"
    pid_file.write_text(pid_file.read_text().replace(str(pid), str(os.getppid()), 1))

    postgres.start()

    assert execute_query(postgres, "SELECT * FROM kept") == 42


def test_startup_failure_includes_server_log(tmp_path):
    (tmp_path / "postgres/data").mkdir(parents=True)

    with (
        shorten_path(tmp_path) as short_path,
        pytest.raises(StackError, match=r"(?s)did not start.*postgresql\.conf"),
    ):
        Postgres(short_path / "postgres").start()

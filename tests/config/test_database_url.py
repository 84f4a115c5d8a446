"""DATABASE_URL with start-up options, and through a real PgBouncer."""

import os
import shutil
from urllib.parse import quote

import pytest

from corral.stack.process import Process
from tests.support.stack import get_free_port, run_corral
from tests.support.waiting import wait_for

PRINT_SETTINGS = """
from common.db.statements import execute_statement
sql = "SELECT current_setting(%(name)s)"
names = ["statement_timeout", "jit", "idle_in_transaction_session_timeout"]
print(*(execute_statement(sql, name=name)[0][0] for name in names))
"""
PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


def get_session_settings(env):
    result = run_corral("shell", "--no-imports", "--command", PRINT_SETTINGS, env=env)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.fixture
def start_pgbouncer(services, service_env):
    """Yield a function that starts PgBouncer in `pool_mode` and returns a client environment."""
    if not PGBOUNCER:
        pytest.skip("PgBouncer is not installed (apt-get install pgbouncer).")
    process = Process("pgbouncer", log=services.directory / "pgbouncer.log")

    def start_pooler(pool_mode):
        port, path = get_free_port(), services.directory / "pgbouncer.ini"
        # With /proc/self/cwd, the postgres user needs no access to the parent directories.
        path.write_text(
            "[databases]\ncorral = host=/proc/self/cwd user=corral\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = {pool_mode}\n"
        )
        user_arguments = ["--user=postgres"] if os.geteuid() == 0 else []
        process.log.write_text("")
        process.command = [
            "env",
            "-C",
            services.postgres.directory,
            PGBOUNCER,
            *user_arguments,
            path,
        ]
        process.start()
        wait_for(lambda: "process up" in process.read_log())
        return service_env | {"DATABASE_URL": f"postgresql://corral@127.0.0.1:{port}/corral"}

    yield start_pooler
    process.kill()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-c statement_timeout=7s", ["7s", "off", "20s"]),
        ("-c jit=on -c idle_in_transaction_session_timeout=9s", ["0", "on", "9s"]),
    ],
)
def test_database_url_options_are_preserved(options, expected, service_env):
    url = f"{service_env['DATABASE_URL']}&options={quote(options)}"

    assert get_session_settings(service_env | {"DATABASE_URL": url}) == expected


def test_a_run_finishes_through_pgbouncer_in_session_mode(
    start_pgbouncer, start_process, sandbox_image, agent, submit_job
):
    env = start_pgbouncer("session")
    run = submit_job(agent, 7)

    start_process("worker", DATABASE_URL=env["DATABASE_URL"], CORRAL_POOL_SIZE=0)

    assert get_session_settings(env) == ["0", "off", "20s"]
    wait_for(lambda: agent.runs.filter(id=run.id, status="succeeded").exists(), 60)


@pytest.mark.parametrize(
    ("pool_mode", "command"),
    [("transaction", "beat"), ("transaction", "doctor"), ("statement", "prepare")],
)
def test_non_session_pool_modes_are_rejected(pool_mode, command, start_pgbouncer):
    result = run_corral(command, env=start_pgbouncer(pool_mode))

    assert result.returncode == 1
    assert "Set pool_mode = session" in result.stdout + result.stderr

"""Prompts and inputs do not leak to the audit trail, logs or Redis, for any run outcome."""

import base64
import socket
import threading
from contextlib import contextmanager

import pytest
import redis
from django.db import connection

from agents.models import Process, Run
from agents.runs.attempts import wake_idle_workers
from agents.runs.permits import grant_all_permits
from tests.support.domain import make_token
from tests.support.model_server import build_call_turn, build_error_turn, build_text_turn
from tests.support.stack import HttpApiClient, get_free_port
from tests.support.waiting import wait_for

MARKER = "zq7-private-marker-zq7"
END_SENTINEL = "end-of-recording"
CODE = f"""
def main(run):
    print(run.input, "{MARKER}")
    run.shell("echo {MARKER}")
    raise ValueError(run.input)
"""


def list_encodings(text):
    """Return `text` and its Base64 encoding at each byte offset. Celery messages use Base64."""
    encoded = (base64.b64encode(b"x" * offset + text.encode()).decode() for offset in range(3))
    return [text, *(encoding[4:-4] for encoding in encoded)]


@contextmanager
def record_redis_commands(url):
    """Yield a list of all commands sent to Redis at `url`, which includes transient values."""
    commands = []
    with redis.Redis.from_url(url) as client, client.monitor() as monitor:

        def collect_commands():
            while END_SENTINEL not in (command := monitor.next_command()["command"]):
                commands.append(command)

        listener = threading.Thread(target=collect_commands, daemon=True)
        listener.start()
        yield commands
        client.echo(END_SENTINEL)
        listener.join()


@contextmanager
def reject_marker_rows(table, column):
    """Add a constraint that rejects `MARKER` in `column`. The Postgres error quotes the row."""
    constraint = f"CHECK (strpos({column}, '{MARKER}') = 0) NOT VALID"
    with connection.cursor() as cursor:
        cursor.execute(f"ALTER TABLE {table} ADD CONSTRAINT refuses_marker {constraint}")
        try:
            yield
        finally:
            cursor.execute(f"ALTER TABLE {table} DROP CONSTRAINT refuses_marker")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def dispatch_runs():
    grant_all_permits()
    wake_idle_workers()


@pytest.fixture
def deployment(services, start_process, sandbox_image, owner):
    """An API client for a real web process, and a function that reads the process logs.

    The logs are those of the web process, a real worker, Postgres and Redis.
    """
    port, debug_env = get_free_port(), {"CORRAL_LOG_LEVEL": "DEBUG", "CORRAL_POOL_SIZE": 0}
    web = start_process("web", f"--port={port}", **debug_env)
    worker = start_process("worker", **debug_env)
    wait_for(lambda: is_listening(port) and Process.objects.exists(), 120)
    logs = [process.log for process in (web, worker, services.postgres, services.redis)]
    api = HttpApiClient(f"http://127.0.0.1:{port}", make_token(owner))
    return api, lambda: "".join(log.read_text(errors="replace") for log in logs)


def test_marker_is_absent_from_audit_trail_logs_and_redis(
    deployment, project, connect_model, model_server, settings
):
    api, read_logs = deployment
    connect_model()
    model_server.enqueue_turns(
        build_call_turn("shell", command=f"echo {MARKER}"),
        build_text_turn(MARKER),
        build_error_turn(400, message=MARKER),
    )

    with record_redis_commands(settings.REDIS_URL) as commands:
        prompt_agent = api.create_agent(prompt=f"Repeat {MARKER}")
        code_agent = api.create_agent(code=CODE)
        succeeded = api.wait_for_run(api.start_run(prompt_agent, MARKER))
        provider_error_run = api.wait_for_run(api.start_run(prompt_agent, MARKER))
        program_error_run = api.wait_for_run(api.start_run(code_agent, MARKER))
        assert (succeeded["status"], succeeded["result"]) == ("succeeded", MARKER)
        for run in (provider_error_run, program_error_run):
            assert (run["status"], MARKER in run["reason"]) == ("failed", True)

        with reject_marker_rows("agents_run", "input"):
            assert (
                api.post(f"agents/{code_agent['id']}/runs/", {"input": MARKER}).status_code >= 500
            )
        with reject_marker_rows("agents_step", "request"):
            database_error_run = api.start_run(code_agent, MARKER)
            wait_for(
                lambda: (
                    dispatch_runs()
                    or Run.objects.filter(id=database_error_run["id"], status="failed")
                ),
                120,
                0.2,
            )

    outputs = {
        "the audit trail": api.get("audit/export/").text,
        "the logs": read_logs(),
        "Redis": "\n".join(commands),
    }
    assert outputs["the audit trail"].count("run.billed") == 4
    assert outputs["the logs"].count("CheckViolation") > 1
    assert "agents.work" in outputs["Redis"]
    for name, text in outputs.items():
        assert not any(encoding in text for encoding in list_encodings(MARKER)), name

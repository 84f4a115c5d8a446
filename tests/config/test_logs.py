import json
import logging
import os
import subprocess
import sys
from uuid import uuid4

import pytest
from django.urls import reverse

from agents.models import Process
from common.logs import bind_run_to_logs
from config.logs import JSONFormatter, RedactingFormatter
from tests.support.waiting import wait_for


def format_log_record(message, exc_info=None, formatter=JSONFormatter):
    record = logging.LogRecord("agents", logging.ERROR, "", 0, message, (), exc_info)
    return formatter().format(record)


def test_json_log_record_includes_current_run_id():
    run_id = uuid4()
    with bind_run_to_logs(run_id):
        line = format_log_record('Two "lines"\nof text.')

    assert "\n" not in line
    assert json.loads(line)["message"] == 'Two "lines"\nof text.'
    assert json.loads(line)["run"] == str(run_id)
    assert "run" not in json.loads(format_log_record("Later."))


def test_exception_log_includes_type_and_omits_message():
    prompt = uuid4().hex
    try:
        raise ValueError(prompt)
    except ValueError:
        line = format_log_record("It broke.", sys.exc_info())

    assert json.loads(line)["exception"].endswith("builtins.ValueError")
    assert prompt not in line


@pytest.mark.parametrize("formatter", [RedactingFormatter, JSONFormatter])
def test_url_path_secret_is_redacted(formatter):
    secret = uuid4().hex
    reset = reverse("account_reset_password_from_key", args=["1", secret])
    for path in (reverse("signin_link", args=[secret]), reverse("join", args=[secret]), reset):
        line = format_log_record(f"Internal Server Error: {path}", formatter=formatter)
        assert secret not in line
        assert path[:6] in line


def test_worker_logs_only_json_during_shutdown(start_process):
    worker = start_process("control", CORRAL_LOG_FORMAT="json")
    wait_for(Process.objects.exists, 60)

    worker.stop()

    lines = worker.log.read_text().splitlines()
    assert [line for line in lines if not line.startswith('{"time": ')] == []


def test_warnings_and_thread_exceptions_use_log_formatter():
    program = """if True:
        import logging.config, threading, warnings
        from config.logs import capture_warnings_and_thread_errors
        from config.settings import LOGGING
        logging.config.dictConfig(LOGGING)
        capture_warnings_and_thread_errors()
        warnings.warn("Careful")
        threading.Thread(target=int, args=["a prompt"]).start()
    """
    env = os.environ | {"CORRAL_LOG_FORMAT": "json"}

    log = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True).stderr

    assert [json.loads(line)["level"] for line in log.splitlines()] == ["WARNING", "ERROR"]
    assert b"a prompt" not in log

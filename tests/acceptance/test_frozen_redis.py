"""Redis accepts connections but sends no responses, as after SIGSTOP."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import redis
from django.core.cache import cache
from django.db import connection

from agents.models import Decision, Run
from agents.runs import wakeups
from agents.runs.finalization import cancel_run
from common.errors import ServiceUnavailableError
from common.redis import build_redis_key, circuit_breaker, get_redis
from tests.support.concurrency import run_concurrently
from tests.support.domain import make_token, update_fields
from tests.support.model_server import build_text_turn
from tests.support.stack import HttpApiClient, run_corral
from tests.support.waiting import wait_for

pytestmark = pytest.mark.background_sender


@pytest.fixture
def connection_states(monkeypatch):
    """One boolean per Redis read timeout: True if the thread had a database connection."""
    states = []
    read_response = redis.UnixDomainSocketConnection.read_response

    def record_timeout(self, *args, **kwargs):
        try:
            return read_response(self, *args, **kwargs)
        except redis.TimeoutError:
            states.append(connection.connection is not None)
            raise

    monkeypatch.setattr(redis.UnixDomainSocketConnection, "read_response", record_timeout)
    return states


def wait_for_background_sends():
    """Block until all earlier sends finish, by occupying every sender thread with a barrier."""
    barrier = threading.Barrier(wakeups.SENDER_THREADS + 1)
    for _ in range(wakeups.SENDER_THREADS):
        wakeups.submit_send(barrier.wait)
    barrier.wait(60)


@pytest.fixture(autouse=True)
def _finish_background_sends(services):
    yield
    wait_for_background_sends()


def test_api_responds_and_cancel_succeeds_while_redis_is_frozen(
    services, asgi_server_url, owner, project, agent, submit_job, connection_states
):
    api, run = HttpApiClient(asgi_server_url, make_token(owner)), submit_job(agent)
    wait_for_background_sends()
    connection.close()
    requests = [("events/", {"project": str(project.id), "type": "ticket.created"})] * 12
    requests += [(f"agents/{agent.id}/runs/", {})] * 12

    with services.freeze_redis(), ThreadPoolExecutor(len(requests)) as executor:
        responses = list(executor.map(lambda request: api.post(*request), requests))
        canceled = api.post(f"runs/{run.id}/cancel/")
        readiness = api.get("/readyz")

    assert [response.status_code for response in responses] == [202] * 12 + [503] * 12
    assert "Redis" in responses[-1].json()["detail"]
    assert (canceled.status_code, canceled.json()["status"]) == (200, "canceled")
    assert readiness.status_code == 503
    assert readiness.json()["causes"] == {"redis": "Redis is unavailable."}
    assert set(connection_states) == {False}
    assert api.post(f"agents/{agent.id}/runs/", {}).status_code == 202


def test_concurrent_admissions_release_database_connection_while_waiting(
    services, agent, submit_job, connection_states
):
    connection.close()

    with services.freeze_redis():
        results = run_concurrently(*[lambda: submit_job(agent)] * connection.pool.max_size)

    assert {type(result) for result in results} == {ServiceUnavailableError}
    assert set(connection_states) == {False}
    assert not Decision.objects.exists()


def test_cache_times_out_once_then_fails_fast(services, connection_states):
    Run.objects.count()

    with services.freeze_redis():
        with pytest.raises(redis.TimeoutError):
            cache.get("key")
        for get_value in (cache.get, get_redis().get):
            with pytest.raises(redis.ConnectionError, match="did not respond"):
                get_value("key")

    assert set(connection_states) == {False}
    assert cache.get("key") is None


def test_after_commit_calls_run_on_background_thread(
    services, agent, submit_job, actor, monkeypatch
):
    run, threads = submit_job(agent), set()
    wait_for_background_sends()
    monkeypatch.setattr(
        circuit_breaker, "raise_if_open", lambda: threads.add(threading.current_thread())
    )

    cancel_run(run, actor=actor)
    wait_for_background_sends()

    assert threads
    assert threading.current_thread() not in threads


def test_broker_publish_times_out(services, caplog):
    with services.freeze_redis():
        wakeups.wake_workers()
        wait_for_background_sends()

    assert "An after-commit call failed (" in caplog.text


def test_short_lived_command_flushes_wakeups_before_exit(service_env):
    code = """
import time
from agents.runs.wakeups import send_after_commit, wake_workers
for _ in range(6):
    send_after_commit(lambda: (time.sleep(0.2), wake_workers()))
"""

    result = run_corral("shell", "--command", code, env=service_env)

    assert result.returncode == 0, result.stderr
    assert get_redis().llen(build_redis_key("runs")) == 6


def test_runs_finish_with_minimum_connection_pool_and_workers_recover(
    start_worker, services, connect_model, model_server, plan, make_agent, agent, submit_job
):
    connect_model()
    gate = threading.Event()
    model_server.enqueue_turns(*[build_text_turn("Yes.", gate=gate) for _ in range(3)])
    start_worker(CORRAL_DATABASE_CONNECTIONS=2)
    update_fields(plan, max_concurrent_runs=3)
    model_agent = make_agent("def main(run): return run.model('Ready?')")
    for _ in range(3):
        submit_job(model_agent)
    model_server.wait_until(lambda: model_server.stalled_count == 3)

    with services.freeze_redis():
        gate.set()
        wait_for(lambda: Run.objects.filter(status="succeeded").count() == 3, 60)
        with suppress(redis.RedisError):
            get_redis().ping()  # Extend the freeze beyond the socket timeout.

    submit_job(agent)
    wait_for(lambda: Run.objects.filter(status="succeeded").count() == 4, 60)

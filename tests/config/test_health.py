from tests.support.waiting import wait_for


def get_failed_checks(client):
    return {name for name, passed in client.get("/readyz").json()["checks"].items() if not passed}


def test_liveness_passes_and_readiness_fails_when_servers_are_down(client, services):
    services.postgres.stop()
    services.redis.stop()

    assert client.get("/healthz").status_code == 200
    assert client.get("/readyz").status_code == 503
    assert {"postgres", "redis"} <= get_failed_checks(client)


def test_readiness_requires_worker_control_worker_and_scheduler(client, start_process):
    assert client.get("/readyz").status_code == 503
    assert get_failed_checks(client) == {"worker", "control", "scheduler"}

    for kind in ("worker", "control", "beat"):
        start_process(kind, CORRAL_POOL_SIZE=0)

    wait_for(lambda: client.get("/readyz").status_code == 200, 60)
    assert not get_failed_checks(client)


def test_failed_readiness_check_logs_no_error(client, db, caplog):
    assert client.get("/readyz").status_code == 503

    assert not [record for record in caplog.records if record.name == "django.request"]

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from sandbox import Engine, Pool, Profile


@pytest.fixture
def isolated_engine(engine, request):
    test_engine = Engine(f"{engine.installation}-{request.node.name}")
    yield test_engine
    for container in test_engine.list_containers():
        test_engine.remove_container(container.id)


@pytest.fixture
def pool(isolated_engine, wait_until):
    with closing(Pool(isolated_engine, "worker", Profile(), 2)) as pool:
        wait_until(lambda: pool.warm_count == 2)
        yield pool


def test_warm_sandbox_is_acquired_and_replaced(pool, wait_until):
    warm_ids = pool.list_container_ids()
    sandbox = pool.acquire()
    assert sandbox.id in warm_ids
    wait_until(lambda: pool.warm_count == 2)
    assert len(pool.list_container_ids()) == 3
    sandbox.destroy()
    assert sandbox.id not in pool.list_container_ids()


def test_acquire_skips_killed_sandboxes(pool, docker_api):
    killed_ids = pool.list_container_ids()
    for container_id in killed_ids:
        docker_api.kill(container_id)
    sandbox = pool.acquire()
    assert sandbox.id not in killed_ids
    assert sandbox.is_responsive()


def test_non_default_profile_starts_cold(pool):
    warm_ids = pool.list_container_ids()
    sandbox = pool.acquire(Profile(memory_mb=99))
    assert pool.list_container_ids() - warm_ids == {sandbox.id}
    assert sandbox.profile.memory_mb == 99


def test_concurrent_acquires_are_distinct_and_tracked(pool, isolated_engine, wait_until):
    def check_sweep():
        listed = {container.id for container in isolated_engine.list_containers()}
        assert listed <= pool.list_container_ids()
        return all(future.done() for future in futures)

    with ThreadPoolExecutor(5) as executor:
        futures = [executor.submit(pool.acquire) for _ in range(5)]
        wait_until(check_sweep)
    assert len({future.result().id for future in futures}) == 5


def test_close_removes_only_warm_sandboxes(pool, isolated_engine, wait_until):
    acquired = pool.acquire()
    pool.close()
    wait_until(
        lambda: [container.id for container in isolated_engine.list_containers()] == [acquired.id]
    )
    assert acquired.is_responsive()


def test_pool_fills_after_engine_recovers(
    isolated_engine, monkeypatch, tmp_path, caplog, wait_until
):
    with monkeypatch.context() as outage:
        outage.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
        pool = Pool(isolated_engine, "worker", Profile(), 1)
        wait_until(lambda: "could not be refilled" in caplog.text)
    with closing(pool):
        wait_until(lambda: pool.warm_count == 1)

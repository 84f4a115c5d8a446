from functools import partial

import pytest

from agents.models import Process
from agents.runs.presence import count_healthy_processes
from tests.support.stack import Stack
from tests.support.waiting import wait_for

SHORT_TIMEOUT_ENV = {
    "CORRAL_SILENCE_SECONDS": 4,
    "CORRAL_HANDOVER_SECONDS": 3,
    "CORRAL_POOL_SIZE": 0,
}


@pytest.fixture(scope="module")
def _module_stack():
    with Stack() as stack:
        yield stack


@pytest.fixture
def stack(_module_stack):
    """A real `corral up` stack, shared within a test module. Its log is shown on failure."""
    if not _module_stack.process.is_running():
        _module_stack.start()
    yield _module_stack
    print(_module_stack.log)


@pytest.fixture
def start_worker(start_process, sandbox_image, settings):
    """Start beat and a control worker, and return a function that starts a run worker.

    The function returns the worker process once it is ready.
    """
    settings.SILENCE_SECONDS = SHORT_TIMEOUT_ENV["CORRAL_SILENCE_SECONDS"]
    start_with_short_timeouts = partial(start_process, **SHORT_TIMEOUT_ENV)
    start_with_short_timeouts("control")
    start_with_short_timeouts("beat")

    def start_worker(**env):
        worker = start_with_short_timeouts("worker", **env)
        wait_for(Process.objects.filter(pid=worker.pid).exists, 60)
        wait_for(lambda: all(count_healthy_processes().values()), 60)
        return worker

    return start_worker

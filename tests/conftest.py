import os

import pytest
from django.test import TransactionTestCase

from config.environment import get_data_dir
from tests.support.services import Services, flush_tables

pytest_plugins = [
    "tests.support.domain",
    "tests.support.pages",
    "tests.support.api",
    "tests.support.http_server",
    "tests.support.runs",
    "tests.support.browser",
    "tests.support.staff",
    "tests.support.retention",
    "tests.support.bucket",
]


@pytest.fixture(scope="session")
def _servers():
    assert os.environ["DJANGO_SETTINGS_MODULE"] == "tests.settings", "Tests need tests.settings"
    with Services(get_data_dir()) as servers:
        yield servers


@pytest.fixture(scope="session")
def django_db_modify_db_settings(_servers):
    """Skip the database name suffix, because each pytest process has its own servers."""


@pytest.fixture(scope="session")
def django_db_keepdb():
    """Skip database creation and deletion, because the database is discarded with its server."""
    return True


@pytest.fixture(scope="session", autouse=True)
def _patch_database_flush():
    """Replace Django's TRUNCATE of every table after a transactional test with a faster flush."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TransactionTestCase, "_fixture_teardown", lambda case: flush_tables())
        yield


@pytest.fixture(autouse=True)
def _flush_redis(request):
    """Flush Redis before each test that uses the database."""
    database_fixtures = {"db", "transactional_db", "live_server", "services"} & set(
        request.fixturenames
    )
    if database_fixtures or request.node.get_closest_marker("django_db"):
        request.getfixturevalue("_servers").flush_redis()


@pytest.fixture(autouse=True)
def _send_synchronously(request, monkeypatch):
    """Make after-commit calls synchronous, unless the test is marked `background_sender`."""
    from agents.runs import wakeups

    if not request.node.get_closest_marker("background_sender"):
        monkeypatch.setattr(wakeups, "submit_send", wakeups._call_logging_outage)


def pytest_configure(config):
    config.addinivalue_line("markers", "background_sender: after-commit calls use their threads")


@pytest.fixture
def services(_servers, transactional_db):
    """Yield the test Postgres and Redis, and restart at teardown any that the test stopped."""
    yield _servers
    _servers.start_stopped_servers()


@pytest.fixture
def service_env(transactional_db):
    """Return the environment for a child process that shares this test's database and Redis."""
    return {**os.environ, "DJANGO_SETTINGS_MODULE": "config.settings"}


@pytest.fixture
def model_server():
    from tests.support.model_server import ModelServer

    with ModelServer() as server:
        yield server


@pytest.fixture
def start_process(service_env, tmp_path):
    """Yield a function that starts a real process on the test database.

    Example: `start_process("worker", CORRAL_POOL_SIZE=1)`.
    """
    from tests.support.stack import ProcessManager

    with ProcessManager(service_env, tmp_path) as process_manager:
        yield process_manager.start

"""An API test client that authenticates with a real token, and API fixtures."""

import json
import socket
import threading

import pytest
from django.test import Client

from accounts.models import Permission
from tests.support.domain import make_token
from tests.support.waiting import wait_for


class ApiClient:
    """A JSON API client: `api.post("agents/", {...})`.

    Keyword arguments go to Django's test client.
    """

    def __init__(self, token):
        self.token = token
        self.client = Client(headers={"Authorization": f"Bearer {token}"})

    def request(self, method, path, body=None, **options):
        """Send a request. `body` is encoded as JSON unless it is `bytes`."""
        if not isinstance(body, bytes):
            body = b"" if body is None else json.dumps(body, default=str)
        options.setdefault("content_type", "application/json")
        url = path if path.startswith(("/", "http")) else f"/api/v1/{path}"
        return self.client.generic(method, url, body, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def put(self, path, body=None, **options):
        return self.request("PUT", path, body, **options)

    def patch(self, path, body=None, **options):
        return self.request("PATCH", path, body, **options)

    def delete(self, path, **options):
        return self.request("DELETE", path, **options)

    def list(self, path):
        """Return the results of every page of the list endpoint at `path`."""
        rows = []
        while path:
            response = self.get(path)
            assert response.status_code == 200, response.content
            rows += response.json()["results"]
            path = response.json()["next"]
        return rows


def read_problem(response, expected_status):
    """Assert that `response` is a problem document with `expected_status`, and return its JSON."""
    assert response.status_code == expected_status, response.content
    assert response.headers["Content-Type"] == "application/problem+json"
    problem = response.json()
    assert problem["status"] == expected_status
    return problem


@pytest.fixture
def make_api_client(db):
    """Return a factory that builds an `ApiClient` with a new token for `user` and `scopes`."""
    return lambda user, scopes=Permission.values: ApiClient(make_token(user, scopes))


@pytest.fixture
def api(make_api_client, owner, project):
    """Return an `ApiClient` for the project's owner."""
    return make_api_client(owner)


@pytest.fixture
def asgi_server_url(transactional_db):
    """Serve the ASGI application from a thread of the test process, and yield its base URL."""
    import uvicorn

    from config.asgi import application

    config = uvicorn.Config(
        application, lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=5
    )
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        wait_for(lambda: server.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture
def make_interrupt(make_agent, submit_job, execute_due_runs):
    """Return a factory for the open interrupt of a new run that calls "confirm" or "approve"."""

    def make_interrupt(method_name="confirm"):
        run = execute_due_runs(
            submit_job(make_agent(f"def main(run): return run.{method_name}('Go on?')"))
        )
        return run.interrupts.get()

    return make_interrupt

"""Real Corral processes for tests: a full `corral up`, or single processes on the test database."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import closing
from dataclasses import dataclass
from email.message import Message
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from config.environment import KEYS_FILE, read_variables
from corral.stack.process import CORRAL_COMMAND, Process
from corral.stack.supervisor import PIDS_FILE
from corral.stack.up import remove_containers
from tests.support.waiting import wait_for

NONTERMINAL_STATUSES = ("queued", "running", "waiting")
COMMANDS = {
    "worker": ["worker"],
    "control": ["worker", "--control"],
    "beat": ["beat"],
    "web": ["web"],
}


def get_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def build_clean_env(**variables):
    """Return `os.environ` without any Corral configuration, plus `variables`."""
    excluded_prefixes = (
        "CORRAL_",
        "DATABASE_URL",
        "REDIS_URL",
        "DJANGO_SETTINGS_MODULE",
        "PYTHONPATH",
    )
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)
    }
    return inherited | {name: str(value) for name, value in variables.items()}


def run_corral(*arguments, env, command=CORRAL_COMMAND):
    """Run a `corral` command to completion, and capture its output as text."""
    return subprocess.run(
        [*command, *map(str, arguments)], env=env, capture_output=True, text=True, timeout=120
    )


@dataclass(frozen=True)
class Response:
    status_code: int
    headers: Message
    text: str

    def json(self):
        return json.loads(self.text)


class HttpApiClient:
    """An HTTP client that follows no redirects. A relative path is resolved against /api/v1/."""

    def __init__(self, url, token):
        self.address = urlsplit(url).netloc
        self.token = token

    def request(self, method, path, body=None, headers=None):
        path = path if path.startswith("/") else f"/api/v1/{path}"
        default_headers = {
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
        }
        payload = None if body is None else json.dumps(body)
        with closing(HTTPConnection(self.address, timeout=60)) as connection:
            connection.request(method, path, payload, default_headers | (headers or {}))
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read().decode())

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def patch(self, path, body, **options):
        return self.request("PATCH", path, body, **options)

    def create_agent(self, **fields):
        """Create an agent in the sample project, and return its JSON."""
        project = self.get("projects/").json()["results"][0]["id"]
        response = self.post("agents/", {"project": project, "name": "Test agent", **fields})
        assert response.status_code == 201, response.text
        return response.json()

    def start_run(self, agent, input=None):
        response = self.post(f"agents/{agent['id']}/runs/", {"input": input})
        assert response.status_code == 202, response.text
        return response.json()

    def wait_for_run(self, run, timeout=60):
        """Poll `run` until it has a terminal status, and return its JSON."""

        def get_finished_run():
            latest = self.get(f"runs/{run['id']}/").json()
            return latest["status"] not in NONTERMINAL_STATUSES and latest

        return wait_for(get_finished_run, timeout, interval=0.05)


class Stack:
    """A context manager that runs `corral up` on a free port, in a temporary directory."""

    def __init__(self, env=None, command=CORRAL_COMMAND, directory_name="data"):
        self.command = command
        self.temporary_directory = Path(tempfile.mkdtemp(prefix="corral-stack-"))
        self.data_directory = self.temporary_directory / directory_name
        self.port = get_free_port()
        self.env = build_clean_env(CORRAL_DATA_DIR=self.data_directory, **(env or {}))
        self.process = Process(
            "up", log=self.temporary_directory / "up.log", orphan_signal=signal.SIGTERM
        )

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        print(self.log)
        shutil.rmtree(self.temporary_directory)

    def start(self):
        """Start or restart the stack with the current `env` and `port`, and wait until ready."""
        self.process.log.write_text("")
        self.process.command = [
            "env",
            "-C",
            self.temporary_directory,
            *self.command,
            "up",
            f"--port={self.port}",
        ]
        self.process.env = self.env
        self.process.start()
        wait_for(lambda: "Corral is ready" in self.log or not self.process.is_running(), 240)
        assert self.process.is_running(), self.log

    def stop(self):
        self.process.stop()

    def run_command(self, *arguments):
        """Run a `corral` command that must succeed against this stack, and return its output."""
        result = run_corral(*arguments, env=self.env, command=self.command)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def api(self):
        return HttpApiClient(self.url, (self.data_directory / "owner-token").read_text().strip())

    @property
    def log(self):
        return self.process.log.read_text(errors="replace")

    @property
    def installation(self):
        return read_variables(self.data_directory / KEYS_FILE)["CORRAL_INSTALLATION"]

    @property
    def pids(self):
        """The PIDs of postgres, redis, web, worker, control and beat, by name."""
        return {
            name: int(pid) for name, pid in read_variables(self.data_directory / PIDS_FILE).items()
        }


class ProcessManager:
    """Starts processes on the test database. On exit, kills them and removes their containers."""

    def __init__(self, env, log_directory):
        self.env = env
        self.log_directory = log_directory
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            process.kill()
            print(f"--- {process.name}\n{process.read_log(200)}")
        remove_containers(self.env["CORRAL_INSTALLATION"])

    def start(self, kind, *arguments, **env):
        """Start a worker, control, beat or web process with the extra variables `env`.

        Return its `Process` without waiting for readiness.
        """
        name = f"{kind}-{len(self.processes)}"
        process = Process(
            name,
            [*CORRAL_COMMAND, *COMMANDS[kind], *arguments],
            env=self.env | {variable: str(value) for variable, value in env.items()},
            log=self.log_directory / f"{name}.log",
        )
        self.processes.append(process)
        process.start()
        return process

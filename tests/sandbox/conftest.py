import io
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from textwrap import dedent

import docker
import pytest

from sandbox import DEFAULT_IMAGE, Engine, Excerpt, Pool, Profile, Workspace, ensure_image

IDLE_PROGRAM = "def main(run):\n    while True:\n        run.step('clock', 'clock', {})"


class MemoryStore(dict):
    def save(self, digest, content):
        self[digest] = content.read()

    def open(self, digest):
        return io.BytesIO(self[digest])


class Driver:
    """Acts as the worker for one sandbox."""

    def __init__(self, sandbox, workspace):
        self.sandbox = sandbox
        self.workspace = workspace
        self.log = Excerpt()
        self.on_log = lambda: None

    def append_log(self, output):
        self.log = self.log.append(*output)
        self.on_log()

    def run_shell(self, command, **options):
        return self.sandbox.run_tool("shell", {"command": command, **options})

    def get_output(self, command):
        result = self.run_shell(command)
        assert result.get("exit_code") == 0, result
        return result["stdout"]

    def run_python(self, code):
        return self.get_output(f"python3 -S - <<'END'\n{dedent(code)}\nEND")

    def read_file(self, path):
        return b"".join(self.workspace.read(path))

    def run_to_completion(self):
        """Execute the program's tool calls until it ends, and return its final message."""
        while isinstance(turn := self.sandbox.receive_turn(), list):
            [call] = turn
            self.sandbox.send_result(call.path, self.sandbox.run_tool(call.name, call.request))
        return turn


@pytest.fixture(scope="session")
def engine():
    ensure_image(DEFAULT_IMAGE, print)
    engine = Engine(f"test-{uuid.uuid4()}")
    yield engine
    for container in engine.list_containers():
        engine.remove_container(container.id)


@pytest.fixture(scope="session")
def docker_api():
    with closing(docker.from_env().api) as api:
        yield api


@pytest.fixture(scope="module")
def shared_pool(engine):
    with closing(Pool(engine, "tests", Profile(), 1)) as pool:
        yield pool


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def launch_program(shared_pool, store):
    """Return a function that starts `source`. Without `source`, the guest idles at a step."""
    sandboxes = []

    def launch_program(source=None, context=None, workspace=None, **limits):
        sandboxes.append(sandbox := shared_pool.acquire(Profile(**limits)))
        workspace = workspace or Workspace(store)
        driver = Driver(sandbox, workspace)
        program = IDLE_PROGRAM if source is None else dedent(source)
        sandbox.start(program, context or {}, workspace, driver.append_log)
        if source is None:
            sandbox.receive_turn()
        return driver

    yield launch_program
    for sandbox in sandboxes:
        sandbox.destroy()


@pytest.fixture
def guest(launch_program):
    return launch_program()


@pytest.fixture(scope="module")
def shared_guest(shared_pool):
    """A module-scoped guest, for tests that leave no processes and use unique file names."""
    sandbox, workspace = shared_pool.acquire(), Workspace(MemoryStore())
    sandbox.start(IDLE_PROGRAM, {}, workspace)
    sandbox.receive_turn()
    yield Driver(sandbox, workspace)
    sandbox.destroy()


@pytest.fixture
def wait_until():
    def wait_until(condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, "The condition was not met within 30 seconds"
            time.sleep(0.02)

    return wait_until


@pytest.fixture
def start_command():
    """Return a function that starts a command in a thread and returns its future on output."""
    executor = ThreadPoolExecutor()

    def start_command(sandbox, command):
        printed = threading.Event()
        arguments = {"command": command}
        future = executor.submit(sandbox.run_tool, "shell", arguments, lambda _: printed.set())
        assert printed.wait(30)
        return future

    yield start_command
    executor.shutdown(wait=False)

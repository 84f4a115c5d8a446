"""The client for all of Corral's Docker engine operations."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import Any

import docker
import requests
from docker.errors import APIError, DockerException, ImageNotFound, NotFound
from docker.types import LogConfig, Ulimit
from urllib3.exceptions import HTTPError

from sandbox import boot
from sandbox.channel import Channel
from sandbox.errors import EngineError, MissingCgroupError, SandboxViolationError
from sandbox.guest import wire
from sandbox.image import has_image
from sandbox.profile import Profile
from sandbox.sandbox import Sandbox

INSTALLATION_LABEL = "corral.installation"
OWNER_LABEL = "corral.owner"
ID_LABEL = "corral.sandbox"

USER_ID = 1000
ENVIRONMENT = {
    "HOME": wire.HOME,
    # Equivalent to LANG=C.UTF-8, which would make every process load 11 more files.
    "LANG": "C",
    "LC_CTYPE": "C.UTF-8",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
}
PING_TIMEOUT_SECONDS = 20
TIMEOUT_SECONDS = 60
MAX_PARALLEL_STARTS = 8  # Additional starts queue inside the engine and time out.
KILLED_EXIT_CODE = 137
OOM_SCORE_ADJUSTMENT = 300  # The host's OOM killer picks sandboxes before Corral or Postgres.
CGROUP_CONTROLLERS = {"MemoryLimit": "memory", "PidsLimit": "pids", "CpuCfsQuota": "cpu"}


@dataclass(frozen=True)
class Container:
    id: str
    owner: str
    created: datetime
    running: bool


def generate_container_id() -> str:
    """Return a unique container name.

    Corral uses it as the id, since it is known before creation.
    """
    return f"corral-{uuid.uuid4().hex}"


class Engine:
    """A thread-safe Docker client.

    Each operation opens a connection, so it survives engine restarts.
    """

    def __init__(
        self, installation: str, ping_timeout_seconds: float = PING_TIMEOUT_SECONDS
    ) -> None:
        self.installation = installation
        self._ping_timeout_seconds = ping_timeout_seconds
        self._version = "auto"
        self._has_cgroup_controllers = False
        self._start_semaphore = threading.Semaphore(MAX_PARALLEL_STARTS)

    def check_availability(self, profile: Profile | None = None) -> None:
        """Raise EngineError unless the engine responds and has `profile`'s image and runtime."""
        with self._open_client() as api:
            api.ping()
            self._require_cgroup_controllers(api)
            if profile and not has_image(api, profile.image):
                raise ImageNotFound(profile.image, explanation=profile.image)
            if profile and profile.runtime and profile.runtime not in api.info()["Runtimes"]:
                raise EngineError(
                    f"The Docker engine has no runtime named {profile.runtime}. "
                    "Add it to the engine's daemon.json, or choose another."
                )

    def start_sandbox(self, profile: Profile, owner: str, container_id: str = "") -> Sandbox:
        """Return a sandbox whose guest has booted, or raise EngineError."""
        name = container_id or generate_container_id()
        with self._start_semaphore, ExitStack() as rollback:
            with self._open_client() as api:
                self._require_cgroup_controllers(api)
                rollback.callback(self._try_remove_container, name)
                self._create_container(api, name, profile, owner)
                # Attach first: output that arrives along with the HTTP headers is lost.
                channel = _attach_channel(api, name)
                rollback.callback(channel.close)
                api.start(name)
            _boot_guest(channel, profile)
            rollback.pop_all()
        return Sandbox(
            name,
            profile,
            channel,
            remove=partial(self.remove_container, name),
            get_exit_error=partial(self._get_exit_error, name, profile),
        )

    def list_containers(self) -> list[Container]:
        """List this installation's containers, running or not."""
        with self._open_client() as api:
            label = f"{INSTALLATION_LABEL}={self.installation}"
            containers = api.containers(all=True, filters={"label": label})
        return [
            Container(
                id=container["Labels"].get(ID_LABEL, container["Id"]),
                owner=container["Labels"].get(OWNER_LABEL, ""),
                created=datetime.fromtimestamp(container["Created"], UTC),
                running=container["State"] == "running",
            )
            for container in containers
        ]

    def remove_container(self, container_id: str) -> None:
        """Kill and remove a container. Ignore one that is already removed or being removed."""
        with self._open_client() as api:
            try:
                api.remove_container(container_id, force=True, v=True)
            except APIError as error:
                if error.status_code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    raise

    def _require_cgroup_controllers(self, api: docker.APIClient) -> None:
        """Raise MissingCgroupError if the engine lacks one of CGROUP_CONTROLLERS.

        Docker ignores a limit whose controller is missing, and starts the container anyway.
        """
        if self._has_cgroup_controllers:
            return
        info = api.info()
        if missing := [name for key, name in CGROUP_CONTROLLERS.items() if not info.get(key)]:
            raise MissingCgroupError(
                "The Docker engine cannot enforce a sandbox's limits, because it lacks these "
                f"cgroup controllers: {', '.join(missing)}. Enable them on its host or, for a "
                "rootless engine, use cgroups 2 and set `Delegate=cpu memory pids` in the "
                "systemd unit user@.service."
            )
        self._has_cgroup_controllers = True

    def _try_remove_container(self, container_id: str) -> None:
        with suppress(EngineError):
            self.remove_container(container_id)

    @contextmanager
    def _open_client(self) -> Iterator[docker.APIClient]:
        try:
            client = docker.from_env(version=self._version, timeout=TIMEOUT_SECONDS)
            with closing(client.api) as api:
                self._version = api.api_version
                api.trust_env = False  # Attach streams cannot use a proxy, so skip the lookup.
                yield api
        except ImageNotFound as error:
            raise EngineError(
                f"The sandbox image is missing ({error.explanation}). "
                "Build or pull it with: corral image [NAME]"
            ) from error
        except APIError as error:
            self._version = "auto"
            raise EngineError(
                f"The Docker engine returned an error: {error.explanation}"
            ) from error
        except (DockerException, HTTPError, OSError) as error:
            # The next connection may reach a different engine.
            self._version, self._has_cgroup_controllers = "auto", False
            raise EngineError(
                "The Docker engine is unreachable. Start it, or set DOCKER_HOST, and check that "
                f"`docker info` works for this user (who may need the docker group). Cause: {error}"
            ) from error

    def _create_container(
        self, api: docker.APIClient, name: str, profile: Profile, owner: str
    ) -> None:
        mount_options = (
            f"rw,exec,nosuid,nodev,strictatime,size={profile.disk_mb}m,"
            f"nr_inodes={2 * wire.MAX_ENTRIES},uid={USER_ID},gid={USER_ID},mode=755"
        )
        host_config = api.create_host_config(
            auto_remove=True,
            network_mode="none",
            read_only=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            ipc_mode="private",
            init=False,
            log_config=LogConfig(type="none"),
            tmpfs=dict.fromkeys(wire.WRITABLE_DIRECTORIES, mount_options),
            mem_limit=profile.memory_mb * 2**20,
            memswap_limit=profile.memory_mb * 2**20,
            cpu_period=100_000,
            cpu_quota=round(profile.cpus * 100_000),
            oom_score_adj=OOM_SCORE_ADJUSTMENT,
            pids_limit=profile.processes,
            ulimits=[Ulimit(name="core", soft=0, hard=0)],
            runtime=profile.runtime or None,
        )
        # With stdin open and no detach, Docker sets StdinOnce: the worker's exit sends EOF.
        api.create_container(
            profile.image,
            name=name,
            entrypoint=boot.build_command(self._ping_timeout_seconds),
            stdin_open=True,
            stop_signal="SIGKILL",
            user=f"{USER_ID}:{USER_ID}",
            hostname="sandbox",
            working_dir="/",
            environment=ENVIRONMENT,
            network_disabled=True,
            use_config_proxy=False,
            healthcheck={"test": ["NONE"]},
            labels={INSTALLATION_LABEL: self.installation, OWNER_LABEL: owner, ID_LABEL: name},
            host_config=host_config,
        )

    def _get_exit_error(self, name: str, profile: Profile) -> SandboxViolationError | None:
        """Return the limit violation, if any, in the engine's events for container `name`."""
        try:
            with self._open_client() as api:
                with suppress(NotFound):
                    api.wait(name, condition="removed")
                until: Any = f"{time.time():.6f}"
                filters = {"type": "container", "container": name}
                events = list(api.events(since=1, until=until, filters=filters, decode=True))
        except EngineError:
            return None
        return detect_oom_kill(events, profile)


def detect_oom_kill(events: list[dict[str, Any]], profile: Profile) -> SandboxViolationError | None:
    """Return an error if `events` show that the supervisor was OOM-killed at the memory limit.

    That happens when files fill the memory, since killing other processes frees none of it.
    """
    last_events = {event["Action"]: event for event in events}
    if "die" not in last_events or "oom" not in last_events or "kill" in last_events:
        return None
    was_killed = int(last_events["die"]["Actor"]["Attributes"]["exitCode"]) == KILLED_EXIT_CODE
    return SandboxViolationError(profile.describe_memory_limit()) if was_killed else None


def _attach_channel(api: docker.APIClient, name: str) -> Channel:
    responses: list[requests.Response] = []
    api.hooks["response"].append(lambda response, **_: responses.append(response))
    stream: Any = api.attach_socket(name, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
    response = responses[-1]  # It owns the socket.
    if isinstance(stream, socket.socket):  # A TLS socket cannot be duplicated.
        return Channel(stream, release=response.close)
    with response:
        if not isinstance(stream, socket.SocketIO):
            raise EngineError("Sandboxes need a DOCKER_HOST that starts with unix:// or tcp://.")
        return Channel(socket.socket(fileno=os.dup(stream.fileno())), release=lambda: None)


def _boot_guest(channel: Channel, profile: Profile) -> None:
    try:
        with suppress(BrokenPipeError):  # The container's stderr is the more useful error.
            channel.send(boot.build_payload())
        channel.start_pinging()
        channel.receive(TIMEOUT_SECONDS)
    except (OSError, SandboxViolationError) as error:
        raise EngineError(
            f"A sandbox from {profile.image} did not boot: {channel.stderr or error} "
            "The image needs python3, version 3.10 or later."
        ) from error

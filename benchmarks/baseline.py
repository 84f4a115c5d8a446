"""The baseline stack for comparison: DBOS, the OpenAI SDK and `docker exec`.

Each run has its own container, with Corral's flags. Every model call and command is a durable step.
It has no HTTP layer, limits, metering, audit trail or file persistence.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import docker
import psycopg
from dbos import DBOS
from docker.types import LogConfig, Ulimit
from openai import OpenAI

from sandbox import DEFAULT_IMAGE, Profile

SHELL_TOOL = {
    "name": "shell",
    "description": "Run a command.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}},
}

engine = docker.from_env(version="auto", max_pool_size=50).api
clients: dict[str, OpenAI] = {}


@contextmanager
def launch_baseline(database_url: str, model_url: str) -> Iterator[Callable[[str], str]]:
    """Yield the workflow that runs an agent. Its database is on Corral's Postgres server."""
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE baseline")
    clients["model"] = OpenAI(base_url=model_url, api_key="none")
    url = database_url.replace("/corral?", "/baseline?")
    DBOS(config={"name": "baseline", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    try:
        yield run_agent
    finally:
        DBOS.destroy()


@DBOS.workflow()
def run_agent(task: str) -> str:
    container = start_container()
    try:
        messages: list[Any] = [{"role": "user", "content": task}]
        while calls := (reply := call_model(messages)).get("tool_calls"):
            messages.append(reply)
            for call in calls:
                output = run_command(container, **json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
        return str(reply["content"])
    finally:
        remove_container(container)


@DBOS.workflow()
def run_empty_steps(count: int) -> None:
    for _ in range(count):
        run_empty_step()


@DBOS.step()
def run_empty_step() -> None:
    pass


@DBOS.step()
def call_model(messages: list[Any]) -> dict[str, Any]:
    tools: list[Any] = [{"type": "function", "function": SHELL_TOOL}]
    reply = clients["model"].chat.completions.create(model="any", messages=messages, tools=tools)
    return reply.choices[0].message.model_dump(exclude_none=True)


@DBOS.step()
def run_command(container: str, command: str) -> str:
    process = engine.exec_create(container, ["bash", "-c", command], workdir="/workspace")
    output = engine.exec_start(process).decode(errors="replace")
    return json.dumps({"output": output, "exit_code": engine.exec_inspect(process)["ExitCode"]})


@DBOS.step()
def start_container() -> str:
    profile = Profile()
    mount = f"rw,exec,nosuid,nodev,size={profile.disk_mb}m,uid=1000,gid=1000,mode=755"
    limits = engine.create_host_config(
        network_mode="none",
        read_only=True,
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        ipc_mode="private",
        log_config=LogConfig(type="none"),
        tmpfs=dict.fromkeys(["/workspace", "/home/agent", "/tmp"], mount),
        mem_limit=profile.memory_mb * 2**20,
        memswap_limit=profile.memory_mb * 2**20,
        cpu_period=100_000,
        cpu_quota=round(profile.cpus * 100_000),
        pids_limit=profile.processes,
        ulimits=[Ulimit(name="core", soft=0, hard=0)],
    )
    container = engine.create_container(
        DEFAULT_IMAGE,
        ["sleep", "3600"],
        user="1000:1000",
        network_disabled=True,
        use_config_proxy=False,
        host_config=limits,
    )
    engine.start(container)
    return str(container["Id"])


@DBOS.step()
def remove_container(container: str) -> None:
    engine.remove_container(container, force=True)

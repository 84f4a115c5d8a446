"""PID 1. It relays the program's calls and executes the worker's commands, but no user code."""

import binascii
import errno
import signal
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from . import cgroup, file_tools, wire
from .channel import GuestChannel
from .children import ChildReaper
from .disk import LimitExceededError
from .event_loop import EventLoop
from .output_stream import OutputStream
from .program_process import ProgramFork, ProgramProcess
from .shell import Shell
from .workspace_sync import WorkspaceSync

TERMINATION_SIGNALS = (signal.SIGHUP, signal.SIGKILL, signal.SIGTERM)
TURN_MESSAGE_TYPES = ("call", "idle")
FILE_TOOLS: dict[str, Callable[..., wire.Message]] = {
    "read_file": file_tools.read_file,
    "write_file": file_tools.write_file,
    "edit_file": file_tools.edit_file,
    "list_files": file_tools.list_files,
    "put_bytes": file_tools.put_bytes,
}


class Supervisor:
    def __init__(self, fork: ProgramFork, ping_timeout: float) -> None:
        self._loop = loop = EventLoop()
        self._channel = GuestChannel(loop, ping_timeout)
        self._counters = cgroup.LimitCounters()
        reaper = ChildReaper(loop)
        self._program = ProgramProcess(fork, loop, reaper, OutputStream(loop, self._channel, "log"))
        self._shell = Shell(loop, reaper, self._counters, fork.pid)
        self._workspace = WorkspaceSync(self._channel, fork.pid)
        self._limits: dict[str, int] = {}
        self._oom_kill_count = 0
        self._has_run_command = False
        self._proxy_module: dict[str, Any] = {"__name__": "proxy", "__package__": __package__}

    def serve(self) -> None:
        """Run the main loop.

        Never returns: the channel exits the process when the worker disconnects.
        """
        self._send_status({"type": "ready"})
        command = self._execute_commands_until("start")
        self._limits = command.pop("limits")
        self._program.send(command)
        try:
            while (message := self._receive_from_program())["type"] in TURN_MESSAGE_TYPES:
                self._send_status(message)
                if not message.get("more"):
                    self._program.send(self._execute_commands_until("result"))
            self._send_status(message)
        except (ValueError, TypeError, KeyError, RecursionError):
            self._channel.send({"type": "failed", "error": "it sent an invalid message"})
        self._execute_commands_until(None)

    def _receive_from_program(self) -> wire.Message:
        message, report = self._program.receive()
        self._workspace.record_program_writes(report)
        message = self._describe_exit() if message is None else message
        self._has_run_command = False
        if message.pop("needs_shutdown", False):
            self._program.wait_for_shutdown()
        if message["type"] not in TURN_MESSAGE_TYPES or message.get("kind") == "interrupt":
            self._workspace.is_dirty = True
        self._program.flush_log()
        return message

    def _describe_exit(self) -> wire.Message:
        code, cause = self._program.exit_code or 0, "program"
        oom_kill_count = self._counters.read_violations().get("memory", 0)
        if code == -signal.SIGKILL and oom_kill_count > self._oom_kill_count:
            is_own_limit = cgroup.has_reached_memory_limit(self._limits["memory_bytes"])
            cause = "memory_limit" if is_own_limit else "external"
        elif self._has_run_command and -code in TERMINATION_SIGNALS:
            cause = "external"  # A command such as `kill -9 -1`, which a resume does not repeat.
        return {"type": "exited", "cause": cause, "exit_code": code}

    def _send_status(self, message: wire.Message) -> None:
        self._channel.send({**message, "dirty": self._workspace.is_dirty})

    def _execute_commands_until(self, command_type: str | None) -> wire.Message:
        while (command := self._channel.receive_message())["type"] != command_type:
            try:
                self._execute_command(command)
            except LimitExceededError as limit:
                self._channel.send({"type": "limit", "limit": str(limit)})
            except Exception as error:
                if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                    self._channel.send({"type": "limit", "limit": "size"})
                else:
                    self._channel.send({"type": "failed", "error": repr(error)})
        return command

    def _execute_command(self, command: wire.Message) -> None:
        if command["type"] == "perform":
            self._send_status({"type": "result", "result": self._run_tool(command)})
            if command["save"]:
                self._save_workspace()
        elif command["type"] == "save":
            self._save_workspace()
        elif command["type"] == "restore":
            changes = {
                path: fields and wire.Node._make([*fields[:4], tuple(fields[4]), fields[5]])
                for path, fields in command["changes"].items()
            }
            chunks = {key: binascii.a2b_base64(text) for key, text in command["chunks"].items()}
            self._workspace.restore(changes, command["open_files"], chunks)
        elif command["type"] == "probe":
            self._send_status({"type": "ready"})

    def _save_workspace(self) -> None:
        self._workspace.save(self._limits["disk_bytes"])
        self._send_status({"type": "saved"})

    def _run_tool(self, command: wire.Message) -> wire.Message:
        name, arguments = command["name"], command["arguments"]
        self._workspace.prepare_tool()
        try:
            if name == "shell":
                return self._run_shell_command(arguments, command.get("network"))
            return FILE_TOOLS[name](**arguments)
        except OSError as error:
            limit_fields = {"limit": "disk"} if error.errno == errno.ENOSPC else {}
            return {
                "error": f"{arguments.get('path', name)[:500]}: {error.strerror}",
                **limit_fields,
            }
        except (TypeError, ValueError) as error:
            return {"error": str(error)}

    def _run_shell_command(
        self, arguments: wire.Message, network: wire.Message | None
    ) -> wire.Message:
        output = OutputStream(self._loop, self._channel, "output")
        with self._open_proxy(network["source"]) if network else nullcontext():
            variables = network["variables"] if network else {}
            result = self._shell.run_command(output, variables, **arguments)
        self._has_run_command = True
        if result.get("limit") == "memory" and self._program.exit_code is None:
            self._oom_kill_count = self._counters.read_violations()["memory"]
        return result

    def _open_proxy(self, source: str) -> AbstractContextManager[None]:
        if "Proxy" not in self._proxy_module:
            exec(compile(source, "<guest>/proxy", "exec"), self._proxy_module)
        proxy: AbstractContextManager[None] = self._proxy_module["Proxy"](self._loop, self._channel)
        return proxy

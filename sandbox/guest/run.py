"""The `run` object that an agent's `main` receives."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, NamedTuple

from . import wire
from .branches import Scheduler

_NO_DEFAULT: Any = object()


class Error(Exception):
    """A step failed. `result` is the step's complete result."""

    def __init__(self, message: str, result: wire.Message | None = None) -> None:
        super().__init__(message)
        self.result = result or {"error": message}


class CommandResult(NamedTuple):
    stdout: str
    stderr: str
    exit_code: int
    truncated: bool = False
    stdout_bytes: int | None = None
    stderr_bytes: int | None = None
    timed_out: bool = False
    limit: str | None = None


class Event(dict[str, Any]):
    """A JSON-serializable dict whose three items can also be read as attributes."""

    @property
    def type(self) -> str:
        return str(self["type"])

    @property
    def subject(self) -> str:
        return str(self["subject"])

    @property
    def data(self) -> Any:
        return self["data"]


class Run:
    Error = Error

    def __init__(self, context: wire.Message, scheduler: Scheduler) -> None:
        self.input = context.get("input")
        self.triggers = context.get("triggers", [])
        self.prompt = context.get("prompt", "")
        self._scheduler = scheduler

    @property
    def position(self) -> int | str:
        """The identity of the next call: its index in `main`, or its call path in a branch."""
        path = self._scheduler.get_next_path()
        return path[0] if len(path) == 1 else wire.format_path(path)

    def step(self, kind: str, name: str, request: wire.Message) -> wire.Message:
        """Execute one step and return its result, including an error result."""
        for label in (kind, name):
            if not isinstance(label, str) or len(label) > wire.MAX_NAME_LENGTH:
                raise ValueError(
                    f"kind and name must be strings of at most {wire.MAX_NAME_LENGTH} characters."
                )
        if not isinstance(request, dict):
            raise TypeError(f"request must be a dict, not {type(request).__name__}.")
        return self._scheduler.make_call(kind, name, request)

    def map(
        self, function: Callable[[Any], Any], items: Iterable[Any], concurrency: int = 10
    ) -> list[Any]:
        """Call `function` on up to `concurrency` items at a time. Return the results in order.

        After an exception no more items start, and it is raised once the started ones have ended.
        """
        if not callable(function):
            raise TypeError(f"function must be callable, not {type(function).__name__}.")
        if isinstance(items, set | frozenset):
            raise TypeError("items is a set, whose order can change on resume. Use sorted(items).")
        if type(concurrency) is not int or concurrency < 1:
            raise ValueError(f"concurrency must be a positive integer, not {concurrency!r}.")
        item_list = list(islice(items, wire.MAX_MAP_ITEMS + 1))
        if len(item_list) > wire.MAX_MAP_ITEMS:
            raise ValueError(
                f"run.map takes at most {wire.MAX_MAP_ITEMS:,} items. Split items into batches."
            )
        return self._scheduler.map(function, item_list, concurrency)

    def model(self, prompt: str, *, system: str | None = None, schema: Any = None) -> Any:
        messages = [{"role": "user", "content": prompt}]
        request = _omit_none(messages=messages, system=system, schema=schema)
        return self._execute_step("model", "model", request)["text" if schema is None else "value"]

    def tool(self, name: str, /, **arguments: Any) -> wire.Message:
        return self._execute_step("tool", name, arguments)

    def shell(self, command: str, timeout_seconds: float | None = None) -> CommandResult:
        result = self.tool("shell", **_omit_none(command=command, timeout_seconds=timeout_seconds))
        return CommandResult(**{key: result[key] for key in CommandResult._fields if key in result})

    def read_file(self, path: str, offset: int | None = None, limit: int | None = None) -> str:
        result = self.tool("read_file", **_omit_none(path=path, offset=offset, limit=limit))
        if result.get("truncated"):
            raise Error(
                f"{path} is too large for one step. Pass offset and limit, or use open().", result
            )
        return str(result["content"])

    def write_file(self, path: str, content: str) -> wire.Message:
        return self.tool("write_file", path=path, content=content)

    def edit_file(self, path: str, old: str, new: str) -> wire.Message:
        return self.tool("edit_file", path=path, old=old, new=new)

    def list_files(self, path: str | None = None) -> wire.Message:
        return self.tool("list_files", **_omit_none(path=path))

    def now(self) -> datetime:
        # Python 3.10 cannot parse the Z suffix.
        return datetime.fromisoformat(
            self._execute_step("clock", "clock", {})["now"].replace("Z", "+00:00")
        )

    def random(self) -> float:
        return float(self._execute_step("random", "random", {})["value"])

    def world(self) -> wire.Message:
        return self._execute_step("world", "world", {})

    def sleep(self, seconds: float | timedelta) -> None:
        """Wait durably. The run releases its container unless the wait is very short."""
        if isinstance(seconds, timedelta):
            seconds = seconds.total_seconds()
        self._call_workflow_tool("sleep", seconds=seconds)

    def wait_for_event(
        self,
        type: str,
        subject: str | int | None = None,
        timeout_seconds: float | timedelta | None = None,
    ) -> Event | None:
        """Return the oldest matching event that this run has not received, or None on timeout."""
        if isinstance(subject, int) and not isinstance(subject, bool):
            subject = str(subject)
        if isinstance(timeout_seconds, timedelta):
            timeout_seconds = timeout_seconds.total_seconds()
        arguments = _omit_none(type=type, subject=subject, timeout_seconds=timeout_seconds)
        event = self._call_workflow_tool("wait_for_event", **arguments)["event"]
        return None if event is None else Event(event)

    def get_state(self, key: str, default: Any = None) -> Any:
        """Return the value of `key` in the agent's state, or `default` if `key` does not exist."""
        return self._call_workflow_tool("get_state", key=key).get("value", default)

    def set_state(self, key: str, value: Any) -> None:
        """Store the JSON `value` for this run and later runs of the agent."""
        self._call_workflow_tool("set_state", key=key, value=value)

    def delete_state(self, key: str) -> bool:
        """Delete `key` from the agent's state. Return True if it existed."""
        return bool(self._call_workflow_tool("delete_state", key=key)["deleted"])

    def list_state_keys(self, prefix: str = "") -> list[str]:
        """Return the keys in the agent's state that start with `prefix`, in sorted order."""
        page = self._call_workflow_tool("list_state_keys", prefix=prefix)
        keys: list[str] = page["keys"]
        while page["has_more"]:
            page = self._call_workflow_tool("list_state_keys", prefix=prefix, after=keys[-1])
            keys += page["keys"]
        return keys

    def call_agent(self, name: str, input: Any = None) -> Any:
        """Run the agent `name` as a child run. Return its result, or raise Error if it has none."""
        result = self.tool("agents_call", agent=name, input=input)
        if result.get("rejected"):
            raise Error(f"{result['message']} {result['note']}".rstrip(), result)
        return result["result"]

    def confirm(self, question: str) -> bool:
        return bool(
            self._execute_step("interrupt", "confirmation", {"question": question})["approved"]
        )

    def approve(self, question: str) -> bool:
        return bool(self._execute_step("interrupt", "approval", {"question": question})["approved"])

    def _call_workflow_tool(self, name: str, /, **arguments: Any) -> wire.Message:
        """Call a tool, raising Error also for `arguments` that are not JSON or are too large."""
        try:
            return self.tool(name, **arguments)
        except ValueError as error:
            raise Error(str(error)) from None

    def request_input(
        self,
        question: str,
        schema: wire.Message | None = None,
        default: Any = _NO_DEFAULT,
        *,
        approval: bool = False,
    ) -> Any:
        """Wait for a person to provide a value that matches `schema`, by default a string.

        Raise Error if they reject the request. With `approval`, an editor cannot respond.
        """
        request = {"question": question, **_omit_none(schema=schema, approval=approval or None)}
        if default is not _NO_DEFAULT:
            request["default"] = default
        result = self.tool("request_input", **request)
        if not result["approved"]:
            message = f"{result['by']} rejected the request for input. {result['note']}"
            raise Error(message.rstrip(), {**result, "rejected": True})
        return result["value"]

    def _execute_step(self, kind: str, name: str, request: wire.Message) -> wire.Message:
        result = self.step(kind, name, request)
        if "error" in result:
            raise Error(str(result["error"]), result)
        return result


def _omit_none(**fields: Any) -> wire.Message:
    return {key: value for key, value in fields.items() if value is not None}

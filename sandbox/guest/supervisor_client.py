"""The program's connection to the supervisor, which relays its calls to the worker."""

import json
import os
import sys
from contextlib import suppress

from . import wire
from .activity import WriteMonitor


class SupervisorClient:
    """Not thread-safe: the scheduler lets one thread use it at a time."""

    def __init__(self, input_descriptor: int, output_descriptor: int) -> None:
        self._input = open(input_descriptor, "rb")  # noqa: SIM115
        self._output = open(output_descriptor, "wb")  # noqa: SIM115
        self._pid = os.getpid()
        self._monitor = WriteMonitor()

    @property
    def is_own_process(self) -> bool:
        """False in a child of `os.fork`, which inherits the pipes."""
        return os.getpid() == self._pid

    def receive(self) -> wire.Message:
        _, length = wire.FRAME_HEADER.unpack(self._input.read(wire.FRAME_HEADER.size))
        message: wire.Message = json.loads(self._input.read(length))
        return message

    def exchange_turn(self, payloads: list[bytes]) -> tuple[str, wire.Message]:
        """Send the `payloads` of one turn. Return the path and the result of one pending call."""
        self._send_frames(payloads)
        response = self.receive()
        return response["path"], response["result"]

    def exit(self, outcome: wire.Message) -> None:
        """Send `outcome` and exit. Return only if interpreter shutdown could still write a file."""
        needs_shutdown = self._monitor.has_writers() or "atexit" in sys.modules
        self._send_frames([wire.encode_message({**outcome, "needs_shutdown": needs_shutdown})])
        if not needs_shutdown:
            os._exit(0)

    def _send_frames(self, payloads: list[bytes]) -> None:
        """Send `payloads`, with the write monitor's report in each frame's stream id field."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # The program may have replaced or closed it.
                stream.flush()
        report = self._monitor.report_writes()
        for payload in payloads:
            self._output.write(wire.encode_frame(report, payload))
        self._output.flush()


def encode_call(
    path: wire.CallPath, kind: str, name: str, request: wire.Message, *, is_last: bool
) -> bytes:
    """Return a call's message. `is_last` means that it ends the program's turn."""
    call = {"type": "call", "path": wire.format_path(path), "kind": kind, "name": name}
    try:
        encoded = wire.encode_message({**call, "request": request, "more": not is_last})
        wire.check_nesting(encoded)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"The request for {name} is not JSON: {error}") from None
    if len(encoded) > wire.MAX_CALL_BYTES:
        raise ValueError(
            f"The request for {name} is over the limit of {wire.MAX_CALL_BYTES >> 20} MB."
        )
    return encoded

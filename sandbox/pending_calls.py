"""Tracks the calls of an untrusted program that have no result yet."""

from sandbox.errors import SandboxViolationError
from sandbox.frames import ProtocolViolationError
from sandbox.messages import Call

MAX_PENDING_CALLS = 256
MAX_PENDING_BYTES = 64 * 2**20


class PendingCalls:
    """Bounds the worker's memory, and ensures that a call path identifies only one call.

    An approval covers one call path, so a repeated path would let an approved call run twice.
    """

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._last_indexes: dict[str, int] = {}
        self._early_result_paths: set[str] = set()

    def add(self, call: Call, size: int) -> None:
        branch, _, index = call.path.rpartition(".")
        if int(index) <= self._last_indexes.get(branch, -1):
            raise ProtocolViolationError(f"the call {call.path} out of order")
        self._last_indexes[branch] = int(index)
        if call.path in self._early_result_paths:
            self._early_result_paths.remove(call.path)
            return
        self._sizes[call.path] = size
        if len(self._sizes) > MAX_PENDING_CALLS or sum(self._sizes.values()) > MAX_PENDING_BYTES:
            raise SandboxViolationError(
                f"The program's concurrent steps exceed the limit of {MAX_PENDING_CALLS} calls or "
                f"{MAX_PENDING_BYTES >> 20} MB of requests. Pass a lower concurrency to run.map."
            )

    def remove(self, path: str) -> None:
        """Forget the call at `path`, which the program may not have made yet during a replay."""
        if self._sizes.pop(path, None) is None:
            self._early_result_paths.add(path)

"""The protocol constants, limits and encoders that the worker and the guest share."""

import json
import struct
from itertools import accumulate
from typing import Any, NamedTuple

FRAME_HEADER = struct.Struct(">II")  # Stream id, then the payload's length.
MESSAGE_STREAM = 0
PING_STREAM = 1
CHUNK_STREAM = 2
FIRST_TUNNEL_STREAM = 16

OPEN, DATA, CREDIT, END, CLOSE = b"O", b"D", b"+", b"E", b"C"  # Tunnel frame types.
PROXY_ADDRESS = ("127.0.0.1", 31280)
MAX_TUNNELS = 32
TUNNEL_WINDOW = 256 * 2**10
MAX_TUNNEL_DATA_BYTES = 64 * 2**10

MAX_CALL_BYTES = 8 * 2**20
MAX_FRAME_BYTES = MAX_CALL_BYTES + 1024  # The supervisor adds fields to a call.
MAX_RESULT_BYTES = 2**20
MAX_NESTING = 100
MAX_NAME_LENGTH = 200

MAX_MAP_ITEMS = 10_000
MAX_MAP_DEPTH = 8
MAX_ACTIVE_BRANCHES = 100
END_OF_TURN = b'{"type":"idle"}'

WORKSPACE = "/workspace"
HOME = "/home/agent"
WRITABLE_DIRECTORIES = (WORKSPACE, HOME, "/tmp")

CHUNK_BYTES = 128 * 2**10  # Part of the stored checkpoint format.
HOLE = ""  # The digest placeholder for an all-zero chunk.
MAX_ENTRIES = 100_000
MAX_PATH_BYTES = 4000

WORKER_LOST_EXIT_CODE = 75  # The worker disconnected or stopped sending pings.

_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # As signed bytes, 1 and -1.
_NON_DELIMITERS = bytes(range(256)).translate(None, b'"[{]}')

Message = dict[str, Any]
CallPath = tuple[int, ...]
"""A call's identity: (3,) is the fourth call of `main`, (3, 0, 1) the second of its branch 0."""


class Node(NamedTuple):
    """The saved metadata of one path. The field order is part of the checkpoint format."""

    kind: str
    mode: int
    mtime_ns: int
    size: int = 0
    chunks: tuple[str, ...] = ()
    target: str = ""


Changes = dict[str, Node | None]  # None for a deleted path.
OpenFileChanges = dict[str, str | None]
"""Maps each open file that a step changed to its path after the step, or None if unlinked."""


def encode_frame(stream: int, payload: bytes) -> bytes:
    return FRAME_HEADER.pack(stream, len(payload)) + payload


def encode_message(message: Message) -> bytes:
    return json.dumps(message, allow_nan=False, separators=(",", ":")).encode()


def measure_json(value: Any) -> int:
    """Return the size of a value as compact JSON in UTF-8."""
    text = json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    return len(text.encode(errors="surrogatepass"))


def check_nesting(encoded: bytes) -> None:
    """Raise ValueError if a field of the JSON object `encoded` is deeper than MAX_NESTING.

    It does not parse `encoded`, so call it before a recursive parser does.
    """
    if encoded.count(b"[") + encoded.count(b"{") <= MAX_NESTING:
        return
    unescaped = encoded.replace(b"\\\\", b"").replace(b'\\"', b"")
    delimiters = unescaped.translate(_DEPTH_CHANGES, _NON_DELIMITERS).replace(b'""', b"")
    depth_changes = b"".join(delimiters.split(b'"')[::2])  # The odd parts are inside strings.
    if max(accumulate(memoryview(depth_changes).cast("b")), default=0) > MAX_NESTING + 1:
        raise ValueError(f"it is nested more than {MAX_NESTING} levels deep")


def format_path(path: CallPath) -> str:
    return ".".join(map(str, path))


def get_parent(path: str) -> str:
    return path.rpartition("/")[0]

"""The tools that read, write, edit and list files."""

import binascii
import os
import stat
from contextlib import suppress
from typing import BinaryIO

from . import wire

MAX_READ_BYTES = 256 * 2**10
MAX_EDIT_BYTES = 32 * 2**20
MAX_LISTED = 1000
UPLOAD_TEMPORARY_NAME = f".incoming-{os.urandom(8).hex()}"
KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}


def read_file(path: str, offset: int = 1, limit: int | None = None) -> wire.Message:
    content = bytearray()
    line_number = 1
    with _open_file(path, os.O_RDONLY) as file:
        while line := file.readline(MAX_READ_BYTES + 1):
            if limit is not None and line_number >= offset + limit:
                return {"content": content.decode(errors="replace"), "next_offset": line_number}
            if line_number >= offset:
                if len(content) + len(line) > MAX_READ_BYTES:
                    return _build_truncated_result(path, content, line_number)
                content += line
            line_number += line.endswith(b"\n")
    return {"content": content.decode(errors="replace")}


def write_file(path: str, content: str) -> wire.Message:
    data = content.encode()
    _create_parent_directory(path)
    with _open_file(path, os.O_RDWR | os.O_CREAT) as file:
        return _overwrite_file(file, data)


def put_bytes(path: str, base64: str) -> wire.Message:
    """Append the decoded `base64` chunk to a temporary file.

    An empty chunk renames it to `path`.
    """
    temporary_path = os.path.join(_create_parent_directory(path), UPLOAD_TEMPORARY_NAME)
    try:
        with open(temporary_path, "ab") as file:
            file.write(binascii.a2b_base64(base64))
        if not base64:
            os.replace(temporary_path, _resolve_path(path))
    except (OSError, ValueError):
        with suppress(FileNotFoundError):
            os.unlink(temporary_path)
        raise
    return {}


def edit_file(path: str, old: str, new: str) -> wire.Message:
    with _open_file(path, os.O_RDWR) as file:
        if os.fstat(file.fileno()).st_size > MAX_EDIT_BYTES:
            raise ValueError(f"{path} is over {MAX_EDIT_BYTES >> 20} MB. Edit it with a command.")
        data, old_bytes, new_bytes = file.read(), old.encode(), new.encode()
        if old_bytes not in data or data.count(b"\r\n") == data.count(b"\n") > 0:
            old_bytes, new_bytes = _convert_to_crlf(old_bytes), _convert_to_crlf(new_bytes)
        start = data.find(old_bytes)
        if start < 0:
            raise ValueError(f"old does not occur in {path}. Read the file and copy it exactly.")
        if data.find(old_bytes, start + 1) >= 0:
            raise ValueError(f"old occurs more than once in {path}. Include more text around it.")
        return _overwrite_file(file, data.replace(old_bytes, new_bytes))


def list_files(path: str = ".") -> wire.Message:
    with os.scandir(_resolve_path(path)) as listing:
        sorted_entries = sorted(listing, key=lambda entry: entry.name)
    entries = []
    for entry in sorted_entries[:MAX_LISTED]:
        status = entry.stat(follow_symlinks=False)
        kind = KINDS.get(stat.S_IFMT(status.st_mode), "other")
        size = {"size": status.st_size} if kind == "file" else {}
        entries.append({"name": entry.name, "kind": kind, **size})
    truncation_fields = (
        {"truncated": True, "total": len(sorted_entries)}
        if len(sorted_entries) > MAX_LISTED
        else {}
    )
    return {"entries": entries, **truncation_fields}


def _resolve_path(path: str) -> str:
    # Avoid pathlib, whose import would take a tenth of the guest's startup time.
    return os.path.join(wire.WORKSPACE, path).rstrip("/") or "/"


def _create_parent_directory(path: str) -> str:
    os.makedirs(parent := os.path.dirname(_resolve_path(path)), exist_ok=True)
    return parent


def _open_file(path: str, flags: int) -> BinaryIO:
    # Without O_NONBLOCK, opening a named pipe would block indefinitely.
    descriptor = os.open(_resolve_path(path), flags | os.O_NONBLOCK, 0o666)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ValueError(f"{path} is not a regular file.")
    return os.fdopen(descriptor, "rb" if flags == os.O_RDONLY else "r+b")


def _overwrite_file(file: BinaryIO, data: bytes) -> wire.Message:
    if data:
        # Allocate first, so that a full disk leaves the old content intact.
        os.posix_fallocate(file.fileno(), 0, len(data))
    file.seek(0)
    file.write(data)
    file.truncate()
    return {"size": len(data)}


def _build_truncated_result(path: str, content: bytearray, number: int) -> wire.Message:
    if not content:
        raise ValueError(
            f"Line {number} of {path} is over {MAX_READ_BYTES >> 10} KB. Read it with a command."
        )
    return {"content": content.decode(errors="replace"), "truncated": True, "next_offset": number}


def _convert_to_crlf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")

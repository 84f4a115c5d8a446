"""Readers for the files and JSON input passed as command arguments."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from common.json_limits import JSONLimitError, parse_json
from corral.client.errors import ClientError

MAX_FILE_BYTES = 8 * 1024 * 1024


def read_file(name: str) -> bytes:
    """Return the contents of the file `name`, or of stdin if `name` is `-`."""
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ClientError(f"{name}: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise ClientError(
            f"{name}: The file is larger than the limit of {MAX_FILE_BYTES >> 20} MB."
        )
    return content


def decode_argument(argument: str) -> str:
    """Decode as UTF-8 the bytes of `argument` that the locale's encoding could not decode."""
    return argument.encode(errors="surrogateescape").decode()


def read_input(argument: str, option: str = "--input") -> Any:
    """Parse `argument`, which is a JSON literal, `@FILE`, or `-` for stdin."""
    is_file = argument == "-" or argument.startswith("@")
    name = argument.removeprefix("@") if is_file else option
    try:
        return parse_json(read_file(name) if is_file else decode_argument(argument))
    except json.JSONDecodeError as error:
        hint = "" if is_file else " Put text in double quotes, or pass a file as @FILE."
        location = f"{name}, line {error.lineno}, column {error.colno}"
        excerpt = (
            repr(error.doc[error.pos : error.pos + 20]) if error.doc[error.pos :] else "the end"
        )
        raise ClientError(f"{location}: Invalid JSON ({error.msg}, at {excerpt}).{hint}") from None
    except UnicodeDecodeError:
        raise ClientError(f"{name}: The input is not UTF-8. Save it as UTF-8.") from None
    except JSONLimitError as error:
        raise ClientError(f"{name}: The input {error}.") from None
    except ValueError:
        raise ClientError(f"{name}: The input has a number with too many digits.") from None

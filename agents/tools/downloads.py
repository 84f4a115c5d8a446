"""Sending an HTTP tool's request, and saving the response body to the workspace."""

from collections.abc import Callable
from functools import partial
from tempfile import SpooledTemporaryFile

from agents.tools.base import Json, ToolCall, ToolError
from agents.tools.responses import serialize_metadata, serialize_response
from common.outbound import Response
from common.outbound.http import Download
from common.outbound.masking import Mask

SAVE_TO = "save_to"
MAX_DOWNLOAD_BYTES = 100 * 2**20
BLOCK_BYTES = 2**20
SAVE_TO_SCHEMA = {
    "type": "string",
    "minLength": 1,
    "maxLength": 1000,
    "description": "Write the body to this workspace path instead of returning it. Use it for a "
    f"binary or large body, up to {MAX_DOWNLOAD_BYTES >> 20} MB.",
}


def send_request(
    send: Callable[..., Response], call: ToolCall, path: str | None, mask: Mask
) -> tuple[Response, Json]:
    """Call `send` and build the tool result. If `path` is set, save a 2xx body to it."""
    if path is None:
        response = send()
        return response, serialize_response(response, mask)
    with SpooledTemporaryFile(BLOCK_BYTES) as file:
        response = send(download=Download(file, MAX_DOWNLOAD_BYTES))
        if response.status >= 300:
            error = f"Nothing was saved to {path}: the status is {response.status}."
            return response, {"error": error, **serialize_response(response, mask)}
        result, size = serialize_metadata(response, mask), file.tell()
        try:
            if response.truncated:
                raise ToolError(f"The body is larger than {MAX_DOWNLOAD_BYTES >> 20} MB.")
            file.seek(0)
            call.write_file(path, mask.mask_stream(iter(partial(file.read, BLOCK_BYTES), b"")))
        except ToolError as error:
            message = f"The request succeeded, but nothing was saved to {path}. {error}"
            return response, {"error": message, **result}
    return response, result | {"path": path, "size": size}

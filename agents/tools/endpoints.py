"""A project's registered HTTP endpoints, as tools."""

from functools import partial

import httpx2

from agents.tools.base import ExternalCallContext, ExternalTool, Json, ToolCall
from agents.tools.downloads import SAVE_TO, SAVE_TO_SCHEMA, send_request
from agents.tools.pagination import create_page_token, resolve_page_token
from agents.tools.responses import get_next_url
from common.db.jsontext import dump_json
from common.outbound import parse_url, send_http_request
from common.outbound.masking import Mask
from connections.actions.endpoints import build_endpoint_request, encode_body
from connections.models import HttpEndpoint, Method

MAX_RESPONSE_BYTES = 256 * 1024
NEXT_PAGE = "next_page"
NEXT_PAGE_SCHEMA = {
    "type": "string",
    "description": "The `next_page` of the previous result. Keep the other arguments the same.",
}
NEXT_PAGE_ERROR = "There are more pages, but the link to the next one is outside this endpoint."


def build_endpoint_tool(endpoint: HttpEndpoint) -> ExternalTool:
    summary = f"{endpoint.method} to {parse_url(endpoint.url).host}"
    options, schema = _get_option_schemas(endpoint), endpoint.parameters
    return ExternalTool(
        endpoint.tool_name,
        summary,
        f"{endpoint.description or summary}\nReturns `status`, and the response body as `json` or "
        "`text`.",
        schema | {"properties": schema.get("properties", {}) | options},
        preview=partial(_preview_request, endpoint),
        send=partial(_call_endpoint, endpoint),
        timeout_seconds=endpoint.timeout_seconds,
        is_read_only=endpoint.method == Method.GET,
        file_argument=SAVE_TO if SAVE_TO in options else None,
    )


def _get_option_schemas(endpoint: HttpEndpoint) -> Json:
    """Return the schemas of Corral's own options, except names that `endpoint` declares."""
    options: Json = {SAVE_TO: SAVE_TO_SCHEMA}
    if endpoint.method == Method.GET:
        options[NEXT_PAGE] = NEXT_PAGE_SCHEMA
    schema_text = dump_json(endpoint.parameters)  # A declaration may be inside `allOf` or `$defs`.
    return {name: schema for name, schema in options.items() if f'"{name}"' not in schema_text}


def _split_arguments(endpoint: HttpEndpoint, call: ToolCall) -> tuple[Json, Json]:
    """Return the endpoint's own arguments, and Corral's options."""
    arguments = dict(call.arguments)
    names = _get_option_schemas(endpoint).keys() & arguments.keys()
    return arguments, {name: arguments.pop(name) for name in names}


def _get_url(endpoint: HttpEndpoint, first_url: str, options: Json) -> str:
    if token := options.get(NEXT_PAGE):
        return resolve_page_token(endpoint, first_url, token)
    return first_url


def _preview_request(endpoint: HttpEndpoint, call: ToolCall) -> Json:
    endpoint.decrypt_headers()  # Raises DecryptionError before the call is marked as started.
    arguments, options = _split_arguments(endpoint, call)
    url = _get_url(endpoint, build_endpoint_request(endpoint, arguments).url, options)
    return {"title": f"{endpoint.method} {parse_url(url)}"}


def _call_endpoint(endpoint: HttpEndpoint, call: ToolCall, context: ExternalCallContext) -> Json:
    arguments, options = _split_arguments(endpoint, call)
    request, secrets = build_endpoint_request(endpoint, arguments), endpoint.decrypt_headers()
    headers, body = httpx2.Headers(endpoint.headers), None
    for extra_headers in (secrets, {"Idempotency-Key": context.idempotency_key}):
        headers.update(extra_headers)
    if request.body is not None:
        content_type = headers.get("Content-Type", "application/json")
        headers["Content-Type"], body = encode_body(request.body, content_type)
    send_once = partial(
        send_http_request,
        context.session,
        endpoint.method,
        _get_url(endpoint, request.url, options),
        headers=headers,
        body=body,
        max_bytes=MAX_RESPONSE_BYTES,
    )
    mask = Mask(secrets.values())
    response, result = send_request(send_once, call, options.get(SAVE_TO), mask)
    if response.status >= 300:
        hint = " Redirects are not followed." if response.status < 400 else ""
        return {"error": f"The endpoint returned HTTP {response.status}.{hint}", **result}
    if NEXT_PAGE in _get_option_schemas(endpoint) and (next_url := get_next_url(response, mask)):
        token = create_page_token(endpoint, request.url, next_url)
        result |= {NEXT_PAGE: token} if token else {"next_page_error": NEXT_PAGE_ERROR}
    return result

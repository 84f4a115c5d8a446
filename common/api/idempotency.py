"""`Idempotency-Key` support: a repeated POST has one effect and returns the same response."""

import json
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from rest_framework.exceptions import ValidationError
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.status import is_success
from rest_framework.utils.encoders import JSONEncoder

from common.api.problems import build_problem_response
from common.idempotency import lock_idempotency_key

HEADER = "Idempotency-Key"
MAX_KEY_LENGTH = 255


def idempotent[Handler: Callable[..., Any]](handler: Handler) -> Handler:
    """Decorate `handler` to store a 2xx response in the transaction of its side effects.

    After any other response or an exception, the key can be reused.
    """

    @wraps(handler)
    def handle_once(view: Any, request: Request, *args: Any, **kwargs: Any) -> Any:
        key = request.headers.get(HEADER)
        if key is None:
            return handler(view, request, *args, **kwargs)
        if not 1 <= len(key) <= MAX_KEY_LENGTH:
            raise ValidationError({HEADER: f"The key must have 1 to {MAX_KEY_LENGTH} characters."})
        # Keys are guessable, so include the token, or another token could read a stored secret.
        identity = [request.path, request.data, getattr(request.auth, "pk", None)]
        with lock_idempotency_key(request.user.pk, key, identity) as record:
            if not record.matches_request:
                detail = f"This {HEADER} was used for a different request, or by another token."
                return build_problem_response(422, detail)
            if not record.is_new:
                return Response(**json.loads(record.load_result()))
            response = handler(view, request, *args, **kwargs)
            if is_success(response.status_code):
                record.save_result(_serialize_response(response))
            else:
                record.release_key()
            return response

    return mark_idempotent(cast(Handler, handle_once))


def mark_idempotent[Handler: Callable[..., Any]](handler: Handler) -> Handler:
    """Mark `handler` as accepting `Idempotency-Key` in the OpenAPI schema.

    Use it directly on a handler that does slow work and then calls an `idempotent` handler.
    """
    handler.is_idempotent = True  # type: ignore[attr-defined]
    return handler


def _serialize_response(response: Response) -> bytes:
    headers = {"Idempotent-Replayed": "true"}
    if "Location" in response:
        headers["Location"] = response["Location"]
    fields = {"status": response.status_code, "data": response.data, "headers": headers}
    return json.dumps(fields, cls=JSONEncoder).encode()

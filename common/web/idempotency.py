"""Idempotent form submission: a reload or a double click takes effect once."""

import json
import secrets
from collections.abc import Callable
from typing import Any, cast

from django.apps import apps
from django.db.models import Model
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.safestring import SafeString

from common.errors import ConflictError
from common.idempotency import lock_idempotency_key

KEY_FIELD = "idempotency_key"


def render_key_input() -> SafeString:
    key = secrets.token_urlsafe(24)
    return format_html('<input type="hidden" name="{}" value="{}">', KEY_FIELD, key)


def run_once[**Parameters, Result](
    request: HttpRequest,
    action: Callable[Parameters, Result],
    /,
    *args: Parameters.args,
    **kwargs: Parameters.kwargs,
) -> Result:
    """Call `action`, or return its stored result if `request` repeats an earlier submission.

    A repeat has the same user, URL, key and fields. A POST without KEY_FIELD is never a repeat.
    If `action` raises, nothing is stored. It may return a model instance, a string, None, or a
    tuple of those.
    """
    return run_item_once(request, None, lambda: action(*args, **kwargs))


def run_item_once[Result](request: HttpRequest, item: Any, action: Callable[[], Result]) -> Result:
    """Apply `run_once` to one of a request's several actions, identified by the JSON `item`."""
    if not request.POST.get(KEY_FIELD):
        return action()
    fields = {
        name: values for name, values in request.POST.lists() if name != "csrfmiddlewaretoken"
    }
    key = [request.get_full_path(), fields, item]
    with lock_idempotency_key(request.user.pk, key, None) as record:
        if not record.is_new:
            return cast(Result, _decode_result(json.loads(record.load_result())))
        result = action()
        record.save_result(json.dumps(result, default=_encode_instance).encode())
        return result


def _encode_instance(instance: Model) -> dict[str, str]:
    return {"model": instance._meta.label, "pk": str(instance.pk)}


def _decode_result(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode_result, value))
    if not isinstance(value, dict):
        return value
    model = apps.get_model(value["model"])
    if instance := model._base_manager.filter(pk=value["pk"]).first():
        return instance
    raise ConflictError(
        f"This form was already submitted, and its {model._meta.verbose_name} has since been "
        "deleted. Submit it again to create another."
    )

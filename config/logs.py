"""Log formatters that redact user content and secrets."""

import json
import logging
import re
import threading
import traceback
from datetime import UTC, datetime
from typing import Any

from common.logs import current_run_id

URL_SECRET_PATTERN = re.compile(r"(/signin/|/join/|/password/reset/key/)[^/\s]+")


def redact_url_secrets(text: str) -> str:
    """Redact one-time URL tokens in `text`.

    Django logs the path of a failed request, whose token is then still valid.
    """
    return URL_SECRET_PATTERN.sub(r"\1...", text)


def capture_warnings_and_thread_errors() -> None:
    """Route warnings and uncaught thread exceptions through logging instead of raw stderr."""
    logging.captureWarnings(True)
    threading.excepthook = lambda hook_args: logging.getLogger(__name__).error(
        "A thread failed.", exc_info=hook_args.exc_value
    )


class ReadinessFilter(logging.Filter):
    """Drops the error that Django logs for each 503 from /readyz, which is normal at startup."""

    def filter(self, record: logging.LogRecord) -> bool:
        path = getattr(getattr(record, "request", None), "path_info", None)
        return (path, getattr(record, "status_code", None)) != ("/readyz", 503)


class RedactingFormatter(logging.Formatter):
    """Logs an exception's type and traceback but omits its message, which may contain a prompt."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return redact_url_secrets(super().format(record))

    def formatException(self, ei: Any) -> str:  # noqa: N802
        lines: list[str] = []
        error: BaseException | None = ei[1]
        while error is not None:
            error_type = type(error)
            lines += [
                *traceback.format_tb(error.__traceback__),
                f"{error_type.__module__}.{error_type.__name__}\n",
            ]
            error = error.__cause__
        return "".join(lines).rstrip()


class JSONFormatter(RedactingFormatter):
    """Formats each record as a single-line JSON object, for log collectors."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": redact_url_secrets(record.getMessage()),
            "run": current_run_id.get(),
            "exception": record.exc_info and self.formatException(record.exc_info),
        }
        return json.dumps({name: value for name, value in fields.items() if value}, default=str)

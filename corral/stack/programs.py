"""Entry points of the web, worker and beat processes. Each blocks until shutdown."""

import atexit
import copy
import logging.config
import os
import socket
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from django.conf import settings
lazy from granian import Granian
lazy from granian.constants import Interfaces
lazy from granian.log import LogLevels

from config.logs import capture_warnings_and_thread_errors
from config.startup import require_valid_configuration
from corral.stack.errors import StackError
from corral.stack.ports import require_free_port
lazy from config.celery import app
lazy from corral.stack.image import prepare_image
lazy from sandbox import MissingCgroupError

log = logging.getLogger(__name__)

CONTROL_THREADS = 4


def run_web(host: str, port: int, workers: int) -> None:
    require_valid_configuration()
    Granian(
        "config.asgi:application",
        # Granian would silently share a port with another Granian instance.
        address=require_free_port(host, port),
        port=port,
        workers=workers,
        interface=Interfaces.ASGINL,
        websockets=False,
        workers_kill_timeout=5,
        log_level=LogLevels.warning,
        # Granian's default handler writes plain text that includes exception messages.
        log_dictconfig=copy.deepcopy(settings.LOGGING),
    ).serve(target_loader=load_application)


def load_application(target: str) -> Callable[..., Any]:
    """Import the ASGI application `target` in a Granian worker process."""
    # A Granian thread aborts the process if it is waiting for the GIL at interpreter shutdown.
    atexit.register(time.sleep, 0.1)
    capture_warnings_and_thread_errors()
    application: Callable[..., Any] = resolve_name(target)
    return application


def run_worker(*, control: bool) -> None:
    require_valid_configuration()
    if not control:
        _try_prepare_image()
    queue, threads = ("control", CONTROL_THREADS) if control else ("runs", settings.WORKER_THREADS)
    _run_celery(
        "worker",
        "--pool=threads",
        f"--queues={queue}",
        f"--concurrency={threads}",
        f"--hostname={queue}-{os.getpid()}@{socket.gethostname()}",
        "--without-gossip",
        "--without-mingle",
        "--without-heartbeat",
    )


def run_beat() -> None:
    require_valid_configuration()
    _run_celery("beat", "--scheduler=django_celery_beat.schedulers:DatabaseScheduler")


def _try_prepare_image() -> None:
    """Prepare the sandbox image, logging errors so that a worker can start without an engine."""
    logging.config.dictConfig(settings.LOGGING)
    try:
        prepare_image(partial(log.info, "%s"))
    except StackError as error:
        if isinstance(error.__cause__, MissingCgroupError):
            raise
        log.error("%s", error)


def _run_celery(*arguments: str) -> None:
    # Django's system checks import every view, which workers do not need.
    os.environ["CELERY_SKIP_CHECKS"] = "1"
    # Celery's warning about root is for workers that unpickle their messages.
    warnings.filterwarnings("ignore", module=r"celery\.platforms")
    capture_warnings_and_thread_errors()
    # Celery writes shutdown messages directly to stdout, bypassing the log formatter.
    with Path(os.devnull).open("w") as devnull:
        os.dup2(devnull.fileno(), sys.stdout.fileno())

    sys.exit(app.start(["--quiet", *arguments]))

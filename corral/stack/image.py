import os
from collections.abc import Callable

from corral.stack.errors import StackError
from sandbox import DEFAULT_IMAGE, Engine, EngineError, ensure_image


def prepare_image(report_progress: Callable[[str], None], name: str | None = None) -> str:
    """Build or pull the sandbox image `name` (default: the configured one), and return its name."""
    image = name or os.environ.get("CORRAL_SANDBOX_IMAGE") or DEFAULT_IMAGE
    try:
        Engine("image").check_availability()
        ensure_image(image, report_progress)
    except EngineError as error:
        raise StackError(str(error)) from error
    return image

"""`corral doctor`: checks each dependency and prints a remedy for each failure."""

from collections.abc import Callable
from functools import partial

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.files.storage import default_storage
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from common import probes
from config.environment import get_data_dir, require_settings
from sandbox import DEFAULT_IMAGE, Engine, EngineError, Profile
lazy from accounts import keys
lazy from agents.runs.presence import count_healthy_processes, list_live_processes
lazy from agents.runs.restore_hold import get_restore_hold
lazy from billing.models import LanguageModel
lazy from common.models import BlobReference
lazy from common.storage.blobs import list_stored_names

START_COMMANDS = {
    "worker": "`corral worker`, on a host with a Docker engine",
    "control": "`corral worker --control`",
    "scheduler": "`corral beat`",
}


class CheckFailedError(Exception):
    """A required check failed. The message includes the remedy."""


class CheckWarningError(Exception):
    """A check found a non-fatal condition. The message includes the remedy."""


def run_doctor() -> bool:
    """Print the result of each check, and return whether all passed."""
    checks: list[tuple[str, Callable[[], str], list[str]]] = [
        ("settings", check_settings, []),
        (
            "disk",
            partial(run_probe, lambda: probes.check_disk(get_data_dir()), "has free space"),
            [],
        ),
        ("postgres", check_postgres, ["settings"]),
        ("migrations", check_migrations, ["postgres"]),
        ("keys", check_keys, ["migrations"]),
        ("redis", partial(run_probe, probes.check_redis, "accepts writes"), ["settings"]),
        ("storage", check_storage, ["migrations"]),
        ("engine", check_engine, []),
        ("image", check_image, ["settings", "engine"]),
        *((kind, partial(check_process, kind), ["migrations", "redis"]) for kind in START_COMMANDS),
        ("restore", check_restore_hold, ["migrations"]),
        ("model", check_model, ["migrations"]),
    ]
    passed: set[str] = set()
    for name, check, prerequisites in checks:
        if unmet := [prerequisite for prerequisite in prerequisites if prerequisite not in passed]:
            status, detail = "-", f"not checked; see {' and '.join(unmet)}"
        else:
            status, detail = _run_check(check)
        if status in ("ok", "note"):
            passed.add(name)
        print(f"{status:<6}{name:<12}{' '.join(detail.split())}", flush=True)
    return len(passed) == len(checks)


def _run_check(check: Callable[[], str]) -> tuple[str, str]:
    try:
        return "ok", check()
    except CheckWarningError as warning:
        return "note", str(warning)
    except (CheckFailedError, EngineError, ImproperlyConfigured) as error:
        return "FAIL", str(error)


def check_settings() -> str:
    require_settings()
    django.setup()
    if settings.DEBUG:
        raise CheckWarningError(
            "CORRAL_DEBUG is on, so error pages show internals. Unset it in production."
        )
    return f"{settings.PUBLIC_URL}, with data in {settings.DATA_DIR}"


def run_probe(probe: Callable[[], probes.Outage | None], success_message: str) -> str:
    if outage := probe():
        raise CheckFailedError(f"{outage.summary} {outage.remedy}")
    return success_message


def check_postgres() -> str:
    return run_probe(lambda: probes.check_pooler() or probes.check_postgres(), "accepts writes")


def check_keys() -> str:
    keys.require_keys()
    if counts := keys.count_undecryptable_secrets():
        listing = ", ".join(f"{name}: {count:,}" for name, count in counts.items())
        raise CheckFailedError(
            f"CORRAL_ENCRYPTION_KEY cannot decrypt some secrets ({listing}). Enter them again."
        )
    return "match the database"


def check_restore_hold() -> str:
    if switch := get_restore_hold():
        raise CheckWarningError(switch.reason)
    return "no restore hold"


def check_migrations() -> str:
    executor = MigrationExecutor(connection)
    if plan := executor.migration_plan(executor.loader.graph.leaf_nodes()):
        raise CheckFailedError(f"{len(plan)} not applied. Run `corral prepare`.")
    return "all applied"


def check_storage() -> str:
    """Check storage read-only: files written as root would be inaccessible to the service user."""
    remedy = "Check CORRAL_DATA_DIR, or CORRAL_S3_BUCKET and the AWS_ variables."
    reference = BlobReference.objects.filter(check_at=None).select_related("blob").last()
    try:
        next(list_stored_names(), None)
        is_consistent = reference is None or default_storage.exists(reference.blob.name)
    except Exception as error:
        raise CheckFailedError(f"{remedy} ({error})") from error
    if not is_consistent:
        raise CheckFailedError(f"A referenced file is missing from storage. {remedy}")
    return "reachable"


def check_engine() -> str:
    Engine("doctor").check_availability()
    return "reachable"


def check_image() -> str:
    image = settings.SANDBOX_IMAGE or DEFAULT_IMAGE
    Engine(settings.INSTALLATION).check_availability(
        Profile(image=image, runtime=settings.SANDBOX_RUNTIME)
    )
    return image


def check_process(kind: str) -> str:
    if count := count_healthy_processes().get(kind):
        return f"{count} healthy"
    if process := list_live_processes().filter(kind=kind).first():
        raise CheckFailedError(
            f"Process {process.pid} on {process.host} is unhealthy. {process.last_error}"
        )
    raise CheckFailedError(f"Not running. Start `corral up`, or {START_COMMANDS[kind]}.")


def check_model() -> str:
    if model := LanguageModel.objects.filter(is_default=True).first():
        return str(model)
    raise CheckWarningError(
        "No default model, so prompt agents cannot run. Start Corral with CORRAL_MODEL (such as "
        "anthropic:NAME) and CORRAL_MODEL_KEY set, or add a model at /admin/."
    )

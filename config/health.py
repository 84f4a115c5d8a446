"""Probes: /healthz for web process liveness, /readyz for readiness to run agents."""

from contextlib import suppress

from django.contrib.auth.decorators import login_not_required
from django.db import DatabaseError
from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from accounts.keys import check_keys
from agents.runs.presence import count_healthy_processes
from common.probes import check_disk, check_postgres, check_redis

PROCESS_KINDS = ("worker", "control", "scheduler")


@login_not_required
@require_safe
@never_cache
def check_liveness(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"alive": True})


@login_not_required
@require_safe
@never_cache
def check_readiness(request: HttpRequest) -> JsonResponse:
    """Return the status of each dependency, with HTTP 503 if any check fails.

    The endpoint is public, so it omits the paths and error details that `corral doctor` prints.
    """
    outages = {"postgres": check_postgres(), "redis": check_redis(), "disk": check_disk()}
    live_counts: dict[str, int] = {}
    if not outages["postgres"] or outages["postgres"].code != "no_postgres":
        with suppress(DatabaseError):
            live_counts = count_healthy_processes()
            outages["keys"] = check_keys()
    causes = {name: outage.summary for name, outage in outages.items() if outage}
    checks = {name: not outage for name, outage in outages.items()}
    checks |= {kind: live_counts.get(kind, 0) > 0 for kind in PROCESS_KINDS}
    ready = all(checks.values())
    body = {"ready": ready, "checks": checks, "causes": causes}
    return JsonResponse(body, status=200 if ready else 503)

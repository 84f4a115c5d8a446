"""User-facing explanations of run statuses, with suggested actions."""

from dataclasses import dataclass

from django.urls import reverse
from django.utils import timezone

from accounts.models import Permission
from agents.models import Fault, ProcessKind, Run, Status, WaitKind
from agents.runs.limits import PlanLimit
from agents.runs.presence import count_healthy_processes
from agents.runs.queue_status import QueueStatus
from billing.models import MonthlyLimit
from billing.models.plans import RUN_CEILINGS
from billing.reservations import TokenCeiling


@dataclass(frozen=True)
class Explanation:
    headline: str
    advice: str
    icon: str


EXPLANATIONS_BY_STATUS: dict[str, Explanation] = {
    Status.QUEUED: Explanation(
        "Waiting for a sandbox",
        "The run starts when a worker has capacity. Queue time is not billed.",
        "clock",
    ),
    Status.RUNNING: Explanation("Running", "Steps appear below as they execute.", "play"),
    Status.WAITING: Explanation(
        "Suspended",
        "A waiting run uses no sandbox and is not billed. It expires if any request is unanswered.",
        "interrupt",
    ),
    Status.SUCCEEDED: Explanation("Completed", "The journal lists every step.", "check"),
    Status.CANCELED: Explanation(
        "Run canceled",
        "Completed steps are not rolled back. Select Continue to resume.",
        "stop",
    ),
    Status.HALTED: Explanation(
        "Halted",
        "Remove the limit or block, then select Continue to resume.",
        "pause",
    ),
    Status.TIMED_OUT: Explanation(
        "Timed out",
        "Continue resets the timer. For future runs, increase the agent's execution timeout.",
        "clock",
    ),
    Status.EXPIRED: Explanation(
        "Expired",
        "Unanswered requests expire. Continue resumes the run and repeats any open request.",
        "clock",
    ),
    Status.SKIPPED: Explanation(
        "Skipped: limit reached",
        "The run did not start and was not billed. Retry when usage is below the limit.",
        "skip",
    ),
}
AGENT_ERROR = Explanation(
    "Agent error",
    "Edit the agent, then run it again. Continue uses the version that failed.",
    "cross",
)
PLATFORM_ERROR = Explanation(
    "Platform error",
    "The agent did not cause this error. After it is fixed, select Continue to resume.",
    "cross",
)
CEILING_REACHED = Explanation(
    "Halted: ceiling reached",
    "Continue resets the count. For future runs, raise the ceiling.",
    "pause",
)
TREE_CEILING_REACHED = Explanation(
    "Halted: ceiling reached",
    "Continue resets this run's count, but its ancestors' ceilings still apply. "
    "Run again starts an independent run.",
    "pause",
)
WAITING_WITHOUT_REQUEST = Explanation(
    "Suspended",
    "The run resumes automatically. Until then it uses no sandbox and is not billed.",
    "wait",
)
DEADLINE_EXCEEDED = Explanation(
    "Expired",
    "The deadline includes time spent queued or waiting. Continue resumes the run with a new "
    "deadline. For future runs, increase the agent's deadline.",
    "clock",
)
NO_WORKER = Explanation(
    "No worker is available",
    "The run starts when a worker is available. The operator can run corral doctor.",
    "clock",
)
NOT_DUE = Explanation(
    "Not due yet", "The run starts automatically. Queue time is not billed.", "clock"
)
EXPLANATIONS_BY_HALT_CAUSE = {
    **dict.fromkeys(RUN_CEILINGS, CEILING_REACHED),
    "monthly_token_quota": Explanation(
        "Halted: monthly token quota reached",
        "Select Continue after an owner raises the quota or the next month starts.",
        "pause",
    ),
    "max_sandbox_hours": Explanation(
        "Halted: sandbox hour limit reached",
        "Select Continue after staff change the plan or the next month starts.",
        "pause",
    ),
    "output_cap": Explanation(
        "Halted: the provider exceeded the output token limit",
        "The excess is not billed. Staff should check the model's server before you continue.",
        "pause",
    ),
    "paused": Explanation(
        "Halted: spend is paused",
        "Select Continue after spend is resumed.",
        "pause",
    ),
    "kill_switch": Explanation(
        "Halted by a kill switch",
        "Select Continue after the kill switch is lifted.",
        "pause",
    ),
}


def get_status_explanation(run: Run, queue_status: QueueStatus | None = None) -> Explanation:
    match run.status:
        case Status.EXPIRED if run.cause == "deadline":
            return DEADLINE_EXCEEDED
        case Status.FAILED:
            return PLATFORM_ERROR if run.fault == Fault.PLATFORM else AGENT_ERROR
        case Status.HALTED if run.cause == TokenCeiling.RUN and run.ancestor_ids:
            return TREE_CEILING_REACHED
        case Status.HALTED if run.cause in EXPLANATIONS_BY_HALT_CAUSE:
            return EXPLANATIONS_BY_HALT_CAUSE[run.cause]
        case Status.WAITING if run.waiting_for != WaitKind.PERSON:
            return WAITING_WITHOUT_REQUEST
        case Status.QUEUED if queue_status:
            return Explanation(
                f"Position {queue_status.position:,} in the agent's queue",
                "The run starts automatically. Queue time is not billed.",
                "clock",
            )
        case Status.QUEUED if run.due_at > timezone.now():
            return NOT_DUE
        case Status.QUEUED if not count_healthy_processes()[ProcessKind.WORKER]:
            return NO_WORKER
    return EXPLANATIONS_BY_STATUS[run.status]


def list_resolution_links(run: Run, permissions: frozenset[Permission]) -> list[tuple[str, str]]:
    """Return `(label, url)` links, allowed by `permissions`, to pages that resolve `run.cause`."""
    links = []
    if (
        run.cause in (*RUN_CEILINGS, "time_limit", "deadline")
        and Permission.AGENT_WRITE in permissions
    ):
        links.append(("Edit agent", reverse("agent_edit", args=[run.agent_id])))
    if run.cause in PlanLimit and Permission.AGENT_WRITE in permissions:
        links.append(("Set overflow", reverse("agent_edit", args=[run.agent_id]) + "#queueing"))
    is_spend_cause = run.cause in (*RUN_CEILINGS, *MonthlyLimit.values, "paused")
    if is_spend_cause and Permission.BILLING_MANAGE in permissions:
        links.append(("Spend & limits", reverse("spend", args=[run.organization_id])))
    if run.cause == "kill_switch":
        links.append(("Kill switch", reverse("agent_kill_switch", args=[run.agent_id])))
    return links

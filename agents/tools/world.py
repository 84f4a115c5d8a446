"""The `world` tool, which returns a snapshot of the run's project in one step."""

import json

from django.db.models import Count, Q, TextField
from django.db.models.functions import Left

from agents.models import Run, Status, StepKind
from agents.models.runs import NONTERMINAL_STATUSES
from agents.tools.base import Json, PlatformTool, ToolCall, build_parameters_schema
from agents.tools.document_reading import get_accessible_documents, serialize_document
from agents.tools.media import serialize_media
from common.text import truncate_text
from content.models import DocumentState

RECENT_ITEM_COUNT = 10
MAX_RESULT_LENGTH = 4000


def get_project_snapshot(call: ToolCall) -> Json:
    project, documents = call.run.project, get_accessible_documents(call)
    counts = documents.aggregate(
        drafts=Count("state", filter=Q(state=DocumentState.DRAFT)),
        published=Count("state", filter=Q(state=DocumentState.PUBLISHED)),
    )
    recent_documents = documents.defer("body").order_by("-updated_at")[:RECENT_ITEM_COUNT]
    recent_media = project.media.order_by("-created_at")[:RECENT_ITEM_COUNT]
    return {
        "project": project.name,
        "documents": {
            **counts,
            "recent": [serialize_document(document) for document in recent_documents],
        },
        "media": {
            "count": project.media.count(),
            "recent": [serialize_media(media) for media in recent_media],
        },
        "facts": dict(project.facts.order_by("key").values_list("key", "value")),
        "recent_runs": _serialize_recent_runs(call.run),
    }


def _serialize_recent_runs(run: Run) -> list[Json]:
    finished_runs = Run.objects.filter(agent=run.agent_id).exclude(
        status__in=[*NONTERMINAL_STATUSES, Status.SKIPPED]
    )
    rows = finished_runs.order_by("-created_at").values_list(
        "id",
        "status",
        "reason",
        "finished_at",
        Left("result", MAX_RESULT_LENGTH + 1, output_field=TextField()),
    )
    return [
        {
            "id": str(id),
            "status": status,
            "reason": truncate_text(reason, 500),
            "finished_at": finished_at and finished_at.isoformat(),
            **_serialize_result(text or "null"),
        }
        for id, status, reason, finished_at, text in rows[:RECENT_ITEM_COUNT]
    ]


def _serialize_result(text: str) -> Json:
    if len(text) > MAX_RESULT_LENGTH:
        return {"result": None, "result_start": text[:MAX_RESULT_LENGTH]}
    return {"result": json.loads(text)}


TOOLS = [
    PlatformTool(
        "world",
        "Read the project's state, its facts and this agent's recent results",
        "Get a snapshot of the project: document and media counts with the most recent items, "
        "the project's facts, and the results of your recent runs.",
        build_parameters_schema(),
        get_project_snapshot,
        kind=StepKind.WORLD,
    )
]

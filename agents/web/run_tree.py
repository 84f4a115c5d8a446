"""The run tree on the page of a parent or a child."""

from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from accounts.models import Permission
from agents.models import Run
from agents.runs.trees import list_tree_runs, sum_tree_usage
from agents.web.loading import load_run

MAX_LISTED_DESCENDANTS = 50


@require_safe
def poll_run_tree(request: HttpRequest, id: UUID) -> HttpResponse:
    run = load_run(request, id, Permission.AGENT_READ)
    return render(request, "agents/run_tree.html", build_tree_context(run))


def build_tree_context(run: Run) -> dict[str, Any]:
    if not run.is_in_tree:
        return {}
    tree_runs = list_tree_runs(run, MAX_LISTED_DESCENDANTS)
    tree_total = sum_tree_usage(tree_runs[0].id)
    return {
        "run": run,
        "tree_runs": tree_runs,
        "tree_total": tree_total,
        "subtree_total": sum_tree_usage(run.id) if run.ancestor_ids and run.child_count else None,
        "omitted_run_count": max(tree_total.run_count - len(tree_runs), 0),
    }

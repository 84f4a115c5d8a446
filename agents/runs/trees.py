"""Reads a run tree: a run and all runs whose tokens count toward its ceiling."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID

from django.db.models import Count, Q, Sum

from agents.models import Run
from agents.models.runs import HAS_ANCESTORS, LARGE_RUN_FIELDS


@dataclass(frozen=True)
class TreeTotal:
    run_count: int
    unfinished_count: int
    tokens: int
    credits: Decimal


def sum_tree_usage(run_id: UUID) -> TreeTotal:
    """Return the totals of the run `run_id` and its descendants."""
    runs = Run.objects.filter(Q(id=run_id) | _build_descendant_filter(run_id))
    totals = runs.aggregate(
        run_count=Count("id"),
        unfinished_count=Count("id", filter=Q(finished_at=None)),
        token_sum=Sum("tokens"),
        credit_sum=Sum("credits"),
    )
    return TreeTotal(
        totals["run_count"], totals["unfinished_count"], totals["token_sum"], totals["credit_sum"]
    )


def list_tree_runs(run: Run, limit: int) -> list[Run]:
    """Return the runs of the tree that contains `run`, depth first.

    The list has `run`, its ancestors, and the `limit` oldest descendants of `run` and of the root.
    """
    path = [*run.ancestor_ids, run.id]
    runs = Run.objects.select_related("agent").defer(*LARGE_RUN_FIELDS).order_by("created_at")
    selected_runs = set(runs.filter(id__in=path))
    for run_id in {path[0], run.id}:
        selected_runs.update(runs.filter(_build_descendant_filter(run_id))[:limit])
    children = defaultdict[UUID | None, list[Run]](list)
    for each in sorted(selected_runs, key=lambda each: each.created_at):
        children[each.ancestor_ids[-1] if each.ancestor_ids else None].append(each)

    def iter_descendants(run_id: UUID | None) -> Iterator[Run]:
        for child in children[run_id]:
            yield child
            yield from iter_descendants(child.id)

    return list(iter_descendants(None))


def _build_descendant_filter(run_id: UUID) -> Q:
    return HAS_ANCESTORS & Q(ancestor_ids__contains=[run_id])

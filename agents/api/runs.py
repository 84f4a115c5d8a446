"""API for reading, canceling, forking and replaying runs."""

from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpResponse
from django_filters import IsoDateTimeFilter
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.mixins import RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.reverse import reverse

from accounts.api.base import GuardedViewSet, IndexedListMixin
from accounts.models import Permission
from agents.api.journal import (
    CancelSerializer,
    ForkSerializer,
    ReplaySerializer,
    RunSerializer,
    RunSummarySerializer,
    StepSerializer,
)
from agents.models import Decision, Outcome, Run
from agents.models.runs import LARGE_RUN_FIELDS
from agents.runs.finalization import cancel_run
from agents.runs.forks import fork_run, replay_run
from agents.runs.removals import build_removed_error
from common.api.filters import FilterSet
from common.api.idempotency import idempotent
from common.api.paging import CursorQuery
from common.api.problems import build_problem_response
from common.api.schema import RETENTION_RESPONSES

LARGE_STEP_FIELDS = ("request", "result")


def get_run_queryset(*loaded_fields: str) -> QuerySet[Run]:
    """Return a run queryset for serializers. Large fields not in `loaded_fields` are deferred."""
    deferred = [name for name in LARGE_RUN_FIELDS if name not in loaded_fields]
    runs = Run.objects.select_related("project__organization", "agent", "version")
    return runs.defer(*deferred, "version__prompt", "version__code")


def build_decision_response(request: Request, decision: Decision) -> HttpResponse:
    """Return 202 with the decision's run, or a 429 or 409 problem if it was suppressed.

    The problem is returned instead of raised, so `decision` is committed in both cases.
    """
    if decision.outcome != Outcome.SUPPRESSED:
        location = reverse("api:run-detail", [decision.run_id], request=request)
        return Response(RunSerializer(decision.run).data, 202, headers={"Location": location})
    return build_problem_response(
        429 if decision.run_id else 409,
        decision.reason,
        retry_after=decision.retry_after,
        cause=decision.cause,
        decision=decision.id,
        run=decision.run_id,
    )


class RunFilters(FilterSet):
    since = IsoDateTimeFilter("created_at", "gte", label="Created at or after this time.")
    before = IsoDateTimeFilter("created_at", "lt", label="Created before this time.")

    class Meta:
        model = Run
        fields = ["project", "agent", "status", "trigger", "subject", "parent", "forked_from"]


class BaseRunViewSet(GuardedViewSet[Run]):
    queryset = get_run_queryset()
    read_permission = Permission.AGENT_READ
    write_permission = Permission.AGENT_WRITE


class RunViewSet(IndexedListMixin, BaseRunViewSet):
    serializer_class = RunSerializer
    filterset_class = RunFilters
    large_fields = ("result", "reason")

    @extend_schema(responses=RunSummarySerializer(many=True))
    def list(self, request: Request) -> Response:
        """List runs, including skipped runs, without their inputs and logs."""
        return self.serialize_filtered_page(get_run_queryset("result"), RunSummarySerializer)

    def get_queryset(self) -> QuerySet[Run]:
        return (
            get_run_queryset(*RunSerializer.Meta.fields)
            if self.action == "retrieve"
            else get_run_queryset()
        )

    def retrieve(self, request: Request, id: UUID) -> Response:
        """Retrieve a run, including its `input` and `log`."""
        return self.serialize_response(self.get_object())

    @extend_schema(
        parameters=[CursorQuery],
        responses={200: StepSerializer(many=True), **RETENTION_RESPONSES},
        filters=False,
    )
    @action(
        ["GET"], detail=True, ordering="position", large_fields=LARGE_STEP_FIELDS, url_path="steps"
    )
    def list_steps(self, request: Request, id: UUID) -> Response:
        """List the steps of the run's journal, ordered by `position`."""
        run = self.get_object()
        if run.journal_removed_at:
            raise build_removed_error(run)
        return self.serialize_page(run.steps.defer("exchange", "checkpoint"), StepSerializer)

    @extend_schema(request=CancelSerializer)
    @action(["POST"], detail=True, url_path="cancel")
    def cancel_run(self, request: Request, id: UUID) -> Response:
        """Cancel an active run. No further step starts, and usage so far is billed."""
        run = self.get_object()
        return self.serialize_response(
            cancel_run(run, **self.parse_input(CancelSerializer), actor=self.caller.actor)
        )

    @extend_schema(request=ForkSerializer, responses={202: RunSerializer})
    @action(["POST"], detail=True, url_path="fork")
    @idempotent
    def fork_run(self, request: Request, id: UUID) -> HttpResponse:
        """Start a new run from this run's steps and files up to `position`."""
        run = self.get_object()
        decision = fork_run(run, **self.parse_input(ForkSerializer), actor=self.caller.actor)
        return build_decision_response(request, decision)

    @extend_schema(request=None, responses={202: RunSerializer})
    @action(["POST"], detail=True, url_path="continue", url_name="continue")
    @idempotent
    def fork_at_end(self, request: Request, id: UUID) -> HttpResponse:
        """Fork an unsuccessful run at its last step."""
        return build_decision_response(
            request, fork_run(self.get_object(), actor=self.caller.actor)
        )

    @extend_schema(request=None, responses={202: ReplaySerializer})
    @action(["POST"], detail=True, url_path="replay")
    @idempotent
    def replay_run(self, request: Request, id: UUID) -> Response:
        """Replay the program against the journal only. Poll `url` until `matched` is not null."""
        replay = ReplaySerializer(replay_run(self.get_object()), context={"request": request}).data
        return Response(replay, 202, headers={"Location": replay["url"]})


class ReplayViewSet(RetrieveModelMixin, BaseRunViewSet):
    """A replay, which checks that a run's program reproduces the steps in its journal."""

    queryset = (
        Run.with_replays.exclude(replay_of=None)
        .select_related("project__organization")
        .defer(*LARGE_RUN_FIELDS)
    )
    serializer_class = ReplaySerializer

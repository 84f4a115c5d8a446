"""API for listing and answering interrupts."""

import json
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django_filters import ChoiceFilter
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import require_permission
from accounts.api.base import GuardedViewSet, IndexedListMixin
from accounts.models import Permission
from agents.models import Interrupt
from agents.models.runs import LARGE_RUN_FIELDS
from agents.runs.interrupt_queries import (
    LARGE_INTERRUPT_FIELDS,
    list_answerable_interrupts,
    list_open_interrupts,
)
from agents.runs.interrupts import MAX_NOTE_LENGTH
from agents.tools.approvals import MAX_BULK_RESPONSES, respond_to_request
from agents.tools.document_approvals import DocumentReview
from common.api.filters import FilterSet
from common.api.problems import handle_api_exception
from common.api.serializers import JSONField, ModelSerializer, Serializer, add_request_example


class InterruptSerializer(ModelSerializer[Interrupt]):
    agent_name = serializers.CharField(source="run.agent.name")
    edited = serializers.BooleanField(source="is_edited", help_text="The user edited the call.")

    class Meta:
        model = Interrupt
        fields = read_only_fields = [
            "id",
            "project",
            "agent",
            "agent_name",
            "run",
            "kind",
            "state",
            "question",
            "tool",
            "arguments",
            "preview",
            "schema",
            "default",
            "has_default",
            "created_at",
            "escalate_at",
            "deadline",
            "approved",
            "note",
            "value",
            "edited",
            "edited_arguments",
            "answered_by",
            "closed_at",
        ]


@add_request_example({"note": "The figures are right."})
class InterruptResponseSerializer(Serializer):
    note = serializers.CharField(
        required=False, allow_blank=True, max_length=MAX_NOTE_LENGTH, help_text="Sent to the agent."
    )


class DocumentReviewSerializer(Serializer):
    revision = serializers.IntegerField(
        required=False,
        min_value=1,
        max_value=2**31 - 1,
        help_text="The revision that you read. The default is the one in `preview`.",
    )
    title = serializers.CharField(required=False)
    body = serializers.CharField(required=False, allow_blank=True, trim_whitespace=False)


@add_request_example({"note": "The figures are right."})
class ApprovalSerializer(InterruptResponseSerializer):
    value = JSONField(
        required=False, allow_null=True, help_text="For a request for input. Must match `schema`."
    )
    arguments = JSONField(required=False, help_text="Replaces all the arguments of a gated call.")
    document = DocumentReviewSerializer(
        required=False, help_text="For `documents_publish`: the text to save and publish."
    )

    def validate_arguments(self, arguments: Any) -> Any:
        if not isinstance(arguments, dict):
            raise serializers.ValidationError("Expected a JSON object of the tool's arguments.")
        return arguments


class BulkResponseItemSerializer(ApprovalSerializer):
    id = serializers.UUIDField()
    approved = serializers.BooleanField()


@add_request_example(
    {"responses": [{"id": "0198c0de-7a11-7000-8000-000000000000", "approved": True}]}
)
class BulkResponseSerializer(Serializer):
    responses = serializers.ListField(
        child=BulkResponseItemSerializer(), max_length=MAX_BULK_RESPONSES
    )


class BulkResultItemSerializer(Serializer):
    id = serializers.UUIDField()
    status = serializers.IntegerField(help_text="The HTTP status that this response alone has.")
    detail = serializers.CharField(allow_blank=True, help_text="Empty if `status` is 200.")
    errors = serializers.DictField(  # type: ignore[assignment]
        child=serializers.ListField(child=serializers.CharField())
    )


class BulkResultSerializer(Serializer):
    results = BulkResultItemSerializer(many=True)


def get_interrupt_queryset() -> QuerySet[Interrupt]:
    interrupts = Interrupt.objects.select_related("project__organization", "run__agent")
    return interrupts.defer(*(f"run__{name}" for name in LARGE_RUN_FIELDS))


class InterruptFilters(FilterSet):
    waiting_for = ChoiceFilter(
        choices=[("me", "me"), ("anyone", "anyone")],
        method="filter_open_interrupts",
        label="Only open interrupts, ordered by deadline.",
    )

    class Meta:
        model = Interrupt
        fields = ["project", "agent", "run", "state", "kind"]

    def filter_open_interrupts(
        self, queryset: QuerySet[Interrupt], name: str, assignee: str
    ) -> QuerySet[Interrupt]:
        view = self.request.parser_context["view"]
        view.ordering = "deadline"
        return queryset & (
            list_answerable_interrupts(view.caller) if assignee == "me" else list_open_interrupts()
        )


class InterruptViewSet(IndexedListMixin, RetrieveModelMixin, GuardedViewSet[Interrupt]):
    """A pending or closed request for confirmation, approval or input."""

    queryset = get_interrupt_queryset()
    serializer_class = InterruptSerializer
    filterset_class = InterruptFilters
    large_fields = LARGE_INTERRUPT_FIELDS
    read_permission = Permission.AGENT_READ

    @extend_schema(request=ApprovalSerializer)
    @action(["POST"], detail=True, url_path="approve")
    def approve_interrupt(self, request: Request, id: UUID) -> Response:
        """Approve the request, for this call only. Returns 409 if it is answered or expired."""
        interrupt = self._load_answerable_interrupt(id)
        return self.serialize_response(
            self._respond(interrupt, approved=True, **self.parse_input(ApprovalSerializer))
        )

    @extend_schema(request=InterruptResponseSerializer)
    @action(["POST"], detail=True, url_path="reject")
    def reject_interrupt(self, request: Request, id: UUID) -> Response:
        """Reject the request and resume the run. Returns 409 if it is answered or expired."""
        interrupt = self._load_answerable_interrupt(id)
        data = self.parse_input(InterruptResponseSerializer)
        return self.serialize_response(self._respond(interrupt, approved=False, **data))

    @extend_schema(request=BulkResponseSerializer, responses=BulkResultSerializer)
    @action(["POST"], detail=False, url_path="answer")
    def answer_interrupts(self, request: Request) -> Response:
        """Approve or reject several requests. Each response succeeds or fails independently."""
        responses = self.parse_input(BulkResponseSerializer)["responses"]
        return Response({"results": [self._answer_bulk_item(item) for item in responses]})

    def _answer_bulk_item(self, item: dict[str, Any]) -> dict[str, Any]:
        result = {"id": item["id"], "status": 200, "detail": "", "errors": {}}
        try:
            interrupt = self._load_answerable_interrupt(item.pop("id"))
            self._respond(interrupt, **item)
        except Exception as error:
            if not (response := handle_api_exception(error)):
                raise
            problem = json.loads(response.content)
            result |= {name: problem[name] for name in result.keys() & problem.keys()}
        return result

    def _load_answerable_interrupt(self, id: UUID) -> Interrupt:
        interrupt = get_object_or_404(self.get_queryset(), id=id)
        require_permission(self.caller, interrupt.permission, interrupt.project)
        return interrupt

    def _respond(
        self, interrupt: Interrupt, document: dict[str, Any] | None = None, **response: Any
    ) -> Interrupt:
        review = None if document is None else DocumentReview(**document)
        return respond_to_request(interrupt, document=review, **response, actor=self.caller.actor)

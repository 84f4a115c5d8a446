"""Serializers for runs, steps and replays."""

from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from agents.models import Run, Step, WaitKind
from agents.runs.finalization import MAX_REASON_LENGTH
from agents.runs.open_waits import list_open_waits
from agents.runs.queue_status import get_queue_status
from agents.runs.removals import describe_removal
from agents.runs.trees import sum_tree_usage
from common.api.serializers import JSONField, ModelSerializer, Serializer, add_request_example


@add_request_example({"input": {"ticket": 4711, "text": "The export is empty."}})
class JobSerializer(Serializer):
    input = JSONField(required=False, allow_null=True, help_text="Any JSON, up to 1 MB.")
    subject = serializers.CharField(
        required=False,
        allow_blank=True,
        max_length=200,
        help_text="The key for `coalesce_seconds` and `max_concurrent_runs_per_subject`.",
    )


@add_request_example({"reason": "It has the wrong input."})
class CancelSerializer(Serializer):
    reason = serializers.CharField(required=False, allow_blank=True, max_length=MAX_REASON_LENGTH)


@add_request_example({"position": 3})
class ForkSerializer(Serializer):
    position = serializers.IntegerField(min_value=0, help_text="The last step to keep.")


class RunSummarySerializer(ModelSerializer[Run]):
    agent_name = serializers.CharField(source="agent.name")
    version = serializers.IntegerField(source="version.number")
    waiting_for = serializers.SerializerMethodField()
    awake_seconds = serializers.SerializerMethodField()
    removal = serializers.SerializerMethodField(
        help_text="Describes the data deleted by retention."
    )

    class Meta:
        model = Run
        fields = read_only_fields = [
            "id",
            "project",
            "agent",
            "agent_name",
            "version",
            "status",
            "cause",
            "reason",
            "fault",
            "waiting_for",
            "trigger",
            "subject",
            "parent",
            "child_count",
            "forked_from",
            "fork_position",
            "sandbox_image",
            "result",
            "tokens",
            "tool_calls",
            "iterations",
            "awake_seconds",
            "credits",
            "skipped_count",
            "attempt_count",
            "created_at",
            "due_at",
            "deadline",
            "started_at",
            "finished_at",
            "removal",
            "journal_removed_at",
            "files_removed_at",
            "triggers_removed_at",
        ]

    @extend_schema_field(serializers.ChoiceField(WaitKind.values, allow_null=True))
    def get_waiting_for(self, run: Run) -> str | None:
        return run.waiting_for or None

    def get_awake_seconds(self, run: Run) -> float:
        return run.active_duration.total_seconds()

    def get_removal(self, run: Run) -> str:
        return describe_removal(run)


class WaitSerializer(Serializer):
    kind = serializers.ChoiceField(WaitKind.values)
    call_path = serializers.CharField()
    description = serializers.CharField()
    created_at = serializers.DateTimeField()
    until = serializers.DateTimeField(
        allow_null=True,
        help_text="When the timer fires or the wait times out. The run's `deadline` still applies.",
    )
    event_type = serializers.CharField(allow_null=True, help_text="May contain wildcards.")
    event_subject = serializers.CharField(allow_null=True)
    interrupt = serializers.UUIDField(allow_null=True)
    child = serializers.UUIDField(allow_null=True)


class RunSerializer(RunSummarySerializer):
    queue_position = serializers.IntegerField(
        read_only=True,
        allow_null=True,
        help_text="The position in the agent's queue, from 1. Null if the run is not in the queue.",
    )
    waits = serializers.SerializerMethodField(help_text="The open waits, ordered by `until`.")
    total_tokens = serializers.SerializerMethodField(help_text="Of this run and its descendants.")
    total_credits = serializers.SerializerMethodField(help_text="Of this run and its descendants.")

    class Meta:
        model = Run
        fields = read_only_fields = [
            *RunSummarySerializer.Meta.fields,
            "queue_position",
            "waits",
            "total_tokens",
            "total_credits",
            "input",
            "log",
            "traceback",
        ]

    def to_representation(self, run: Run) -> dict[str, Any]:
        data: dict[str, Any] = super().to_representation(run)
        if status := get_queue_status(run):
            data.update(queue_position=status.position, cause=status.cause, reason=status.reason)
        return data

    @extend_schema_field(WaitSerializer(many=True))
    def get_waits(self, run: Run) -> Any:
        return WaitSerializer(list_open_waits(run), many=True).data

    def get_total_tokens(self, run: Run) -> int:
        return sum_tree_usage(run.id).tokens if run.child_count else run.tokens

    def get_total_credits(self, run: Run) -> str:
        credits = sum_tree_usage(run.id).credits if run.child_count else run.credits
        return str(self.fields["credits"].to_representation(credits))


class StepSerializer(ModelSerializer[Step]):
    call_path = serializers.CharField(
        source="get_call_path", help_text="Such as `3`, or `3.0.1` in a branch of `run.map`."
    )

    class Meta:
        model = Step
        fields = read_only_fields = [
            "position",
            "call_path",
            "kind",
            "name",
            "request",
            "result",
            "reused",
            "started_at",
            "duration_ms",
            "tokens",
            "credits",
        ]


class ReplaySerializer(ModelSerializer[Run]):
    url = serializers.HyperlinkedIdentityField("api:replay-detail", lookup_field="id")
    run = serializers.UUIDField(source="replay_of_id")
    matched = serializers.BooleanField(allow_null=True, help_text="Null until the replay finishes.")

    class Meta:
        model = Run
        fields = read_only_fields = [
            "id",
            "url",
            "run",
            "status",
            "matched",
            "diverged_at",
            "reason",
            "created_at",
            "finished_at",
        ]

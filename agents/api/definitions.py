"""Serializers for agent definitions and versions."""

from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from agents.models import Agent, AgentVersion, Gate, SandboxProfile
from agents.models.agents import DEFINITION_FIELDS
from billing.models import LanguageModel
from common.api.serializers import ModelSerializer, Serializer, add_request_example
from common.text import truncate_text


class ModelField(serializers.CharField):
    """A language model, identified as `PROVIDER:NAME`, such as `anthropic:NAME`."""

    def run_validation(self, data: Any = serializers.empty) -> Any:
        if not (label := super().run_validation(data)):
            return None
        provider, _, name = label.partition(":")
        if model := LanguageModel.objects.filter(provider=provider, name=name).first():
            return model
        raise serializers.ValidationError(
            f"Unknown model {truncate_text(label, 80)!r}. "
            "Use a PROVIDER:NAME value from projects/ID/models/."
        )


class ProfileField(serializers.CharField):
    """A sandbox profile, identified by name."""

    def run_validation(self, data: Any = serializers.empty) -> Any:
        if not (name := super().run_validation(data)):
            return None
        if profile := SandboxProfile.objects.filter(name=name).first():
            return profile
        raise serializers.ValidationError(
            f"Unknown sandbox profile {truncate_text(name, 80)!r}. "
            "Use a name from projects/ID/sandbox-profiles/."
        )


@extend_schema_field({"type": "object", "additionalProperties": {"enum": ["off", *Gate.values]}})
class AccessListField(serializers.JSONField):
    pass


class VersionSerializer(ModelSerializer[AgentVersion]):
    model = ModelField(required=False, allow_null=True, help_text="Null selects the default model.")
    tools = AccessListField(required=False, help_text="Platform tools and their gates.")
    sandbox_profile = ProfileField(
        required=False, allow_null=True, help_text="Null selects the default profile."
    )
    tool_count = serializers.IntegerField(read_only=True)

    class Meta:
        model = AgentVersion
        fields = ["number", "author", "created_at", *DEFINITION_FIELDS, "tool_count"]
        extra_kwargs = {"prompt": {"trim_whitespace": False}, "code": {"trim_whitespace": False}}


EXAMPLE = {
    "project": "7d0f3c1e-52b8-4a56-9d3e-0c6f1b2a9e41",
    "name": "Link checker",
    "prompt": "Check the links in each published document, and list the broken ones.",
    "schedule": "0 9 * * 1-5",
    "timezone": "Europe/Paris",
    "max_tokens": 200000,
}


@add_request_example(EXAMPLE)
class AgentSerializer(Serializer):
    """An agent, with the fields of its current version."""

    id = serializers.UUIDField(read_only=True)
    project = serializers.UUIDField(source="project_id")
    enabled = serializers.BooleanField(required=False, help_text="Default: true.")
    version = serializers.IntegerField(source="version.number", read_only=True)
    created_by = serializers.CharField(
        read_only=True, help_text="Runs are attributed to this user."
    )
    created_at = serializers.DateTimeField(read_only=True)
    archived_at = serializers.DateTimeField(read_only=True, allow_null=True)
    unapproved_hosts = serializers.ListField(
        child=serializers.CharField(),
        read_only=True,
        help_text="Hosts added by an editor. Their secrets are withheld until approval.",
    )

    def get_fields(self) -> dict[str, Any]:
        version_fields = VersionSerializer().get_fields()
        fields = super().get_fields()
        for name in (*DEFINITION_FIELDS, "tool_count"):
            fields[name] = version_fields[name]
            fields[name].source = f"version.{version_fields[name].source or name}"
        return fields

    def validate(self, data: dict[str, Any]) -> dict[str, Any]:
        definition: dict[str, Any] = data.pop("version", {})
        return data | definition


@add_request_example({"host": "git.example.com"})
class HostApprovalSerializer(Serializer):
    host = serializers.CharField(max_length=300, help_text="One of `unapproved_hosts`.")


class ChangeSerializer(Serializer):
    field = serializers.CharField()
    before = serializers.JSONField(allow_null=True)
    after = serializers.JSONField(allow_null=True)


class ApplyResultSerializer(Serializer):
    action = serializers.ChoiceField(["created", "updated", "unchanged"])
    id = serializers.UUIDField(allow_null=True, help_text="Null for a dry run of a new agent.")
    name = serializers.CharField()
    version = serializers.IntegerField()
    changes = ChangeSerializer(many=True)


class ApplyQuery(serializers.Serializer[None]):
    dry_run = serializers.ChoiceField(
        ["true", "false"], default="false", help_text="Report changes without saving them."
    )


def list_changes(before: Agent | None, after: Agent) -> list[dict[str, Any]]:
    """Return the fields that `apply` can set and that differ between `before` and `after`.

    If `before` is None, compare `after` with the defaults.
    """
    serializer = VersionSerializer()

    def serialize_definition(agent: Agent | None) -> dict[str, Any]:
        fields = serializer.to_representation(agent.version if agent else AgentVersion())
        definition = {name: fields[name] for name in DEFINITION_FIELDS}
        return definition | {"enabled": agent.enabled if agent else True}

    old, new = serialize_definition(before), serialize_definition(after)
    return [
        {"field": name, "before": old[name], "after": new[name]}
        for name in new
        if old[name] != new[name]
    ]

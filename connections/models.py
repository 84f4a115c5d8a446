"""The external services that a project's agents may access, and their secrets."""

import hashlib
import json
from typing import Any

from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models

from accounts.models import Project
from common.db.jsontext import JSONTextField
from common.models import Record
from common.schema_equivalence import are_schemas_equivalent
from common.secrets import decrypt

ENDPOINT_PREFIX, MCP_PREFIX = "http_", "mcp_"
MAX_TOOL_NAME_LENGTH = 64  # The maximum that model providers accept.
NAME_VALIDATOR = RegexValidator(
    r"\A[a-z][a-z0-9_]*\Z", "Use lowercase letters, digits and _, and begin with a letter."
)


def build_empty_parameter_schema() -> dict[str, Any]:
    return {"type": "object", "properties": {}, "additionalProperties": False}


class Connection(Record):
    """A URL, and the secret headers that the worker adds to requests for it."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+", db_index=False)
    name = models.CharField(max_length=30, validators=[NAME_VALIDATOR])
    url = models.CharField("URL", max_length=2000)
    secret_header_names = models.JSONField(default=list, blank=True, editable=False)
    encrypted_headers = models.TextField(blank=True, editable=False)

    class Meta:
        abstract = True
        constraints = [
            models.UniqueConstraint(fields=["project", "name"], name="%(class)s_name_unique")
        ]

    def __str__(self) -> str:
        return self.name

    def decrypt_headers(self) -> dict[str, str]:
        return dict(json.loads(decrypt(self.encrypted_headers) or "{}"))


class Method(models.TextChoices):
    GET = "GET", "GET"
    POST = "POST", "POST"
    PUT = "PUT", "PUT"
    PATCH = "PATCH", "PATCH"
    DELETE = "DELETE", "DELETE"


class HttpEndpoint(Connection):
    """An HTTP request exposed to agents as a tool. Its path may have parameters such as `{id}`."""

    description = models.CharField(
        max_length=2000, blank=True, help_text="The tool description that is sent to the model."
    )
    method = models.CharField(max_length=8, choices=Method, default=Method.POST)
    parameters = JSONTextField(default=build_empty_parameter_schema, blank=True)
    headers = models.JSONField(default=dict, blank=True)
    timeout_seconds = models.PositiveIntegerField(
        default=30, validators=[MinValueValidator(1), MaxValueValidator(300)]
    )

    class Meta(Connection.Meta):
        verbose_name = "HTTP endpoint"

    @property
    def tool_name(self) -> str:
        return ENDPOINT_PREFIX + self.name


class McpServer(Connection):
    timeout_seconds = models.PositiveIntegerField(
        default=60, validators=[MinValueValidator(1), MaxValueValidator(300)]
    )
    checked_at = models.DateTimeField(null=True, blank=True, editable=False)
    last_error = models.TextField(
        blank=True, editable=False, help_text="The error from the last check."
    )

    class Meta(Connection.Meta):
        verbose_name = "MCP server"


class ToolState(models.TextChoices):
    READY = "ready"
    CHANGED = "changed"
    WITHDRAWN = "withdrawn"


def are_definitions_equivalent(first: dict[str, Any] | None, second: dict[str, Any] | None) -> bool:
    """Return True if two definitions of an MCP tool are equivalent. None means withdrawn."""
    if first is None or second is None:
        return first is second
    return first["description"] == second["description"] and are_schemas_equivalent(
        first["parameters"], second["parameters"]
    )


class McpTool(Record):
    """A tool of an MCP server. The row is kept after withdrawal, so it cannot reappear as new."""

    server = models.ForeignKey(McpServer, models.CASCADE, related_name="tools", db_index=False)
    name = models.CharField(
        max_length=MAX_TOOL_NAME_LENGTH, help_text="The name in agents' tool lists."
    )
    accepted = JSONTextField(help_text="The definition that agents use.")
    offered = JSONTextField(null=True, blank=True, help_text="The server's latest definition.")
    has_read_only_hint = models.BooleanField(
        default=False, help_text="If set, a prompt agent's calls of this tool may overlap."
    )

    class Meta:
        verbose_name = "MCP tool"
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(fields=["server", "name"], name="mcp_tool_name_unique")
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def state(self) -> ToolState:
        if self.offered is None:
            return ToolState.WITHDRAWN
        is_accepted = are_definitions_equivalent(self.accepted, self.offered)
        return ToolState.READY if is_accepted else ToolState.CHANGED

    @property
    def digest(self) -> str:
        """The SHA-256 of `offered`, which ensures that a user accepts the reviewed definition."""
        return hashlib.sha256(json.dumps(self.offered, sort_keys=True).encode()).hexdigest()


class BoundSecret(Connection):
    """Secret headers for requests under a URL prefix, which commands send via a loopback URL."""

    class Meta(Connection.Meta):
        verbose_name = "secret"

    @property
    def variable(self) -> str:
        """The name of the environment variable that contains the loopback URL."""
        return f"CORRAL_URL_{self.name.upper()}"


class EgressHost(Record):
    """An entry in a project's egress host allowlist."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+", db_index=False)
    host = models.CharField(max_length=300)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "host"], name="egress_host_unique")
        ]

    def __str__(self) -> str:
        return self.host

"""Forms for HTTP endpoints, MCP servers and bound secrets. Secrets are never rendered."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.http import QueryDict

from common.web.form_state import EditFormMixin, WriteOnlyFormMixin
from common.web.formatting import format_json
from common.web.forms import CodeArea, JSONField, SecondsField
from connections.actions.basic_auth import would_drop_basic_auth
from connections.models import Connection, Method, build_empty_parameter_schema


class HeadersField(forms.CharField):
    """A field for HTTP headers, with one `Name: value` pair per line."""

    def prepare_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return "\n".join(f"{name}: {text}" for name, text in value.items())
        return value

    def clean(self, value: Any) -> dict[str, str]:
        headers = {}
        for line_number, line in enumerate(super().clean(value).splitlines(), 1):
            name, colon, text = line.partition(":")
            if line.strip() and (not colon or name in headers):
                raise ValidationError(
                    f"Line {line_number} must be a unique header in the format Name: value."
                )
            if colon:
                headers[name] = text
        return headers


class SecretTextarea(CodeArea):
    render_value = False

    def format_value(self, value: Any) -> None:
        return None


class SchemaField(JSONField):
    def prepare_value(self, value: Any) -> Any:
        return format_json(value) if isinstance(value, dict) else value

    def clean(self, value: Any) -> Any:
        return (
            build_empty_parameter_schema() if (schema := super().clean(value)) is None else schema
        )


def build_url_field(placeholder: str, help_text: str) -> forms.Field:
    widget = forms.TextInput({"class": "mono", "placeholder": placeholder, "inputmode": "url"})
    return forms.CharField(label="URL", widget=widget, help_text=help_text)


class ConnectionForm(WriteOnlyFormMixin, EditFormMixin, forms.Form):
    name = forms.CharField(widget=forms.TextInput({"class": "mono"}), max_length=30)
    secret_headers = HeadersField(
        required=False,
        widget=SecretTextarea(rows=2, placeholder="Authorization: Bearer …", autocomplete="off"),
        help_text="One per line. Stored encrypted, and never shown to users or agents.",
    )
    remove_secrets = forms.BooleanField(label="Remove the stored secrets", required=False)
    name_help_text = ""
    secret_destination_fields = ("url",)

    def __init__(self, data: QueryDict | None, connection: Connection) -> None:
        super().__init__(data, initial=vars(connection))
        self._connection, self._is_new = connection, connection._state.adding
        self.fields["name"].help_text = self.name_help_text
        self.fields["name"].disabled = bool(connection.name)
        if stored := ", ".join(connection.secret_header_names):
            self.fields["secret_headers"].help_text = (
                f"Stored: {stored}. Leave this empty to keep them, or enter headers to replace "
                "them all. If you change the URL, enter them again."
            )
        else:
            del self.fields["remove_secrets"]

    def clean(self) -> None:
        """Reject a new URL that would clear a stored secret without the user's confirmation."""
        data = self.cleaned_data
        if self.errors or data["url"] == self._connection.url:
            return
        if data.get("remove_secrets") or data["secret_headers"]:
            return
        if missing_names := [
            name
            for name in self._connection.secret_header_names
            if not (data.get("password") and name.lower() == "authorization")
        ]:
            raise self._build_reentry_error("secret_headers", ", ".join(missing_names))

    def _build_reentry_error(self, field_name: str, description: str) -> ValidationError:
        message = (
            "The URL changed, and stored secrets are never sent to a new one. "
            f"Enter {description} again, or check “{self.fields['remove_secrets'].label}”."
        )
        return ValidationError({field_name: message})

    @property
    def changes(self) -> dict[str, Any]:
        """The fields to save. An empty write-only field is omitted, which keeps its value."""
        data = dict(self.cleaned_data if self._is_new else self.changed_values)
        for name in ("secret_headers", "username", "password"):
            if not data.get(name):
                data.pop(name, None)
        if data.pop("remove_secrets", False):
            data.setdefault("secret_headers", {})
            if "password" in data:
                data.setdefault("username", "")
        return data


class HttpEndpointForm(ConnectionForm):
    description = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 2}),
        help_text="Tells the model what the call does, and when to make it.",
    )
    method = forms.ChoiceField(choices=Method.choices)
    url = build_url_field(
        "https://desk.example.com/tickets/{id}/close",
        "Arguments fill path parameters such as {id}. The rest go in the query of a GET or DELETE, "
        "and otherwise in the body, as JSON or in the form encoding that Content-Type specifies.",
    )
    parameters = SchemaField(
        label="Arguments",
        required=False,
        widget=CodeArea(rows=8),
        help_text="A JSON Schema. Calls that fail validation are not sent.",
    )
    headers = HeadersField(
        label="Other headers",
        required=False,
        widget=CodeArea(rows=2),
        help_text="Everyone in the project can read these.",
    )
    timeout_seconds = SecondsField(label="Timeout")
    name_help_text = "Agents get the tool http_NAME. Use lowercase letters, digits and underscores."
    field_order = [
        *("name", "description", "method", "url", "parameters", "secret_headers", "remove_secrets")
    ]


class McpServerForm(ConnectionForm):
    url = build_url_field("https://desk.example.com/mcp", "Must support Streamable HTTP.")
    timeout_seconds = SecondsField(label="Call timeout")
    name_help_text = (
        "Its tools are named mcp_NAME_TOOL. Use lowercase letters, digits and underscores."
    )
    field_order = ["name", "url"]


class BoundSecretForm(ConnectionForm):
    url = build_url_field(
        "https://git.example.com/acme",
        "The secret is added to requests under this URL from any agent that lists its host.",
    )
    username = forms.CharField(
        label="User name", required=False, widget=forms.TextInput({"autocomplete": "off"})
    )
    password = forms.CharField(
        label="Password or token",
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="For git and package indexes. For an API, use secret headers instead.",
    )
    name_help_text = (
        "Commands call $CORRAL_URL_NAME. Use lowercase letters, digits and underscores."
    )
    field_order = ["name", "url", "username", "password"]

    def __init__(self, data: QueryDict | None, connection: Connection) -> None:
        super().__init__(data, connection)
        if connection.secret_header_names:
            for name in ("username", "password"):
                self.fields[name].help_text = "Leave this empty to keep the stored one."

    def clean(self) -> None:
        super().clean()
        if self._is_new and not self.reentry_fields:
            raise ValidationError({"password": "Enter a password or token, or secret headers."})
        if self.errors or self.cleaned_data["url"] == self._connection.url:
            return
        if self._needs_stored_password():
            raise self._build_reentry_error("password", "the password")

    @property
    def changes(self) -> dict[str, Any]:
        """The fields to save. An empty `password` makes `edit_connection` keep the stored one."""
        return super().changes | ({"password": ""} if self._needs_stored_password() else {})

    def _needs_stored_password(self) -> bool:
        data = self.cleaned_data
        if data["password"] or data.get("remove_secrets") or not data["secret_headers"]:
            return False
        return would_drop_basic_auth(self._connection, data["secret_headers"])

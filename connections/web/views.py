"""Views for a project's HTTP endpoints, MCP servers, egress hosts and bound secrets."""

from collections import Counter
from dataclasses import dataclass
from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from accounts.access import get_permissions, require_permission
from accounts.models import Permission
from accounts.web.callers import get_caller, load_project
from common.outbound import parse_url
from common.outbound.hosts import get_authority, matches_authority
from common.web.error_handling import capture_form_errors
from common.web.forms import get_post_data
from common.web.idempotency import run_once
from connections.actions.connections import create_connection, delete_connection, edit_connection
from connections.actions.hosts import allow_host, remove_host
from connections.actions.mcp_servers import accept_tool_change, refresh_tools
from connections.models import BoundSecret, Connection, EgressHost, HttpEndpoint, McpServer, McpTool
from connections.web.forms import (
    BoundSecretForm,
    ConnectionForm,
    HttpEndpointForm,
    McpServerForm,
)

MANAGE_PERMISSION = Permission.ATTENTION_APPROVE


@dataclass(frozen=True)
class ConnectionKind:
    route: str
    model: type[Connection]
    form: type[ConnectionForm]

    @property
    def label(self) -> str:
        return str(self.model._meta.verbose_name)


CONNECTION_KINDS = {
    "endpoints": ConnectionKind("endpoint", HttpEndpoint, HttpEndpointForm),
    "mcp-servers": ConnectionKind("mcp_server", McpServer, McpServerForm),
    "secrets": ConnectionKind("secret", BoundSecret, BoundSecretForm),
}


class HostForm(forms.Form):
    host = forms.CharField(
        max_length=300,
        widget=forms.TextInput({"class": "mono", "placeholder": "example.com"}),
        help_text="Also accepts *.example.com or example.com:8443. Default ports: 80 and 443.",
    )


def list_connections(request: HttpRequest, id: UUID) -> HttpResponse:
    """List the project's connections. On POST, add a host to its egress allowlist."""
    caller, form = get_caller(request), HostForm(get_post_data(request))
    project = load_project(
        request, id, MANAGE_PERMISSION if form.is_bound else Permission.AGENT_READ
    )
    if form.is_valid():
        with capture_form_errors(form):
            allow_host(project, form.cleaned_data["host"], actor=caller.actor)
            return redirect("project_connections", id)
    servers = McpServer.objects.filter(project=project).order_by("name").prefetch_related("tools")
    hosts = EgressHost.objects.filter(project=project).order_by("host")
    context = {
        "project": project,
        "permissions": get_permissions(caller, project),
        "form": form,
        "endpoints": HttpEndpoint.objects.filter(project=project).order_by("name"),
        "servers": [
            (server, Counter(tool.state for tool in server.tools.all())) for server in servers
        ],
        "hosts": hosts,
        "secrets": [
            (
                secret,
                matches_authority(
                    (egress_host.host for egress_host in hosts),
                    get_authority(parse_url(secret.url)),
                ),
            )
            for secret in BoundSecret.objects.filter(project=project).order_by("name")
        ],
    }
    return render(request, "connections/connections.html", context)


def create_connection_view(request: HttpRequest, id: UUID, kind: ConnectionKind) -> HttpResponse:
    project = load_project(request, id, MANAGE_PERMISSION)
    form = kind.form(get_post_data(request), kind.model())
    if form.is_valid():
        with capture_form_errors(form):
            actor = get_caller(request).actor
            connection = run_once(
                request, create_connection, kind.model, project, form.changes, actor=actor
            )
            return _finish_save(request, connection)
    context = {"project": project, "kind": kind, "form": form}
    return render(request, "connections/connection_form.html", context)


def edit_connection_view(request: HttpRequest, id: UUID, kind: ConnectionKind) -> HttpResponse:
    connection = _load_object(request, kind.model, id, MANAGE_PERMISSION)
    form = kind.form(get_post_data(request), connection)
    if form.is_valid():
        with capture_form_errors(form):
            saved_connection = edit_connection(
                connection, form.changes, actor=get_caller(request).actor
            )
            return _finish_save(request, saved_connection)
    context = {"project": connection.project, "connection": connection, "kind": kind, "form": form}
    return render(request, "connections/connection_form.html", context)


@require_POST
def delete_connection_view(request: HttpRequest, id: UUID, kind: ConnectionKind) -> HttpResponse:
    connection = _load_object(request, kind.model, id, MANAGE_PERMISSION)
    delete_connection(connection, actor=get_caller(request).actor)
    messages.success(request, f"Deleted the {kind.label} {connection}.")
    return redirect("project_connections", connection.project_id)


@require_safe
def show_server(request: HttpRequest, id: UUID) -> HttpResponse:
    server = _load_object(request, McpServer, id, Permission.AGENT_READ)
    context = {
        "server": server,
        "tools": sorted(server.tools.all(), key=lambda tool: tool.state),
        "permissions": get_permissions(get_caller(request), server.project),
    }
    return render(request, "connections/mcp_server.html", context)


@require_POST
def refresh_server(request: HttpRequest, id: UUID) -> HttpResponse:
    refresh_tools(_load_object(request, McpServer, id, MANAGE_PERMISSION))
    return redirect("mcp_server", id)


@require_POST
def accept_tool_change_view(request: HttpRequest, id: UUID) -> HttpResponse:
    tool, caller = get_object_or_404(McpTool, id=id), get_caller(request)
    require_permission(caller, MANAGE_PERMISSION, tool.server.project)
    accept_tool_change(tool, request.POST.get("digest", ""), actor=caller.actor)
    messages.success(request, f"{tool} is enabled again for the agents that use it.")
    return redirect("mcp_server", tool.server_id)


@require_POST
def delete_host(request: HttpRequest, id: UUID) -> HttpResponse:
    egress_host = _load_object(request, EgressHost, id, MANAGE_PERMISSION)
    remove_host(egress_host, actor=get_caller(request).actor)
    return redirect("project_connections", egress_host.project_id)


def _load_object[Row: (Connection, McpServer, EgressHost)](
    request: HttpRequest, model: type[Row], id: UUID, permission: Permission
) -> Row:
    row = get_object_or_404(model._default_manager.select_related("project__organization"), id=id)
    require_permission(get_caller(request), permission, row.project)
    return row


def _finish_save(request: HttpRequest, saved_connection: Connection) -> HttpResponse:
    if isinstance(saved_connection, McpServer):
        return redirect("mcp_server", refresh_tools(saved_connection).id)
    messages.success(request, "Saved.")
    return redirect("project_connections", saved_connection.project_id)

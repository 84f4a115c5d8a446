from django.urls import path

from connections.web import views

urlpatterns = [
    path("projects/<uuid:id>/connections/", views.list_connections, name="project_connections"),
    path("hosts/<uuid:id>/delete/", views.delete_host, name="host_delete"),
    path("mcp-servers/<uuid:id>/", views.show_server, name="mcp_server"),
    path("mcp-servers/<uuid:id>/refresh/", views.refresh_server, name="mcp_server_refresh"),
    path("mcp-tools/<uuid:id>/accept/", views.accept_tool_change_view, name="mcp_tool_accept"),
    *(
        path(route, view, {"kind": kind}, name=f"{kind.route}_{action}")
        for slug, kind in views.CONNECTION_KINDS.items()
        for route, action, view in (
            (f"projects/<uuid:id>/{slug}/new/", "create", views.create_connection_view),
            (f"{slug}/<uuid:id>/edit/", "edit", views.edit_connection_view),
            (f"{slug}/<uuid:id>/delete/", "delete", views.delete_connection_view),
        )
    ),
]

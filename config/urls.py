from django.urls import include, path

from config import health, metrics

urlpatterns = [
    path("healthz", health.check_liveness),
    path("readyz", health.check_readiness),
    path("metrics", metrics.show_metrics),
    path("", include("accounts.web.urls")),
    path("", include("agents.web.urls")),
    path("", include("billing.web.urls")),
    path("", include("connections.web.urls")),
    path("", include("content.web.urls")),
    path("", include("notifications.web.urls")),
    path("api/", include("config.api")),
    path("admin/", include("staff.admin.urls")),
]

handler400 = "config.api.handle_bad_request"
handler500 = "config.api.handle_server_error"

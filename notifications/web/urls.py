from django.urls import path

from notifications.web import views

urlpatterns = [
    path("notifications/", views.list_endpoints, name="notification_endpoints"),
    path("notifications/new/", views.create_endpoint, name="notification_endpoint_new"),
    path("notifications/<uuid:id>/", views.show_endpoint, name="notification_endpoint"),
    path("notifications/<uuid:id>/edit/", views.edit_endpoint, name="notification_endpoint_edit"),
    path(
        "notifications/<uuid:id>/test/",
        views.send_test_notification,
        name="notification_endpoint_test",
    ),
    path(
        "notifications/<uuid:id>/secret/", views.replace_secret, name="notification_endpoint_secret"
    ),
    path(
        "notifications/<uuid:id>/delete/",
        views.delete_endpoint,
        name="notification_endpoint_delete",
    ),
    path(
        "notifications/<uuid:id>/retry/<uuid:delivery_id>/",
        views.retry_delivery,
        name="delivery_retry",
    ),
    path(
        "projects/<uuid:id>/notifications/",
        views.list_project_endpoints,
        name="project_notification_endpoints",
    ),
]

from django.apps import AppConfig
from django.contrib.admin import apps as admin


class CorralConfig(AppConfig):
    name = "config"
    default = True

    def ready(self) -> None:
        import config.celery  # noqa: F401  # Every process publishes tasks through this app.


class AdminConfig(admin.SimpleAdminConfig):
    """Admin without autodiscovery. staff/admin/urls.py registers the site's models."""

    default_site = "staff.admin.site.StaffSite"

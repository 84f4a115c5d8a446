from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.http import HttpRequest
from django.shortcuts import redirect

from agents.models import KillSwitch


class StaffSite(admin.AdminSite):
    """Admin site that delegates login and logout to allauth, for throttling and two-factor."""

    site_header = site_title = "Corral admin"
    index_title = "Administration"

    registered_models: tuple[type[Model], ...] = ()

    def register(self, model_or_iterable: Any, admin_class: Any = None, **options: Any) -> None:
        """Register one model, and append it to `registered_models`."""
        super().register(model_or_iterable, admin_class, **options)
        self.registered_models += (model_or_iterable,)

    def admin_view(self, view: Callable[..., Any], cacheable: bool = False) -> Any:
        protected_view = super().admin_view(view, cacheable)

        @wraps(protected_view)
        def require_staff(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            if request.user.is_authenticated and not self.has_permission(request):
                raise PermissionDenied("Only staff can use the admin.")
            return protected_view(request, *args, **kwargs)

        return require_staff

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        switch = KillSwitch.objects.filter(organization=None).first
        return super().each_context(request) | {"installation_switch": switch}

    def logout(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return redirect("account_logout")

    def password_change(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return redirect("account_change_password")

"""Middleware for all pages: authentication, cache headers and the time zone."""

from collections.abc import Callable
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from django.conf import settings
from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.deprecation import MiddlewareMixin
from django_htmx.http import HttpResponseClientRefresh

ZONE_COOKIE = "zone"

list_zones = cache(available_timezones)


def is_page_request(request: HttpRequest) -> bool:
    """Return True unless `request` is for the API, which has its own authentication and errors."""
    return not request.path.startswith("/api/")


def is_htmx_request(request: HttpRequest) -> bool:
    return request.headers.get("HX-Request") == "true"


class PageMiddleware(MiddlewareMixin):
    def process_request(self, request: HttpRequest) -> None:
        zone = request.COOKIES.get(ZONE_COOKIE, "")
        is_valid_zone = is_page_request(request) and zone in list_zones()
        timezone.activate(zone if is_valid_zone else settings.TIME_ZONE)

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        timezone.deactivate()
        response.headers.setdefault("Cache-Control", "private, no-store")
        return response


class SignInMiddleware(LoginRequiredMiddleware):
    """Requires authentication for every page whose view is not marked `login_not_required`."""

    def process_view(self, request: HttpRequest, *view: Any) -> Any:
        return super().process_view(request, *view) if is_page_request(request) else None

    def handle_no_permission(self, request: HttpRequest, view_func: Callable[..., Any]) -> Any:
        if is_htmx_request(request):
            return HttpResponseClientRefresh()
        if request.method == "POST" and not request.path.startswith("/admin/"):
            return redirect_to_login("/")
        return super().handle_no_permission(request, view_func)

"""API URL configuration, including the OpenAPI schema and its documentation page."""

from django.http import HttpRequest, HttpResponse
from django.urls import include, path, re_path
from django.views import defaults
from django.views.generic import TemplateView
from drf_spectacular.renderers import OpenApiJsonRenderer2, OpenApiYamlRenderer2
from drf_spectacular.views import SpectacularAPIView
from rest_framework.negotiation import DefaultContentNegotiation

from common.api.problems import build_problem_response, reject_unknown_path
from common.web.middleware import is_page_request

APPS = ("accounts", "agents", "connections", "notifications", "staff", "content", "billing")

schema = SpectacularAPIView.as_view(
    authentication_classes=[],
    content_negotiation_class=DefaultContentNegotiation,
    renderer_classes=[OpenApiJsonRenderer2, OpenApiYamlRenderer2],
)

app_name = "api"
urlpatterns = [
    *(path("v1/", include(f"{app}.api.urls")) for app in APPS),
    path("schema/", schema, name="schema"),
    path("docs/", TemplateView.as_view(template_name="api_docs.html"), name="docs"),
    re_path("", reject_unknown_path, name="unknown"),
]


def handle_bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if is_page_request(request):
        return defaults.bad_request(request, exception)
    return build_problem_response(
        400, "The request is malformed, or its Host header is not allowed."
    )


def handle_server_error(request: HttpRequest) -> HttpResponse:
    if is_page_request(request):
        return defaults.server_error(request)
    return build_problem_response(500, "An internal error occurred. See the server log.")

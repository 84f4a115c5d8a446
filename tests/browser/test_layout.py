from django.apps import apps

from tests.routes.resources import create_resources
from tests.routes.test_routes import ROUTE_RULES
from tests.support.browser import MOBILE_VIEWPORT
from tests.support.domain import make_project, update_fields

NON_PAGE_PREFIXES = ("/api/", "/accounts/", "/signin/", "/healthz", "/readyz", "/metrics")
DOWNLOAD_AND_PARTIAL_PATHS = (
    "/download/",
    "/export/",
    "/csv/",
    "/jsonl/",
    "/news/",
    "/tree/",
    "schedules/preview/",
)
LONG_WORD = "Wordwithnobreak" * 6
MODELS_BY_TEXT_FIELD = {
    "name": [
        *("accounts.Organization", "accounts.Project", "accounts.Token", "accounts.User"),
        *(
            "agents.Agent",
            "agents.AgentVersion",
            "notifications.NotificationEndpoint",
            "agents.Webhook",
        ),
        *("billing.Plan", "content.MediaFile"),
    ],
    "reason": ["agents.Decision", "agents.KillSwitch", "agents.Run"],
    "title": ["content.Document", "content.Revision"],
    "key": ["content.Fact"],
}


def test_pages_fit_mobile_viewport_with_long_names(page, project, owner, make_agent):
    ids = create_resources(project, owner, make_agent, f"http://127.0.0.1/{LONG_WORD}")
    make_project(update_fields(owner, email=f"{LONG_WORD.lower()}@example.com"))
    for field, labels in MODELS_BY_TEXT_FIELD.items():
        for label in labels:
            for number, row in enumerate(apps.get_model(label).objects.all()):
                update_fields(row, **{field: f"{LONG_WORD}{number}"})
    paths = {
        route_entry.path: route_entry.path.format(**ids)
        for route_entry in ROUTE_RULES
        if route_entry.read != "-" and not route_entry.path.startswith(NON_PAGE_PREFIXES)
        if not any(part in route_entry.path for part in DOWNLOAD_AND_PARTIAL_PATHS)
    }
    page.set_viewport_size(MOBILE_VIEWPORT)

    widths = {}
    for route, path in paths.items():
        assert page.goto(path).ok, route
        widths[route] = page.evaluate("document.documentElement.scrollWidth")

    assert {
        route: width for route, width in widths.items() if width > MOBILE_VIEWPORT["width"]
    } == {}

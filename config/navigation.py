"""Sidebar navigation. An entry is visible if the user has its `permission` in any scope."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from django.http import HttpRequest

from accounts.access import Caller, get_permissions_in_any_scope
from accounts.models import Permission
from accounts.web.callers import get_caller
from agents.runs.interrupt_queries import count_answerable_interrupts


@dataclass(frozen=True)
class NavigationEntry:
    label: str
    path: str
    icon: str
    permission: Permission | None = None
    count: Callable[[Caller], int] | None = None


SECTIONS = {
    "": [
        NavigationEntry("Home", "/", "home"),
        NavigationEntry(
            "Attention", "/attention/", "bell", Permission.AGENT_READ, count_answerable_interrupts
        ),
        NavigationEntry("Agents", "/agents/", "agent", Permission.AGENT_READ),
        NavigationEntry("Runs", "/runs/", "runs", Permission.AGENT_READ),
        NavigationEntry("Decisions", "/decisions/", "branch", Permission.AGENT_READ),
        NavigationEntry("Subscriptions", "/subscriptions/", "bolt", Permission.AGENT_READ),
        NavigationEntry("Kill switches", "/kill-switches/", "power", Permission.AGENT_READ),
    ],
    "Content": [
        NavigationEntry("Documents", "/documents/", "document", Permission.CONTENT_READ),
        NavigationEntry("Media", "/media/", "image", Permission.CONTENT_READ),
        NavigationEntry("Facts", "/facts/", "world", Permission.CONTENT_READ),
    ],
    "Billing": [
        NavigationEntry("Spend & limits", "/spend/", "chart", Permission.BILLING_MANAGE),
        NavigationEntry("Usage history", "/usage/", "coins", Permission.BILLING_MANAGE),
        NavigationEntry("Invoices", "/invoices/", "receipt", Permission.BILLING_MANAGE),
    ],
    "Settings": [
        NavigationEntry("Projects", "/projects/", "folder"),
        NavigationEntry("People", "/organizations/", "people"),
        NavigationEntry("Notifications", "/notifications/", "send", Permission.ATTENTION_APPROVE),
        NavigationEntry("API tokens", "/tokens/", "key"),
        NavigationEntry("Audit trail", "/audit/", "list", Permission.AUDIT_READ),
    ],
}
PROJECT_PATH_SEGMENTS = {"endpoints", "mcp-servers", "secrets", "webhooks"}
"""First path segments of the project pages that are not under /projects/."""


def get_navigation_context(request: HttpRequest) -> dict[str, Any]:
    """Return `navigation` as a lazy callable, so that only pages with a sidebar run its queries."""
    return {"navigation": cache(partial(_list_sections, request))}


def _list_sections(request: HttpRequest) -> list[tuple[str, list[dict[str, Any]]]]:
    caller = get_caller(request)
    permissions = get_permissions_in_any_scope(caller)
    path_segment = request.path.split("/")[1]
    path_segment = "projects" if path_segment in PROJECT_PATH_SEGMENTS else path_segment
    sections = {
        title: [
            {
                "entry": entry,
                "count": entry.count and entry.count(caller),
                "is_current": entry.path.split("/")[1] == path_segment,
            }
            for entry in entries
            if entry.permission is None or entry.permission in permissions
        ]
        for title, entries in SECTIONS.items()
    }
    return [(title, links) for title, links in sections.items() if links]

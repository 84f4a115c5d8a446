"""The URLs that the pages benchmark measures: every linked URL, and filtered list URLs."""

import html
import re
from collections import deque
from collections.abc import Iterator
from itertools import product
from urllib.parse import urlencode, urljoin

from benchmarks.client import OwnerClient
from benchmarks.history import History

ID_PATTERN = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|(?<==)[^&]*\d[^&]*|(?<=/)\d+(?=/)")
DOWNLOAD_PATTERN = re.compile(r"export|download|csv|jsonl|/events/$|/api/(schema|docs)|^/static/")


def list_urls(client: OwnerClient, history: History) -> list[str]:
    paths = client.get("/api/schema/", format="json").json()["paths"]
    list_paths = [path for path, methods in paths.items() if "get" in methods and "{" not in path]
    linked_urls = _crawl_urls(client, [f"/agents/{history.agent}/", "/", "/admin/", *list_paths])
    return list(dict.fromkeys([*linked_urls, *_list_filtered_urls(client, history)]))


def _crawl_urls(client: OwnerClient, urls: list[str]) -> Iterator[str]:
    """Crawl from `urls`, and yield one URL that returns 200 for each URL pattern."""
    queue, seen = deque(urls), set()
    while queue:
        url = queue.popleft()
        if (
            (pattern := ID_PATTERN.sub("…", url)) in seen
            or DOWNLOAD_PATTERN.search(url)
            or url.count("&") > 1
        ):
            continue
        seen.add(pattern)
        response = client.http.get(url)
        assert response.status_code < 500, url
        if response.status_code == 200:
            yield url
            links = re.findall(r'href="([/?][^"#]*)"', response.text) if "?" not in url else []
            queue += (urljoin(url, html.unescape(link)) for link in links)


def _list_filtered_urls(client: OwnerClient, history: History) -> Iterator[str]:
    """Yield URLs that filter on common values, rare values, and combinations that match no row."""
    agent, project, organization = [history.agent], [history.project], history.organization
    owner = [client.get("me/").json()["id"]]
    status, trigger = ["halted", "succeeded", "failed"], ["schedule", "job"]
    decisions = {"outcome": ["coalesced"], "subject": ["rare"]}
    usage = {"agent": agent, "model": ["rare"], "estimated": ["true"]}
    action = ["run.halted", "run.billed"]

    yield from _combine_filters(
        "/api/v1/runs/", project=project, agent=agent, status=status, trigger=trigger
    )
    yield from _combine_filters("/runs/", agent=agent, status=["halted", "going"], trigger=trigger)
    yield from _combine_filters(f"/agents/{history.agent}/", status=["expired"], period=["month"])
    yield from _combine_filters("/api/v1/decisions/", project=project, agent=agent, **decisions)
    yield from _combine_filters("/decisions/", **decisions)
    yield from _combine_filters(f"/agents/{history.agent}/decisions/", **decisions)
    yield from _combine_filters(
        "/api/v1/interrupts/", agent=agent, state=["expired"], kind=["approval"]
    )
    yield from _combine_filters("/api/v1/usage/", attributed_to=owner, **usage)
    yield from _combine_filters(f"/usage/{organization}/", project=project, **usage)
    yield from _combine_filters("/api/v1/audit/", action=action, actor_id=owner)
    yield from _combine_filters(f"/audit/{organization}/", action=action, actor=owner)
    for scope in (f"organization={organization}", f"project={project[0]}", f"agent={agent[0]}"):
        yield f"/admin/agents/run/?{scope}&status__exact=halted"
    for name in ("runs", "decisions", "interrupts"):
        yield f"/api/v1/{name}/?project={history.empty_project}"
        yield f"/api/v1/{name}/?project={history.empty_project}&agent={history.agent}"
    for name in ("usage", "audit", "decisions", "interrupts"):
        yield f"/api/v1/{name}/?run={history.run}"
    for name in ("runs", "usage", "audit"):
        yield f"/api/v1/{name}/?before={history.rare_until}T00:00:00Z"
    yield f"/runs/?status=failed&until={history.rare_until}"
    yield f"/api/v1/runs/?forked_from={history.run}"


def _combine_filters(path: str, **filters: list[str]) -> Iterator[str]:
    for values in product(*([None, *values] for values in filters.values())):
        if parameters := [pair for pair in zip(filters, values, strict=True) if pair[1]]:
            yield f"{path}?{urlencode(parameters)}"

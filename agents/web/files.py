"""Views that browse and download a run's workspace files as of any step."""

from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.views.decorators.http import require_safe

from accounts.models import Permission
from agents.runs.files import open_workspace
from agents.web.loading import load_run
from agents.web.runs import count_steps
from common.web.downloads import read_file_name, stream_download
from common.web.formatting import format_file_name
from common.web.forms import parse_optional_integer
from sandbox import Workspace

FILES_PER_PAGE = 200
PREVIEW_BYTES = 100_000
LANGUAGES = {"py": "python", "json": "json"}


@require_safe
def show_files(request: HttpRequest, id: UUID) -> HttpResponse:
    run = load_run(request, id, Permission.AGENT_READ)
    step, path = parse_optional_integer(request.GET, "step"), read_file_name(request, "path")
    workspace = open_workspace(run, step)
    node = workspace.nodes.get(path)
    parts = path.split("/") if node else []
    last_step = count_steps(run) - 1
    current_step = last_step + 1 if step is None else min(step, last_step + 1)
    context: dict[str, Any] = {
        "run": run,
        "step": step,
        "last_step": last_step,
        "previous_query": _build_query_string(current_step - 1, path) if current_step else "",
        "next_query": _build_query_string(
            current_step + 1 if current_step < last_step else None, path
        )
        if current_step <= last_step
        else "",
        "path": path if path.isprintable() else "",
        "is_missing": bool(path) and node is None,
        "root_query": _build_query_string(step, ""),
        "breadcrumbs": [
            (format_file_name(part), _build_query_string(step, "/".join(parts[: depth + 1])))
            for depth, part in enumerate(parts)
        ],
    }
    if node and node.kind == "file":
        preview = next(workspace.read(path), b"")[:PREVIEW_BYTES]
        context["file"] = {
            "size": node.size,
            "query": _build_query_string(step, path),
            "text": None if b"\0" in preview else preview.decode(errors="replace"),
            "language": LANGUAGES.get(path.rpartition(".")[2], ""),
            "is_truncated": len(preview) < node.size,
        }
    else:
        start = parse_optional_integer(request.GET, "from") or 0
        context |= _build_directory_context(workspace, path if node else "", step, start)
    return render(request, "agents/files.html", context)


@require_safe
def download_file(request: HttpRequest, id: UUID) -> HttpResponseBase:
    run, path = load_run(request, id, Permission.AGENT_READ), read_file_name(request, "path")
    workspace = open_workspace(run, parse_optional_integer(request.GET, "step"))
    try:
        chunks = workspace.read(path)
    except FileNotFoundError:
        raise Http404 from None
    return stream_download(path.rpartition("/")[2], chunks, workspace.nodes[path].size)


def _build_directory_context(
    workspace: Workspace, directory: str, step: int | None, start: int
) -> dict[str, Any]:
    children = sorted(
        (node.kind != "directory", path, node)
        for path, node in workspace.nodes.items()
        if path.rpartition("/")[0] == directory
    )
    end = start + FILES_PER_PAGE
    return {
        "rows": [
            {
                "name": format_file_name(path.rpartition("/")[2]),
                "node": node,
                "mode": f"{node.mode:o}",
                "target": format_file_name(node.target) if node.kind == "symlink" else "",
                "query": _build_query_string(step, path),
            }
            for _, path, node in children[start:end]
        ],
        "page": {
            "first_url": f"?{_build_query_string(step, directory)}" if start else "",
            "next_url": f"?{_build_query_string(step, directory)}&from={end}"
            if end < len(children)
            else "",
        },
    }


def _build_query_string(step: int | None, path: str) -> str:
    return urlencode({"step": "" if step is None else step, "path": path}, errors="surrogateescape")

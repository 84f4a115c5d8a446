"""Scenarios for user-authored resources: agents, documents and media."""

import json
import random
from itertools import count

from benchmarks.features.timer import WORDS, ScenarioTimer, generate_text


def time_one_agent(timer: ScenarioTimer, length: int) -> None:
    owner, names = timer.owner, (f"Agent {number}" for number in count())

    def generate_code() -> str:
        lines = (f"    print({line!r})\n" for line in generate_text(length * 3 // 4).splitlines())
        return "def main(run):\n" + "".join(lines)

    code, agent = generate_code(), timer.create_agent(generate_code())
    edits = [generate_code() for _ in range(10)]
    fields = {"project": timer.project, "code": code}
    timer.time_call("Create", "API", lambda: owner.post("agents/", fields | {"name": next(names)}))
    path = f"agents/{agent}/"
    timer.time_call(
        "Rewrite", "API", lambda: owner.send_request("PATCH", path, json={"code": edits.pop()})
    )
    for edit in edits:
        owner.send_request("PATCH", path, json={"code": edit})
    form = {
        name: value
        for name, value in owner.get(path).json().items()
        if "seconds" in name and value is not None
    }
    form |= {"program": "code", "timezone": "UTC", "code": code}
    create_path = f"/agents/new/{timer.project}/"
    timer.time_call(
        "Create", "Page", lambda: owner.submit_form(create_path, **form | {"name": next(names)})
    )
    timer.time_reads("Read", f"/{path}definition/", path)
    timer.time_reads("Open the editor", f"/{path}edit/")
    timer.time_reads("Ten versions, each rewritten", f"/{path}versions/", f"{path}versions/")
    file = timer.corral.stack.temporary_directory / "agent.yaml"
    file.write_text(json.dumps(fields | {"name": "Test agent"}))
    timer.time_command("apply", "--dry-run", file, label=" with a difference")


def time_many_agents(timer: ScenarioTimer, agent_count: int) -> None:
    file = timer.corral.stack.temporary_directory / "agents.yaml"
    definitions = (
        {"project": timer.project, "name": f"Agent {n}", "prompt": generate_text(2000)}
        for n in range(agent_count)
    )
    file.write_text("\n---\n".join(map(json.dumps, definitions)))
    timer.time_command("apply", file)
    timer.time_command("apply", file, label=", unchanged")
    timer.time_command("export", "--project", timer.project)
    timer.time_command("agents", "--project", timer.project)
    timer.time_reads(
        "List", f"/agents/?project={timer.project}", f"agents/?project={timer.project}"
    )
    timer.time_tool("list_agents", project=timer.project)


def time_one_document(timer: ScenarioTimer, length: int) -> None:
    owner, edits = timer.owner, [generate_text(length) for _ in range(5)]
    fields = {"project": timer.project, "title": "Notes", "body": generate_text(length)}
    id = owner.post("documents/", fields)["id"]
    path = f"documents/{id}/"
    timer.time_call("Create", "Page", lambda: owner.submit_form("/documents/new/", **fields))
    timer.time_call("Create", "API", lambda: owner.post("documents/", fields))
    timer.time_call(
        "Rewrite", "API", lambda: owner.send_request("PATCH", path, json={"body": edits.pop()})
    )
    timer.time_reads("Read", f"/{path}", path)
    timer.time_reads("Compare revisions", f"/{path}revisions/2/")
    with timer.time_once("Publish", "API"):
        owner.post(f"{path}publish/")


def time_many_documents(timer: ScenarioTimer, document_count: int) -> None:
    from content.models import Document

    Document.objects.bulk_create(
        [
            Document(project_id=timer.project, title=f"Notes {n}", body=generate_text(4000))
            for n in range(document_count)
        ]
    )
    timer.corral.execute_sql("VACUUM ANALYZE content_document")
    for feature, search_term in {
        "List": "",
        "Search, common word": WORDS[0],
        "Search, rare word": WORDS[-1],
    }.items():
        path = f"documents/?project={timer.project}&q={search_term}"
        timer.time_reads(feature, f"/{path}", path)


def time_media(timer: ScenarioTimer, size: int) -> None:
    owner, project_fields = timer.owner, {"project": timer.project}
    with timer.time_once("Upload", "Page"):
        owner.submit_form(
            "/media/", {"file": ("one.bin", random.randbytes(size))}, **project_fields
        )
    files = {"file": ("two.bin", random.randbytes(size))}
    with timer.time_once("Upload", "API"):
        id = owner.send_request("POST", "media/", data=project_fields, files=files).json()["id"]
    timer.time_reads("Download", f"/media/{id}/download/", f"media/{id}/download/")

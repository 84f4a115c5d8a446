"""Tests of the README's example agent and of the links in the docs."""

import re
from typing import get_args

from anthropic.types import Model

from content.actions.documents import create_document, publish_document
from content.models import Document
from tests.support.manual import DOC_PAGES, ROOT, read_examples
from tests.support.model_server import build_text_turn


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_readme_agent_unpublishes_document_after_approval(
    project, actor, connect_model, model_server, run_agent, answer_interrupt, execute_due_runs
):
    [code] = read_examples("README.md", "python")
    document = create_document(project, "Returns", "We refund all.", actor=actor)
    publish_document(document, actor=actor)
    connect_model()
    model_server.enqueue_turns(build_text_turn("Yes."))
    tools = {"documents_read": "allow", "documents_unpublish": "confirm"}

    run = run_agent(code, {"document": str(document.id)}, tools=tools)
    assert (run.status, Document.objects.get().state) == ("waiting", "published")
    answer_interrupt(run)

    assert (execute_due_runs(run).result, Document.objects.get().state) == ("Yes.", "draft")


def test_doc_links_resolve_to_existing_files_and_anchors():
    for page in DOC_PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in list_anchors(target), (page.name, path, anchor)


def test_readme_links_to_every_doc_page():
    listed = set(re.findall(r"\((docs/[\w/-]+\.md)", (ROOT / "README.md").read_text()))

    assert listed == {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")}


def test_docs_reference_only_models_in_provider_sdk():
    pattern = re.compile(r"anthropic:(claude[\w-]+)")
    names = {name for page in DOC_PAGES for name in pattern.findall(page.read_text())}

    assert names
    assert names <= set(get_args(get_args(Model)[0]))

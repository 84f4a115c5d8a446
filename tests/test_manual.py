"""Tests that execute the short examples in the docs, and check that every code block is tested."""

import hashlib
import json
import re
import runpy
import shlex
import zlib
from io import StringIO
from textwrap import indent

import pytest
from django.core.management import call_command

from audit.models import Head
from billing.models import LanguageModel
from content.actions.documents import create_document, publish_document
from content.models import Event
from sandbox import Workspace
from tests.support import manual
from tests.support.api import ApiClient
from tests.support.bucket import serve_bucket
from tests.support.domain import make_user
from tests.support.manual import (
    DOC_PAGES,
    ROOT,
    list_blocks,
    read_example,
    read_request,
    split_commands,
)
from tests.support.media import add_media
from tests.support.oidc_provider import OidcProvider

READER_CALL_PATTERN = re.compile(r'\b(read_examples?)\(\s*"([^"]+)",\s*"([^"]+)"\s*\)')
EXEMPT_BLOCKS = {
    ("README.md", "script/"): "Installs system packages. .ci/run goes through script/test.",
    ("docs/operating.md", "script/start"): "The same.",
    ("docs/tutorial.md", "script/start"): "The same. test_tutorial.py starts with `corral up`.",
    ("docs/operating.md", "pip install"): "test_install.py does this, with pinned versions.",
    ("docs/compose.md", "docker compose"): "Needs a registry. tests/compose has stand-ins.",
    ("docs/monitoring.md", "scrape_configs"): "Is for Prometheus, which the tests don't have.",
    ("docs/billing.md", "in its charges"): "Is output.",
    ("docs/internals/benchmarks.md", "benchmarks"): "Takes an idle machine for many minutes.",
    (
        "docs/internals/drill.md",
        "benchmarks.drill",
    ): "Takes minutes. test_drill.py runs a short one.",
    ("CONTRIBUTING.md", "transformers serve"): "Downloads a model.",
}


def test_every_code_block_is_tested_or_exempt():
    untested_blocks = {
        (page, text)
        for page in (str(path.relative_to(ROOT)) for path in DOC_PAGES)
        for _, text in list_blocks(page)
    }
    for source in ROOT.glob("tests/**/test_*.py"):
        for reader, page, selector in READER_CALL_PATTERN.findall(source.read_text()):
            examples = getattr(manual, reader)(page, selector)
            untested_blocks -= {
                (page, text) for text in ([examples] if isinstance(examples, str) else examples)
            }
    exempt_blocks = {
        (page, substring): {
            block for block in untested_blocks if block[0] == page and substring in block[1]
        }
        for page, substring in EXEMPT_BLOCKS
    }

    assert untested_blocks.difference(*exempt_blocks.values()) == set()
    assert [exemption for exemption, blocks in exempt_blocks.items() if not blocks] == []


def run_command(*arguments):
    call_command(*arguments, stdout=(output := StringIO()))
    return output.getvalue()


@pytest.fixture
def load_example_settings(monkeypatch):
    """Return a function that sets the variables in `example` and returns the resulting settings."""

    def load_example_settings(example):
        for assignment in shlex.split(example, comments=True):
            monkeypatch.setenv(*assignment.split("=", 1))
        return runpy.run_path(ROOT / "config/settings.py")

    return load_example_settings


def test_audit_command_examples_verify_and_save_heads(api, organization, tmp_path, monkeypatch):
    head = Head.objects.get(organization_id=organization.id)
    head_reference = f"{organization.id}:{head.number}:{head.signature}"
    example = read_example("docs/audit.md", "verify_audit").replace("$HEAD", head_reference)
    monkeypatch.chdir(tmp_path)

    for arguments in split_commands(example):
        run_command(*arguments)

    assert head_reference in (tmp_path / "heads").read_text()


def test_staff_token_example_authenticates_to_staff_api(db):
    user = make_user(is_staff=True)
    example = read_example("docs/staff.md", "staff_token").replace("owner@example.com", user.email)
    [arguments] = split_commands(example)

    assert ApiClient(run_command(*arguments).strip()).get("staff/organizations/").status_code == 200


def test_compose_settings_example_sets_default_model(load_example_settings, owner):
    load_example_settings(read_example("docs/compose.md", "CORRAL_MODEL="))

    run_command("bootstrap")

    assert LanguageModel.objects.get(is_default=True).provider == "anthropic"


def test_s3_settings_example_stores_files_in_bucket(
    load_example_settings, settings, project, actor
):
    example = read_example("docs/operating.md", "CORRAL_S3_BUCKET")
    with serve_bucket() as bucket:
        example = example.replace("https://s3.example.com", bucket.url)
        settings.STORAGES = load_example_settings(example)["STORAGES"]

        add_media(project, "notes.txt", [b"Notes"], actor=actor)

    assert list(bucket.objects.values()) == [b"Notes"]


def test_sso_settings_example_redirects_to_provider(load_example_settings, settings, client, db):
    example = read_example("docs/access.md", "CORRAL_OIDC_URL")
    with OidcProvider(settings) as provider:
        example = example.replace("https://id.example.com", provider.url)
        settings.SOCIALACCOUNT_PROVIDERS = load_example_settings(example)["SOCIALACCOUNT_PROVIDERS"]

        assert "Example ID" in client.get("/accounts/login/").text
        target = client.post("/accounts/oidc/sso/login/").context["url"]

    assert target.startswith(f"{provider.url}/authorization?client_id=corral&")


def test_document_event_data_matches_example(project, actor):
    documented = json.loads(read_example("docs/content.md", "revision"))
    document = create_document(project, documented["title"], actor=actor)

    publish_document(document, actor=actor)

    assert Event.objects.get().data == documented | {"document": str(document.id), "revision": 1}


def test_checkpoint_in_documented_format_is_applied():
    documented = read_example("docs/internals/storage-formats.md", "changes")
    manifest = json.loads(documented.replace("2cf24dba...", hashlib.sha256(b"hello").hexdigest()))
    workspace = Workspace(None)

    workspace.apply_checkpoint(b"CRL\1" + zlib.compress(json.dumps(manifest).encode() + b"\nhello"))

    assert b"".join(workspace.read("notes/a.txt")) == b"hello"


def test_endpoint_example_returns_unknown_outcome_on_disconnect(
    api, project, start_http_server, run_agent
):
    server = start_http_server(lambda request: None)
    path, body = read_request(read_example("docs/connections.md", "POST /api/v1/endpoints/"))
    body["url"] = body["url"].replace("https://desk.example.com", server.url)
    assert api.post(path, body | {"project": project.id}).status_code == 201
    error_handler = read_example("docs/connections.md", "except run.Error")
    code = "def main(run):\n" + indent(error_handler.replace("...", "return error.result"), "    ")

    result = run_agent(code, tools={"http_close_ticket": "allow"}).result

    assert [request.path for request in server.requests] == ["/tickets/7/close"]
    documented = json.loads(read_example("docs/connections.md", "idempotency_key"))
    assert (result.keys(), result["outcome"]) == (documented.keys(), documented["outcome"])

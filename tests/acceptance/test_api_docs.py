"""Run the documentation's examples verbatim."""

import re
import shlex
import subprocess
from urllib.parse import urlsplit

import pytest

from content.models import Event, Fact, MediaFile
from corral.stack.process import CORRAL_COMMAND
from tests.support.manual import read_example, read_examples
from tests.support.stack import build_clean_env
from tests.support.waiting import wait_for


@pytest.fixture
def run_script(asgi_server_url, api, execute_due_runs, tmp_path):
    def run_script(script, **variables):
        env = build_clean_env(
            CORRAL_URL=asgi_server_url, CORRAL_TOKEN=api.token, no_proxy="127.0.0.1"
        )
        env |= variables
        script = f'corral() {{ {shlex.join(CORRAL_COMMAND)} "$@"; }}\n{script}'
        with subprocess.Popen(
            ["bash", "-e", "-c", script], env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True
        ) as shell:
            try:
                wait_for(lambda: execute_due_runs() or shell.poll() is not None, 120, interval=0.05)
            finally:
                shell.kill()
            assert shell.returncode == 0
            return shell.stdout.read()

    return run_script


def test_api_example_output_matches_comments(run_script):
    script = "".join(read_examples("docs/api.md", "sh"))

    assert run_script(script).splitlines() == re.findall(r" # (.*)", script)


def test_cli_example_runs_agent(run_script, tmp_path):
    (tmp_path / "greeter.yaml").write_text(read_example("docs/cli.md", "name: Greeter"))

    output = run_script(read_example("docs/cli.md", "corral apply"))

    assert output == "Greeter: created (version 1)\nHello, world, from Linux.\n"


def test_curl_examples_create_file_fact_and_event(run_script, api, project, tmp_path):
    (tmp_path / "plan.pdf").write_text("A plan")
    script = (
        read_example("docs/content.md", "/media/")
        + read_example("docs/content.md", "/facts/")
        + read_example("docs/triggers.md", "/events/")
    )

    run_script(script, TOKEN=api.token, PROJECT=str(project.id))

    assert (MediaFile.objects.get().size, Fact.objects.get().value) == (6, {"tea": 12})
    assert Event.objects.get().data == {"priority": "high"}


def test_retention_example_counts_journals_and_files(run_script, service_env):
    output = run_script(read_example("docs/retention.md", "--dry-run"), **service_env)

    assert "Journals" in output
    assert "Run files" in output


def test_api_reference_page_works_under_content_security_policy(open_page, api, agent):
    page = open_page(None)
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))

    page.goto("/api/docs/")
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.get_by_role("textbox").fill(api.token)
    page.get_by_role("button", name="Apply credentials").click()
    page.get_by_role("button", name="Close", exact=True).last.click()
    page.locator("#operations-agents-agents_list .opblock-summary-control").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()

    page.get_by_text(str(agent.id)).wait_for()
    assert {urlsplit(url).netloc for url in requested_urls} <= {urlsplit(page.url).netloc, ""}

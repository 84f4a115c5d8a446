import html
import re

import pytest

from tests.agents.web.factories import assert_access
from tests.support.pages import read_text

FILE_WRITER_PROGRAM = r"""
def main(run):
    run.write_file("site/page.html", "<script>alert(1)</script>")
    run.shell("echo second > site/page.html; ln -s /etc/passwd link; mkdir many")
    run.shell("cd many; touch $(seq 201)")
    open(b'odd\xff\n"name', "wb").write(b"\0\1\2")
"""


def read_download(client, url, **query):
    return b"".join(client.get(url, query or None).streaming_content)


def test_files_can_be_browsed_and_downloaded_at_any_step(viewer_client, outsider_client, run_agent):
    url = f"/runs/{run_agent(FILE_WRITER_PROGRAM).id}/files/"
    download_url, file_path = f"{url}download/", "site/page.html"
    for checked_url in (url, f"{download_url}?path={file_path}"):
        assert_access(checked_url, allowed=[viewer_client], not_found=[outsider_client])

    assert (
        read_download(viewer_client, download_url, path=file_path, step=0)
        == b"<script>alert(1)</script>"
    )
    assert read_download(viewer_client, download_url, path=file_path) == b"second\n"
    assert "&lt;script&gt;" in viewer_client.get(url, {"path": file_path, "step": 0}).text
    next_query = viewer_client.get(url, {"path": file_path, "step": 0}).context["next_query"]
    assert "second" in read_text(viewer_client.get(f"{url}?{next_query}"))
    assert "does not exist at this step" in read_text(
        viewer_client.get(url, {"path": "many", "step": 0})
    )
    assert len(viewer_client.get(url, {"path": "many", "from": 200}).context["rows"]) == 1

    headers = viewer_client.get(download_url, {"path": file_path}).headers
    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["Content-Disposition"] == 'attachment; filename="page.html"'
    assert "sandbox" in headers["Content-Security-Policy"]

    root_response = viewer_client.get(url)
    assert 'odd\\xff\\n"name' in read_text(root_response)
    non_utf8_url = html.unescape(
        re.search(r'href="([^"]*download[^"]*odd[^"]*)"', root_response.text)[1]
    )
    assert read_download(viewer_client, non_utf8_url) == b"\0\1\2"
    assert "not text" in read_text(viewer_client.get(non_utf8_url.replace("download/", "")))
    for path in ("link", "site", "", "../etc/passwd", "\0"):
        assert viewer_client.get(download_url, {"path": path}).status_code == 404


@pytest.mark.parametrize("step", ["-1", "x", "9" * 30])
def test_invalid_step_parameter_returns_400(step, owner_client, agent, submit_job):
    assert "Step:" in read_text(
        owner_client.get(f"/runs/{submit_job(agent).id}/files/?step={step}"), 400
    )


def test_unstarted_run_has_no_files(owner_client, agent, submit_job):
    assert "No files" in read_text(owner_client.get(f"/runs/{submit_job(agent).id}/files/"))

import random

import pytest
from botocore.exceptions import ClientError
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage

from agents.runs.files import open_workspace
from common.storage.blobs import list_stored_names
from corral.stack.up import read_bucket_variables

PROGRAM = """
    def main(run):
        run.shell("seq 100000 > a; seq 200000 | rev > b; sha256sum a b > sums")
        run.confirm("Go on?")
        return run.shell("sha256sum -c sums").stdout
"""


def test_run_resumes_with_bucket_files_read_by_range(
    bucket, run_agent, answer_interrupt, execute_due_runs
):
    run = run_agent(PROGRAM)
    answer_interrupt(run)

    assert execute_due_runs(run).result == "a: OK\nb: OK\n"
    assert [f"corral/{name}" for name in list_stored_names()] == list(bucket.objects)
    bucket.read_offsets.clear()
    workspace = open_workspace(run)
    assert [b"".join(workspace.read(name))[:4] for name in "ab"] == [b"1\n2\n"] * 2
    assert max(bucket.read_offsets) > 0


@pytest.mark.parametrize("size", [10, 9 * 2**20], ids=["single", "multipart"])
def test_upload_succeeds_on_service_that_rejects_checksums(bucket, size):
    content = random.Random(0).randbytes(size)

    default_storage.save("blob", ContentFile(content))

    with default_storage.open("blob") as file:
        assert file.read() == content


def test_aws_environment_variable_enables_checksums(bucket, monkeypatch):
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")

    with pytest.raises(ClientError, match="InvalidArgument"):
        default_storage.save("blob", ContentFile(b"content"))


def test_bucket_variables_are_recorded_only_when_bucket_is_set(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "key")
    assert read_bucket_variables() == {}

    monkeypatch.setenv("CORRAL_S3_BUCKET", "corral")
    assert {"corral", "key"} <= set(read_bucket_variables().values())

"""Tests of the built-in images' contents, and of building them."""

import uuid

import pytest

from sandbox import DEFAULT_IMAGE, EngineError, Profile, ensure_image, image
from sandbox.host_runtimes import list_runtime_files


def test_ensure_image_skips_existing_image(engine):
    progress = []
    ensure_image(DEFAULT_IMAGE, progress.append)
    assert progress == []


def test_default_image_has_documented_programs(shared_guest):
    programs = "python python3 python3.15 pip node npm npx git curl jq rg"
    assert len(shared_guest.get_output(f"command -v {programs}").split()) == len(programs.split())


def test_standard_library_loads_its_shared_libraries_and_data_files(shared_guest):
    result = shared_guest.run_shell("""python3 -c '
import bz2, compression.zstd, ctypes, decimal, lzma, readline, sqlite3, ssl, uuid, zlib, zoneinfo
assert ssl.create_default_context().get_ca_certs()
print(sqlite3.connect(":memory:").execute("SELECT 1").fetchone(), zoneinfo.ZoneInfo("Asia/Tokyo"))
'""")
    assert (result["stdout"], result["stderr"]) == ("(1,) Asia/Tokyo\n", "")


def test_standard_library_is_imported_from_bytecode(shared_guest):
    output = shared_guest.get_output("python3 -v -c 'import asyncio, json' 2>&1 | grep 'code obj'")
    assert "asyncio" in output
    assert [line for line in output.splitlines() if not line.endswith(".pyc'")] == []


def test_pip_and_venv_use_python_315(shared_guest):
    output = shared_guest.get_output("pip -V && python -m venv /tmp/venv && /tmp/venv/bin/pip -V")
    assert output.count("(python 3.15)") == 2


def test_npm_runs_a_script_on_node_26(shared_guest):
    output = shared_guest.get_output(
        "mkdir /tmp/package && cd /tmp/package && "
        """echo '{"scripts": {"test": "node -p process.version"}}' >package.json && npm -s test"""
    )
    assert output.startswith("v26.")


def test_debian_programs_load_debian_libraries(shared_guest):
    output = shared_guest.get_output("ldd /bin/bash /usr/bin/curl /usr/bin/git /usr/bin/python3")
    assert "libssl" in output
    assert "/usr/local" not in output


def test_pool_builds_a_missing_built_in_image(shared_pool, docker_api, monkeypatch):
    name = f"corral-test-{uuid.uuid4().hex}:1"
    monkeypatch.setattr(image, "BASE_IMAGE", name)
    monkeypatch.setattr(image, "DEBIAN_IMAGE", DEFAULT_IMAGE)
    monkeypatch.setattr(image, "BASE_DOCKERFILE", f"FROM {DEFAULT_IMAGE}\nLABEL test={name}")

    sandbox = shared_pool.acquire(Profile(name))
    try:
        assert docker_api.inspect_container(sandbox.id)["Config"]["Labels"]["test"] == name
    finally:
        sandbox.destroy()
        sandbox.wait_removed(30)
        docker_api.remove_image(name)


@pytest.mark.parametrize(
    ("node_output", "expected_message"),
    [
        (None, "`node` does not run"),
        ('["20.1.0", "/opt/node/bin/node"]', "/opt/node/bin/node is version 20.1.0"),
        ('["26.0.0", "/absent/bin/node"]', "/absent/lib/node_modules/npm does not exist"),
    ],
)
def test_unusable_host_node_error_names_the_remedy(
    tmp_path, monkeypatch, node_output, expected_message
):
    if node_output:
        (tmp_path / "node").write_text(f"#!/bin/sh\necho '{node_output}'")
        (tmp_path / "node").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(EngineError, match=f"{expected_message}.*Install Node.js 26"):
        list_runtime_files()

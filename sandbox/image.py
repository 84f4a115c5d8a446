"""Builds or pulls a sandbox image if it is missing."""

import fcntl
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import docker
from docker.errors import APIError, DockerException, ImageNotFound

from sandbox.errors import EngineError
from sandbox.host_runtimes import NODE_MAJOR_VERSION, add_runtime_files, list_runtime_files

# Runs record these tags, so a released tag stays buildable, and new contents need a new tag.
BASE_IMAGE = "corral-sandbox:1"
"""Debian with PACKAGES. It was the default image of release 0.1.0."""
DEFAULT_IMAGE = "corral-sandbox:2"
"""BASE_IMAGE with current versions of Python and Node.js in /usr/local."""

SUITE = "bookworm"
DEBIAN_IMAGE = f"debian:{SUITE}-slim"
PYTHON_IMAGE = f"python:3.15-slim-{SUITE}"
NODE_IMAGE = f"node:{NODE_MAJOR_VERSION}-{SUITE}-slim"
PACKAGES = (
    "ca-certificates",
    "curl",
    "git",
    "jq",
    "libnss-myhostname",  # Resolves localhost, as a sandbox's hosts file is empty.
    "procps",
    "python3",
    "python3-pip",
    "python3-venv",
    "ripgrep",
)

# The root file system is read-only, so pip can install only into the home directory, which is safe.
PIP_INSTRUCTION = "ENV PIP_BREAK_SYSTEM_PACKAGES=1"
BASE_DOCKERFILE = f"""
FROM {DEBIAN_IMAGE}
RUN apt-get update && apt-get install -y --no-install-recommends {" ".join(PACKAGES)} \\
    && rm -rf /var/lib/apt/lists/* && useradd --uid 1000 agent && ln -s python3 /usr/bin/python
{PIP_INSTRUCTION}
"""
# Runs as root, with progress on stderr and the root file system as a tar file on stdout.
BOOTSTRAP_SCRIPT = f"""
set -eu
PATH="$PATH:/usr/sbin:/sbin"
root=$(mktemp -d /var/tmp/corral-image.XXXXXX)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
debootstrap --variant=minbase --include={",".join(PACKAGES)} {SUITE} "$root" >&2
chroot "$root" useradd --uid 1000 agent
ln -s python3 "$root/usr/bin/python"
rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/* "$root"/usr/share/doc/*
tar --one-file-system -C "$root" -c .
"""
COPY_OFFICIAL_RUNTIMES = """
RUN apt-get update && apt-get install -y --no-install-recommends libatomic1 \\
    && rm -rf /var/lib/apt/lists/*
COPY --from={python_image} /usr/local /usr/local
COPY --from={node_image} /usr/local/bin/node /usr/local/bin/node
COPY --from={node_image} /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
"""
COPY_HOST_RUNTIMES = "COPY runtimes /usr/local"
# The variables override paths that are compiled into a relocated Python. Renaming libc.conf puts
# /usr/local/lib last in the loader's search order, so Debian's programs keep Debian's libraries.
# The ncurses of conda names terminfo directories in hexadecimal, and `dumb` is in 64.
# Bytecode is compiled here because a sandbox cannot cache it on its read-only root file system.
CONFIGURE_RUNTIMES = """
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt PYTHONTZPATH=/usr/share/zoneinfo \\
    TERMINFO_DIRS=/lib/terminfo
RUN mv /etc/ld.so.conf.d/libc.conf /etc/ld.so.conf.d/zz-local.conf && ldconfig \\
    && ln -s d /lib/terminfo/64 \\
    && cd /usr/local/bin && ln -sf python3.?? python3 && ln -sf python3 python \\
    && ln -s ../lib/node_modules/npm/bin/npm-cli.js npm \\
    && ln -s ../lib/node_modules/npm/bin/npx-cli.js npx \\
    && python3 -m compileall -q -j0 /usr/local/lib*/python3.* \\
    && python3 -m ensurepip --default-pip \\
    && python3 -c "import ctypes, sqlite3, ssl" && node --version
"""

type ProgressCallback = Callable[[str], None]


def ensure_image(name: str, progress: ProgressCallback) -> None:
    """Build (if it is built in) or pull the image `name`, unless it already exists."""
    try:
        with closing(docker.from_env(version="auto", timeout=600).api) as api:
            if has_image(api, name):
                return
            with _acquire_build_lock():
                if not has_image(api, name):
                    _build_or_pull_image(api, name, progress)
    except (DockerException, OSError) as error:
        raise EngineError(
            f"Could not get the sandbox image {name}: {error}. "
            "Check the image's name, and that `docker info` works for this user."
        ) from error


def is_built_in_image(name: str) -> bool:
    return name in (BASE_IMAGE, DEFAULT_IMAGE)


def has_image(api: docker.APIClient, name: str) -> bool:
    try:
        api.inspect_image(name)  # type: ignore[no-untyped-call]
    except ImageNotFound:
        return False
    return True


@contextmanager
def _acquire_build_lock() -> Iterator[None]:
    # Lock a world-readable directory, since a lock file's permissions could exclude other users.
    directory_descriptor = os.open("/var/tmp", os.O_RDONLY)
    try:
        fcntl.flock(directory_descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(directory_descriptor)


def _build_or_pull_image(api: docker.APIClient, name: str, progress: ProgressCallback) -> None:
    if name == DEFAULT_IMAGE:
        _build_default_image(api, progress)
    elif name == BASE_IMAGE:
        _build_base_image(api, progress)
    else:
        progress(f"Pulling {name}")
        api.pull(name)
    if not has_image(api, name):
        raise EngineError(f"The engine has no image {name} after the pull. Try: docker pull {name}")
    progress(f"The sandbox image {name} is ready")


def _build_default_image(api: docker.APIClient, progress: ProgressCallback) -> None:
    if all(_try_pull_image(api, name, progress) for name in (PYTHON_IMAGE, NODE_IMAGE)):
        copy = COPY_OFFICIAL_RUNTIMES.format(python_image=PYTHON_IMAGE, node_image=NODE_IMAGE)
        runtime_files = {}
    else:
        progress("Using this host's Python and Node.js")
        copy, runtime_files = COPY_HOST_RUNTIMES, list_runtime_files()
    if not has_image(api, BASE_IMAGE):
        _build_base_image(api, progress)
    dockerfile = "\n".join([f"FROM {BASE_IMAGE}", copy, CONFIGURE_RUNTIMES])
    _build_image(api, DEFAULT_IMAGE, dockerfile, runtime_files, progress)


def _build_base_image(api: docker.APIClient, progress: ProgressCallback) -> None:
    if _try_pull_image(api, DEBIAN_IMAGE, progress):
        _build_image(api, BASE_IMAGE, BASE_DOCKERFILE, {}, progress)
    else:
        _bootstrap_image(api, BASE_IMAGE, progress)


def _try_pull_image(api: docker.APIClient, name: str, progress: ProgressCallback) -> bool:
    if not has_image(api, name):
        progress(f"Pulling {name}")
        try:
            api.pull(name)
        except APIError:
            progress(f"No image registry provided {name}")
    return has_image(api, name)


def _build_image(
    api: docker.APIClient,
    name: str,
    dockerfile: str,
    runtime_files: dict[str, Path],
    progress: ProgressCallback,
) -> None:
    with tempfile.TemporaryFile(dir="/var/tmp") as context:
        with tarfile.open(fileobj=context, mode="w") as archive:
            member = tarfile.TarInfo("Dockerfile")
            member.size = len(dockerfile.encode())
            archive.addfile(member, io.BytesIO(dockerfile.encode()))
            add_runtime_files(archive, runtime_files, "runtimes")
        context.seek(0)
        events = api.build(
            fileobj=context,
            custom_context=True,
            tag=name,
            network_mode="host",  # The engine that Corral starts has no bridge.
            forcerm=True,
            decode=True,
        )
        for event in events:
            if "error" in event:
                raise EngineError(f"Building {name} failed: {event['error']}")
            if line := event.get("stream", "").strip():
                progress(line)


def _bootstrap_image(api: docker.APIClient, name: str, progress: ProgressCallback) -> None:
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    hint = f"Install debootstrap, then run as root: {sys.executable} -m corral image"
    if sudo and not shutil.which("sudo"):
        raise EngineError(f"Building {name} without an image registry needs root. {hint}")
    progress(f"Building {name} from Debian's packages, which takes about a minute")
    line = ""
    with tempfile.TemporaryFile(dir="/var/tmp") as archive:
        with subprocess.Popen(
            [*sudo, "sh", "-c", BOOTSTRAP_SCRIPT],
            stdout=archive,
            stderr=subprocess.PIPE,
            errors="replace",
        ) as process:
            for line in process.stderr or ():
                progress(line.strip().removeprefix("I: "))
        if process.returncode:
            raise EngineError(f"Building {name} failed: {line.strip()}. {hint}")
        progress("Importing the image")
        archive.seek(0)
        repository, tag = name.split(":")
        api.import_image_from_data(archive, repository, tag, changes=[PIP_INSTRUCTION])

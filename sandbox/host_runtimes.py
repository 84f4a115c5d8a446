"""Archives this host's Python and Node.js, for building the sandbox image with no registry."""

import json
import re
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path, PurePath

from sandbox.errors import EngineError

NODE_MAJOR_VERSION = 26
NODE_REMEDY = (
    f"Install Node.js {NODE_MAJOR_VERSION} from nodejs.org or with `nvm install "
    f"{NODE_MAJOR_VERSION}`, or set CORRAL_SANDBOX_IMAGE to an image that the engine has."
)
# These must match the image's dynamic loader, so the image keeps its own.
GLIBC_LIBRARY = re.compile(r"lib(c|m|mvec|dl|pthread|rt|util|resolv)\.so\.")
# The host's packages and configuration, and large files that no program imports.
EXCLUDED_PATTERNS = (
    "**/__pycache__",
    "**/*.a",
    "**/npm/*npmrc",
    "**/python3*/EXTERNALLY-MANAGED",
    "**/python3*/site-packages",
    "**/python3*/sitecustomize.py",
    "**/python3*/test",
)


def list_runtime_files() -> dict[str, Path]:
    """Map paths relative to the image's /usr/local to their source files or directories."""
    python = Path(sys.executable).resolve()
    standard_library = Path(sysconfig.get_path("stdlib"))
    node, npm = _locate_node()
    # For a library that both use, Python's copy comes last and overrides that of Node.js.
    libraries = _list_shared_libraries([node, python, *standard_library.glob("lib-dynload/*.so")])
    return {
        f"bin/python{sysconfig.get_python_version()}": python,
        "bin/node": node,
        f"{sys.platlibdir}/{standard_library.name}": standard_library,
        "lib/node_modules/npm": npm,
        **{f"lib/{name}": path for name, path in libraries.items()},
    }


def add_runtime_files(archive: tarfile.TarFile, files: dict[str, Path], directory: str) -> None:
    """Add `files`, the result of `list_runtime_files`, to `archive` under `directory`."""
    for name, source in files.items():
        archive.add(source.resolve(), f"{directory}/{name}", filter=_filter_member)


def _locate_node() -> tuple[Path, Path]:
    """Return the executable of the `node` on PATH, which may be a shim, and npm's directory."""
    requirement = (
        f"With no image registry, the sandbox image needs Node.js {NODE_MAJOR_VERSION} and npm "
        "on this host"
    )
    command = ["node", "--print", "JSON.stringify([process.versions.node, process.execPath])"]
    try:
        version, executable = json.loads(subprocess.check_output(command))
    except (OSError, subprocess.CalledProcessError) as error:
        raise EngineError(f"{requirement}, but `node` does not run. {NODE_REMEDY}") from error
    if int(version.partition(".")[0]) < NODE_MAJOR_VERSION:
        raise EngineError(f"{requirement}, but {executable} is version {version}. {NODE_REMEDY}")
    npm = Path(executable).parents[1] / "lib/node_modules/npm"
    if not npm.is_dir():
        raise EngineError(f"{requirement}, but {npm} does not exist. {NODE_REMEDY}")
    return Path(executable), npm


def _list_shared_libraries(binaries: list[Path]) -> dict[str, Path]:
    """Map the name of each library that `binaries` load, other than glibc's, to its path."""
    output = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    return {
        PurePath(name).name: Path(path)
        for name, path in re.findall(r"(\S+) => (/.+) \(0x", output)
        if not GLIBC_LIBRARY.match(name)
    }


def _filter_member(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if any(PurePath(member.name).full_match(pattern) for pattern in EXCLUDED_PATTERNS):
        return None
    # The sandbox's user must be able to read an installation that is private on the host.
    return member.replace(mode=0o755 if member.mode & 0o100 else 0o644, deep=False)

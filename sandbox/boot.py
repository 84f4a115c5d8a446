"""Bootstraps the guest modules in a new container."""

import marshal
import sys
from functools import cache
from importlib.resources import files

# Each module comes after those that it imports.
MODULES = (
    "wire",
    "capture",
    "excerpt",
    "event_loop",
    "connection",
    "channel",
    "output_stream",
    "children",
    "cgroup",
    "disk",
    "processes",
    "shell",
    "file_tools",
    "activity",
    "listing",
    "rebuild",
    "open_files",
    "workspace_sync",
    "supervisor_client",
    "branches",
    "run",
    "program",
    "program_main",
    "program_process",
    "supervisor",
    "main",
)
BYTECODE_VERSION = (sys.implementation.cache_tag, *sys.version_info[3:])
"""The minor version and release level, since the bytecode format changes between pre-releases."""
MARSHAL_VERSION = 4  # Readable by every supported guest Python version.

# Reads exactly the payload from the raw descriptor, since a buffered read would consume the first
# frames.
LOADER = """
import gc, marshal, os, sys
gc.disable()
sys.path[:] = filter(None, sys.path)
def read(size):
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit(1)
    return data
if sys.version_info < (3, 10):
    sys.exit("Python 3.10 or later is needed")
package = sys.modules["_guest"] = type(sys)("_guest")
package.__path__ = []
bytecode_version, modules = marshal.loads(read(int.from_bytes(read(4), "big")))
for name, source, code in modules:
    module = sys.modules["_guest." + name] = type(sys)("_guest." + name)
    module.__package__ = "_guest"
    setattr(package, name, module)
    if bytecode_version == (sys.implementation.cache_tag, *sys.version_info[3:]):
        exec(marshal.loads(code), vars(module))
    else:
        exec(compile(source, "<guest>/" + name, "exec"), vars(module))
module.main(float(sys.argv.pop()))
"""


def build_command(ping_timeout_seconds: float) -> list[str]:
    return ["python3", "-c", LOADER, str(ping_timeout_seconds)]


@cache
def build_payload(bytecode_version: tuple[str | int, ...] = BYTECODE_VERSION) -> bytes:
    """Return the length-prefixed source and bytecode of the guest modules.

    Bytecode cuts the guest's startup time by a fifth, if its interpreter has `bytecode_version`.
    """
    modules = []
    for name in MODULES:
        source = read_module(name)
        code = compile(source, f"<guest>/{name}", "exec", optimize=0)
        modules.append((name, source, marshal.dumps(code)))
    payload = marshal.dumps((bytecode_version, modules), MARSHAL_VERSION)
    return len(payload).to_bytes(4, "big") + payload


@cache
def read_module(name: str) -> str:
    return files("sandbox.guest").joinpath(f"{name}.py").read_text("utf-8")

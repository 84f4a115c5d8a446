"""Guest code under the host's Python, whose build can differ from the default image's."""

import subprocess
import sys

RUN_COMMAND = """
from unittest.mock import Mock
from sandbox.guest import cgroup, children, event_loop, shell, wire
wire.WRITABLE_DIRECTORIES = ()
loop = event_loop.EventLoop()
tool = shell.Shell(loop, children.ChildReaper(loop), cgroup.LimitCounters(), program_pid=0)
print(tool.run_command(Mock(), {}, "echo started")["stdout"], end="")
"""


def test_the_shell_tool_starts_a_command():
    assert subprocess.check_output([sys.executable, "-c", RUN_COMMAND], timeout=60) == b"started\n"

"""The container's entry point. It forks the program's process, and becomes the supervisor."""

import ctypes
import gc
import os
import sys

from . import wire
from .program_main import PR_SET_DUMPABLE
from .program_process import fork_program
from .supervisor import Supervisor

GIT_IDENTITY = "[user]\n\tname = Corral agent\n\temail = agent@corral.invalid\n"


def main(ping_timeout: float) -> None:
    # All processes have the same user. This denies the others access to /proc/1 and ptrace.
    if ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0):
        sys.exit("prctl(PR_SET_DUMPABLE) failed, so commands could access the supervisor.")
    sys.dont_write_bytecode = True
    os.chdir(wire.WORKSPACE)
    _write_git_identity()
    gc.freeze()
    gc.enable()
    # Fork at boot, so that a run in a warm container does not wait for the fork.
    if fork := fork_program():
        Supervisor(fork, ping_timeout).serve()


def _write_git_identity() -> None:
    """Write the identity that `git commit` requires, unless the image has /etc/gitconfig."""
    if not os.path.exists("/etc/gitconfig"):
        with open(f"{wire.HOME}/.gitconfig", "w") as file:
            file.write(GIT_IDENTITY)

"""Sandbox exceptions, grouped by the component that caused the failure."""


class EngineError(Exception):
    """The container engine or the image is unavailable. The message includes the remedy."""


class MissingCgroupError(EngineError):
    """The engine lacks a cgroup controller, so it cannot enforce all container limits."""


class SandboxLostError(Exception):
    """The container exited for an external or unknown reason. The run can resume in a new one."""


class SandboxViolationError(Exception):
    """The agent exceeded a limit or violated the protocol. A retry would fail the same way."""


class ProgramExitedError(SandboxViolationError):
    """The program's process exited early. The supervisor still runs and can save the files."""


class CheckpointError(ValueError):
    """A checkpoint is corrupt, out of order, or from a later version of Corral."""

"""Runs an agent's program in a locked-down container, and saves and restores its files."""

from sandbox.checkpoint import describe_checkpoint
from sandbox.engine import Container, Engine
from sandbox.errors import (
    CheckpointError,
    EngineError,
    MissingCgroupError,
    ProgramExitedError,
    SandboxLostError,
    SandboxViolationError,
)
from sandbox.guest.excerpt import Excerpt
from sandbox.image import DEFAULT_IMAGE, ensure_image
from sandbox.messages import Call, Crashed, Finished, Turn
from sandbox.pool import Pool
from sandbox.profile import Profile
from sandbox.sandbox import Sandbox
from sandbox.tools import SANDBOX_TOOLS, ToolDefinition
from sandbox.tunnels import PROXY_AUTHORITY, Network, Tunnel
from sandbox.workspace import BlobStore, Entry, Workspace

__all__ = [
    "DEFAULT_IMAGE",
    "PROXY_AUTHORITY",
    "SANDBOX_TOOLS",
    "BlobStore",
    "Call",
    "CheckpointError",
    "Container",
    "Crashed",
    "Engine",
    "EngineError",
    "Entry",
    "Excerpt",
    "Finished",
    "MissingCgroupError",
    "Network",
    "Pool",
    "Profile",
    "ProgramExitedError",
    "Sandbox",
    "SandboxLostError",
    "SandboxViolationError",
    "ToolDefinition",
    "Tunnel",
    "Turn",
    "Workspace",
    "describe_checkpoint",
    "ensure_image",
]

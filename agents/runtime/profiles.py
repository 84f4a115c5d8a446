"""Builds the engine's Profile from a run's image and its agent's SandboxProfile."""

from dataclasses import replace

from django.conf import settings

from agents.models import Run
from sandbox import DEFAULT_IMAGE, Profile


def get_default_profile() -> Profile:
    return Profile(settings.SANDBOX_IMAGE or DEFAULT_IMAGE, runtime=settings.SANDBOX_RUNTIME)


def build_profile(run: Run) -> Profile:
    """Return the engine profile for `run`, whose recorded image overrides the configured one.

    The runtime always comes from SANDBOX_RUNTIME, so that no profile can weaken isolation.
    """
    default = get_default_profile()
    if not (profile := run.version.sandbox_profile):
        return replace(default, image=run.sandbox_image or default.image)
    return replace(
        default,
        image=run.sandbox_image or profile.image or default.image,
        memory_mb=profile.memory_mb,
        cpus=float(profile.cpus),
        disk_mb=profile.disk_mb,
        processes=profile.processes,
    )

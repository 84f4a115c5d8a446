"""A sandbox's image, runtime and resource limits."""

from dataclasses import dataclass

from sandbox.image import DEFAULT_IMAGE


@dataclass(frozen=True)
class Profile:
    """Sandbox settings. Files are on tmpfs, so they count toward `memory_mb` and `disk_mb`."""

    image: str = DEFAULT_IMAGE
    memory_mb: int = 2048
    cpus: float = 1.0
    disk_mb: int = 512
    processes: int = 256
    runtime: str = ""

    def __post_init__(self) -> None:
        # Docker interprets zero as "no limit".
        for field, minimum in (("memory_mb", 32), ("cpus", 0.01), ("disk_mb", 1), ("processes", 8)):
            if not getattr(self, field) >= minimum:
                raise ValueError(f"A sandbox profile's {field} must be at least {minimum}.")

    def describe_memory_limit(self) -> str:
        return (
            f"The program exceeded the sandbox's memory limit of {self.memory_mb} MB, "
            "which includes its files."
        )

"""A small tmpfs for the installation's stored files, which the drill can fill."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

BASE_BYTES = 64 * 2**20
BYTES_PER_RUN = 256 * 2**10


class DataDisk:
    def __init__(self, directory: Path, run_count: int) -> None:
        self.mount_error = ""
        """The mount error. If it is set, `directory` is not a tmpfs and must not be filled."""
        self._directory = directory
        self._size = BASE_BYTES + BYTES_PER_RUN * run_count

    def mount(self) -> None:
        self._directory.mkdir()
        options = f"size={self._size},mode=700"
        command = ["mount", "-t", "tmpfs", "-o", options, "corral-drill", self._directory]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            self.mount_error = " ".join(result.stderr.split()) or "mount failed."

    def unmount(self) -> None:
        """Unmount the tmpfs, and keep a copy of its files in `directory` for debugging."""
        if not self.mount_error:
            copy = shutil.copytree(self._directory, self._directory.with_suffix(".copy"))
            subprocess.run(["umount", "--lazy", self._directory], check=True)
            Path(copy).replace(self._directory)

    @contextmanager
    def fill(self) -> Iterator[None]:
        """Occupy every free block with a filler file until the `with` block ends."""
        assert self._directory.is_mount(), f"{self._directory} is not the drill's tmpfs."
        filler_path = self._directory / "filler"
        try:
            # A concurrent write may take the last block first, which raises ENOSPC here.
            with filler_path.open("wb", buffering=0) as filler, suppress(OSError):
                while shutil.disk_usage(self._directory).free:
                    filler.write(bytes(2**20))
            yield
        finally:
            filler_path.unlink()

"""A folder that can run out of room."""

import os
import resource
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path


class Disk:
    """A small tmpfs if this user may mount one. Otherwise a limit on the runner's file sizes."""

    def __init__(self, may_mount=True):
        self.folder = Path(tempfile.mkdtemp(prefix="transfer-disk-"))
        self.mounted = False
        if may_mount and shutil.which("mount"):
            mount = ["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", self.folder]
            self.mounted = not subprocess.run(mount, capture_output=True).returncode
        self.folder.chmod(0o755)

    @property
    def method(self):
        return "tmpfs" if self.mounted else "RLIMIT_FSIZE"

    @contextmanager
    def full(self, runner, spare):
        """`spare` bytes can still be written."""
        if not self.mounted:
            # Never less than the runner's own messages need.
            _limit(runner, 4096 + spare)
            yield
            _limit(runner, resource.RLIM_INFINITY)
            return
        ballast = self.folder / "ballast"
        try:
            with ballast.open("w") as file:
                os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(self.folder).free - spare)
            yield
        finally:
            ballast.unlink()

    def close(self):
        if self.mounted:
            subprocess.run(["umount", "--lazy", self.folder], check=True)
        shutil.rmtree(self.folder)


def _limit(runner, size):
    if runner.poll() is None:
        with suppress(ProcessLookupError):
            resource.prlimit(runner.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

"""Compiles the PostgreSQL engine's inner loops. Without a C compiler the package is only slower."""

import os
import shlex
import shutil
import subprocess
import sysconfig
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE, LIBRARY = "transfer/engines/postgres/native.c", "transfer/engines/postgres/_native.so"


class Hook(BuildHookInterface):
    def initialize(self, version, build_data):
        compiler = shlex.split(os.environ.get("CC", "cc"))
        # It is built apart, since the library in the checkout belongs to its editable install.
        self._folder = TemporaryDirectory()
        built = str(Path(self._folder.name, "_native.so"))
        if version == "editable":
            Path(self.root, LIBRARY).unlink(missing_ok=True)
        checksum = f"-DSOURCE_CRC32={zlib.crc32(Path(self.root, SOURCE).read_bytes())}"
        try:
            line = [*compiler, "-O2", "-shared", "-fPIC", checksum, SOURCE, "-o", built]
            subprocess.run(line, cwd=self.root, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"PostgreSQL will be read without compiled code: {error}")
            return
        if version == "editable":
            shutil.copy(built, Path(self.root, LIBRARY))
        else:
            build_data["force_include"][built] = LIBRARY
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()

"""A real pgbouncer before one of the tests' PostgreSQL servers."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.servers import free_port, missing, wait_for


class Pooler:
    def __init__(self, server, mode, settings=""):
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        if not program:
            missing("pgbouncer is not installed; scripts/test installs it")
        self.port, self._folder = free_port(), Path(tempfile.mkdtemp(prefix="transfer-pooler-"))
        self._folder.chmod(0o755)
        (self._folder / "users").write_text('"postgres" ""\n')
        (self._folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {self._folder}/users\npool_mode = {mode}\n"
            # Each transaction then gets another session than the last.
            f"server_round_robin = 1\n{settings}\n"
        )
        self._process = subprocess.Popen([program, "-q", self._folder / "ini"], user=server.user)

        def listens():
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return True

        wait_for(listens)

    def url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database.name}"

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

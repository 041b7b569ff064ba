"""Letting a process exit while a call that was left behind still waits in the driver.

mssql-python frees its handles at exit, which waits for every such call.
"""

import atexit
import os
import socket
import stat
from contextlib import suppress

Sockets = set[tuple[int, int]]
"""Each one's descriptor and inode, since a descriptor is used again."""


def open_sockets() -> Sockets:
    found: Sockets = set()
    for name in os.listdir("/dev/fd") if os.name == "posix" else ():
        with suppress(OSError):
            facts = os.fstat(int(name))
            if stat.S_ISSOCK(facts.st_mode):
                found.add((int(name), facts.st_ino))
    return found


def shut_at_exit(sockets: Sockets) -> None:
    """No sooner, because some may be those of other threads that connected at the same time."""
    atexit.register(_shut, sockets)


def _shut(sockets: Sockets) -> None:
    for descriptor, _ in sockets & open_sockets():
        with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as copy:
            copy.shutdown(socket.SHUT_RDWR)

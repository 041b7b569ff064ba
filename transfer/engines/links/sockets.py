"""A second handle on a driver's socket, through which another thread can watch it and end it."""

import socket
import sys
from contextlib import suppress

# These are the offsets in Linux's tcp_info of the counts of bytes acknowledged and received.
_ACKNOWLEDGED, _RECEIVED, _END = 120, 128, 136


class Tap:
    """It is a duplicate, since the driver may close its own and the number be used again."""

    def __init__(self, descriptor: int, counts_sent: bool = True) -> None:
        self._socket = socket.socket(fileno=socket.dup(descriptor))
        self._first = _ACKNOWLEDGED if counts_sent else _RECEIVED

    def traffic(self) -> bytes:
        """The result changes whenever data moves. It is empty where the system keeps no count."""
        if sys.platform == "linux":
            with suppress(OSError):
                counts = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _END)
                return counts[self._first :]
        return b""

    def shut(self, how: int = socket.SHUT_RDWR) -> None:
        with suppress(OSError):
            self._socket.shutdown(how)

    def answered(self) -> bool:
        """Whether the server has hung up or sent anything, once the driver has closed."""
        try:
            self._socket.setblocking(False)
            self._socket.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return False
        except OSError:
            pass
        return True

    def close(self) -> None:
        self._socket.close()

"""A loopback proxy that cuts a connection at a chosen point."""

import re
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock, Thread

from tests.support.servers import wait_for

_COMMIT = re.compile(rb"COMMIT(?!T)")
_NAME = b"application_name\0transfer"


@dataclass
class Cut:
    when: str
    """`before`, `during` or `after` a commit, or `anywhere`."""
    countdown: int
    """Commits, or for `anywhere` packets, until it strikes."""
    delay: float = 0
    """How long a commit that was cut `during` stays on its way to the server."""
    struck: bool = False


class Proxy:
    def __init__(self, port):
        self._upstream, self._links, self._lock = ("127.0.0.1", port), set(), Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.cut = None
        # As some poolers do. A takeover then cannot find the old runner's connections to end them.
        self.hides_names = False
        Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                self._links.add(client)
                Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(self._upstream) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = _Link(client, server)
            replies = Thread(target=link.pass_replies, daemon=True)
            replies.start()
            with suppress(OSError):
                self._pass_requests(link)
            _shut(server, socket.SHUT_WR)
            replies.join()
        self._links.discard(client)

    def _pass_requests(self, link):
        while data := link.client.recv(1 << 16):
            if self.hides_names:
                data = data.replace(_NAME, _NAME[:-8] + b"a-pooler")
            if cut := self._due(data):
                link.sever(cut, data)
                return
            link.server.sendall(data)

    def _due(self, data):
        with self._lock:
            cut = self.cut
            if not cut or cut.struck or not (cut.when == "anywhere" or _COMMIT.search(data)):
                return None
            cut.countdown -= 1
            cut.struck = not cut.countdown
            return cut if cut.struck else None

    def cut_all(self):
        for client in list(self._links):
            _shut(client)

    def drain(self):
        """Until the server has closed every connection, and so has no commit still to make."""
        wait_for(lambda: not self._links, every=0.003)

    def close(self):
        _shut(self._listener)
        self._listener.close()
        self.cut_all()


class _Link:
    def __init__(self, client, server):
        self.client, self.server, self._loses_reply = client, server, False

    def pass_replies(self):
        with suppress(OSError):
            while data := self.server.recv(1 << 16):
                if self._loses_reply:
                    _shut(self.client)
                with suppress(OSError):
                    self.client.sendall(data)
        _shut(self.client)

    def sever(self, cut, data):
        if cut.when == "after":
            # The client hears nothing until the server has answered, and then only the cut.
            self._loses_reply = True
            self.server.sendall(data)
            self.client.recv(1)
            return
        _shut(self.client)
        if cut.when == "during":
            time.sleep(cut.delay)
            self.server.sendall(data)


def _shut(end, how=socket.SHUT_RDWR):
    with suppress(OSError):
        end.shutdown(how)

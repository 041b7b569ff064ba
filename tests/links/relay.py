"""A loopback relay whose connections can go silent: they forward nothing, and are never closed."""

import socket
import time
from contextlib import suppress
from threading import Event, Lock, Thread

from sqlalchemy import make_url

# For the command's environment: how many seconds of silence it puts up with.
IMPATIENT = {"TRANSFER_SILENCE_SECONDS": "4"}


class Relay:
    """Before the server on this machine that `url` names. `self.url` leads through it."""

    def __init__(self, url):
        address = make_url(url)
        self._upstream = ("127.0.0.1", address.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = address.set(port=self.port).render_as_string(hide_password=False)
        self._pipes, self._lock = [], Lock()
        self._admitting, self._trap = True, None
        self.struck = Event()
        self.bytes_per_second = None
        Thread(target=self._accept, daemon=True).start()

    def silence(self, new_too=True):
        """Every open connection, for good. With `new_too`, also those made before `restore`."""
        self._admitting = not new_too
        for pipe in list(self._pipes):
            pipe.silent = True
        self.struck.set()

    def silence_at(self, words, after=0, others=False, new_too=False):
        """The next connection whose client sends `words`, once `after` more bytes have passed."""
        self.struck.clear()
        self._trap = words, after, others, new_too

    def restore(self):
        """New connections work again. The silent ones stay so, and the server keeps them."""
        self._admitting = True

    def _accept(self):
        with suppress(OSError):
            while True:
                pipe = _Pipe(self._listener.accept()[0])
                self._pipes.append(pipe)
                if self._admitting:
                    Thread(target=self._serve, args=(pipe,), daemon=True).start()

    def _serve(self, pipe):
        with suppress(OSError):
            pipe.ends.append(socket.create_connection(self._upstream))
            for end in pipe.ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = Thread(target=self._pass, args=(pipe, *reversed(pipe.ends)), daemon=True)
            replies.start()
            self._pass(pipe, *pipe.ends)
            replies.join()
        if not pipe.silent:
            pipe.close()
            self._pipes.remove(pipe)

    def _pass(self, pipe, giver, taker):
        with suppress(OSError):
            while data := giver.recv(1 << 14 if self.bytes_per_second else 1 << 16):
                self._spring(pipe, data, giver is pipe.ends[0])
                if pipe.silent:
                    return
                taker.sendall(data)
                if rate := self.bytes_per_second:
                    time.sleep(len(data) / rate)
        if not pipe.silent:
            with suppress(OSError):
                taker.shutdown(socket.SHUT_RDWR)

    def _spring(self, pipe, data, from_client):
        with self._lock:
            if from_client and self._trap and self._trap[0] in data:
                (_, pipe.left, *pipe.spreads), self._trap = self._trap, None
            elif pipe.left is not None:
                pipe.left -= len(data)
            if pipe.left is not None and pipe.left <= 0:
                pipe.silent, pipe.left = True, None
                others, new_too = pipe.spreads
                if others:
                    self.silence(new_too)
                self.struck.set()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for pipe in list(self._pipes):
            pipe.close()


class _Pipe:
    def __init__(self, client):
        self.ends, self.silent, self.left, self.spreads = [client], False, None, ()

    def close(self):
        for end in self.ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

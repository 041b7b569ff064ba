"""What the watchdog needs of a server, and the sessions of ours that a server may still hold."""

import socket
from contextlib import closing, suppress
from dataclasses import dataclass, field
from threading import Lock, Thread
from time import monotonic, sleep
from typing import Any, Protocol

from trackingdb.errors import TrackingError
from trackingdb.timeouts import silence_seconds, to_connect
from transfer.engines.contracts.base import Options
from transfer.engines.links.sockets import Tap
from transfer.errors import BadUsage, TransferError

_GOODBYE_SECONDS, _LAST_TRY_SECONDS, _FORGET_SECONDS = 1, 3, 3600


def patience() -> int:
    """This is how long a wait may last with no data moving and no word that the server is at work."""
    try:
        return silence_seconds()
    except TrackingError as error:
        raise BadUsage(str(error)) from None


def connect_seconds() -> int:
    """This is the deadline for connecting and logging in, unless the URL gives one."""
    return to_connect(patience())


class Probe(Protocol):
    """A connection over which the server is asked about another. A session is the engine's own
    name for one, and must never come to mean someone else's."""

    @property
    def free(self) -> bool:
        """Whether a question now would disturb nothing, as it would a result that is half read."""

    def works_for(self, session: Any) -> bool:
        """This is False if the session is gone, idle, or waiting for its client."""

    def end(self, session: Any) -> None: ...

    def close(self) -> None: ...


class Peer(Protocol):
    """One login to one database."""

    role: str
    options: Options
    address: str
    """It is equal for peers that can see and end each other's sessions, and is never shown."""

    def probe(self) -> Probe:
        """Open a new connection, whose own link is `probing`."""

    def broke_off(self, why: str) -> TransferError: ...


@dataclass(eq=False)
class _Orphan:
    peer: Peer
    session: object
    tap: Tap | None
    """It is kept until the server has had time to hang up. After that, we must end the session."""
    since: float = field(default_factory=monotonic)
    tried: float = float("-inf")


class Orphans:
    """A goodbye that is lost leaves a session on the server, with its snapshot, locks and slot."""

    def __init__(self) -> None:
        self._orphans: list[_Orphan] = []
        self._closed_at: dict[str, float] = {}
        self._lock = Lock()

    def leaving(self, address: str) -> bool:
        """Whether the server may still count a connection that we have just closed."""
        return monotonic() - self._closed_at.get(address, float("-inf")) < _GOODBYE_SECONDS

    def add(self, peer: Peer, session: object, tap: Tap | None = None) -> None:
        with self._lock:
            self._orphans.append(_Orphan(peer, session, tap))

    def expect_goodbye(self, peer: Peer, session: object, tap: Tap) -> None:
        tap.shut(socket.SHUT_WR)
        self._closed_at[peer.address] = monotonic()
        self.add(peer, session, tap)
        self._await_goodbyes(float("inf"))

    def _await_goodbyes(self, seconds: float) -> bool:
        """Returns whether any server may yet hang up within `seconds` of being told to."""
        with self._lock:
            for orphan in list(self._orphans):
                age = monotonic() - orphan.since
                answered = orphan.tap is not None and orphan.tap.answered()
                if orphan.tap and (answered or age > seconds):
                    orphan.tap.close()
                    orphan.tap = None
                if answered or age > _FORGET_SECONDS:
                    self._orphans.remove(orphan)
            return any(orphan.tap for orphan in self._orphans)

    def end_using(self, probe: Probe, address: str) -> None:
        with self._lock:
            due = [each for each in self._orphans if not each.tap and each.peer.address == address]
        for orphan in due:
            probe.end(orphan.session)
            with self._lock, suppress(ValueError):
                self._orphans.remove(orphan)

    def retry(self, every: float) -> list[Thread]:
        """Try the servers that have orphans and have not been tried for `every` seconds."""
        self._await_goodbyes(every)
        peers = {}
        with self._lock:
            for orphan in self._orphans:
                if not orphan.tap and monotonic() - orphan.tried >= every:
                    orphan.tried, peers[orphan.peer.address] = monotonic(), orphan.peer
        threads = [Thread(target=_visit, args=(peer,), daemon=True) for peer in peers.values()]
        for thread in threads:
            thread.start()
        return threads

    def end_before_exit(self) -> None:
        """Make one last, short try, for a process that may be about to exit."""
        while self._await_goodbyes(_GOODBYE_SECONDS):
            sleep(0.002)
        deadline = monotonic() + _LAST_TRY_SECONDS
        for thread in self.retry(0):
            thread.join(max(0, deadline - monotonic()))


def _visit(peer: Peer) -> None:
    # Every new connection begins by ending the orphans on its server.
    with suppress(TransferError), closing(peer.probe()):
        pass


orphans = Orphans()

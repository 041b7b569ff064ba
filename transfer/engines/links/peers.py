"""What the watchdog needs of a server, and the sessions of ours that a server may still hold."""

import socket
from contextlib import closing, suppress
from dataclasses import dataclass, field
from threading import Lock, Thread
from time import monotonic, sleep
from typing import Any, Protocol

from trackingdb.database import TrackingError
from trackingdb.timeouts import silence_seconds, to_connect
from transfer.engines.contracts.base import Options
from transfer.engines.links.sockets import Tap
from transfer.errors import BadUsage, TransferError

_GOODBYE_SECONDS, _LAST_TRY_SECONDS, _FORGET_SECONDS = 1, 3, 3600


def patience() -> int:
    """How long a wait may last with no data moving and no word that the server is at work."""
    try:
        return silence_seconds()
    except TrackingError as error:
        raise BadUsage(str(error)) from None


def connect_seconds() -> int:
    """The deadline for connecting and logging in, unless the URL gives one."""
    return to_connect(patience())


class Witness(Protocol):
    """A connection over which the server is asked about another. A session is the engine's own
    name for one, and must never come to mean someone else's."""

    @property
    def free(self) -> bool:
        """Whether a question now would disturb nothing, as it would a result that is half read."""

    def works_for(self, session: Any) -> bool:
        """False if the session is gone, idle, or waiting for its client."""

    def end(self, session: Any) -> None: ...

    def close(self) -> None: ...


class Peer(Protocol):
    """One login to one database."""

    role: str
    options: Options
    address: str
    """Equal for peers whose connections can see and end each other's sessions. Never shown."""

    def probe(self) -> Witness:
        """A new connection, whose own link is `probing`."""

    def broke_off(self, why: str) -> TransferError: ...


@dataclass(eq=False)
class _Left:
    peer: Peer
    session: object
    tap: Tap | None
    """Until the server has had time to hang up in its turn. With none, the session is an orphan."""
    since: float = field(default_factory=monotonic)
    tried: float = float("-inf")


class Orphans:
    """A goodbye that is lost leaves a session on the server, with its snapshot, locks and slot."""

    def __init__(self) -> None:
        self._left: list[_Left] = []
        self._closed_at: dict[str, float] = {}
        self._lock = Lock()

    def leaving(self, address: str) -> bool:
        """Whether the server may still count a connection that we have just closed."""
        return monotonic() - self._closed_at.get(address, float("-inf")) < _GOODBYE_SECONDS

    def add(self, peer: Peer, session: object) -> None:
        with self._lock:
            self._left.append(_Left(peer, session, None))

    def expect_goodbye(self, peer: Peer, session: object, tap: Tap) -> None:
        tap.shut(socket.SHUT_WR)
        self._closed_at[peer.address] = monotonic()
        with self._lock:
            self._left.append(_Left(peer, session, tap))
        self._sort(float("inf"))

    def _sort(self, seconds: float) -> bool:
        """Returns whether any server may yet hang up within `seconds` of being told to."""
        with self._lock:
            for left in list(self._left):
                age = monotonic() - left.since
                answered = left.tap is not None and left.tap.answered()
                if left.tap and (answered or age > seconds):
                    left.tap.close()
                    left.tap = None
                if answered or age > _FORGET_SECONDS:
                    self._left.remove(left)
            return any(left.tap for left in self._left)

    def end_over(self, witness: Witness, address: str) -> None:
        with self._lock:
            due = [each for each in self._left if not each.tap and each.peer.address == address]
        for left in due:
            witness.end(left.session)
            with self._lock, suppress(ValueError):
                self._left.remove(left)

    def tend(self, every: float) -> list[Thread]:
        """Try the servers that have orphans and have not been tried for `every` seconds."""
        self._sort(every)
        peers = {}
        with self._lock:
            for left in self._left:
                if not left.tap and monotonic() - left.tried >= every:
                    left.tried, peers[left.peer.address] = monotonic(), left.peer
        threads = [Thread(target=_visit, args=(peer,), daemon=True) for peer in peers.values()]
        for thread in threads:
            thread.start()
        return threads

    def settle(self) -> None:
        """One last, short try, for a process that may be about to exit."""
        while self._sort(_GOODBYE_SECONDS):
            sleep(0.002)
        deadline = monotonic() + _LAST_TRY_SECONDS
        for thread in self.tend(0):
            thread.join(max(0, deadline - monotonic()))


def _visit(peer: Peer) -> None:
    # Every new connection begins by ending the orphans on its server.
    with suppress(TransferError), closing(peer.probe()):
        pass


orphans = Orphans()

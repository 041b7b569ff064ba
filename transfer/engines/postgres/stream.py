"""A replication connection.

It is psycopg 3's, because psycopg2 acknowledges idle positions of its own accord, and a slot
that is ahead of the ledger cannot be told from one that was made anew.
"""

import select
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic, sleep

from psycopg import OperationalError, pq

from transfer.engines.dialect import quote
from transfer.engines.postgres.connection import Server
from transfer.errors import TransferError
from transfer.safety.reasons import log_gone

_KEEPALIVE = ord("k")
_FEEDBACK = struct.Struct("!cqqqq?")
# The server hangs up on a client that is silent for this long, or else could never shut down.
_SILENCE_SECONDS = 60
_FIRST_PAUSE, _GATHER_SECONDS = 0.02, 0.001
# A slot that can no longer be read, a file of the log that is gone, or a missing publication.
_GONE = ("55000", "58P01", "42704")


def spelled(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def parsed(lsn: str) -> int:
    high, _, low = lsn.partition("/")
    return int(high, 16) << 32 | int(low, 16)


class Stream:
    def __init__(self, server: Server) -> None:
        self._server, self._confirmed, self._spoke_at = server, 0, monotonic()
        self._link = pq.PGconn.connect(f"{server.dsn} replication=database".encode())
        if self._link.status != pq.ConnStatus.OK:
            raise server.explain_connect(OperationalError(self._link.get_error_message()))
        self._ask(f"{server.set_up}; SET wal_sender_timeout = '{_SILENCE_SECONDS}s'")

    def _ask(self, command: str) -> list[str]:
        """The first row of the answer."""
        with self._explained():
            result = self._link.exec_(command.encode())
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise self._error(result)
        columns = range(result.nfields if result.ntuples else 0)
        return [(result.get_value(0, column) or b"").decode() for column in columns]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OperationalError as error:
            raise self._server.explain(None, " ".join(str(error).split())) from None

    def _error(self, result: pq.abc.PGresult | None) -> TransferError:
        state = result and (result.error_field(pq.DiagnosticField.SQLSTATE) or b"").decode()
        if not (result and state):
            return self._server.explain(None, "the replication connection was closed")
        message = " ".join(result.get_error_message().removeprefix("ERROR:").split())
        if state in _GONE:
            return log_gone("the source can no longer send its log", message)
        # The slot is in use: another runner has yet to learn that it was replaced.
        return self._server.explain(None if state == "55006" else state, message)

    def timeline(self) -> int:
        return int(self._ask("IDENTIFY_SYSTEM")[1])

    def end_of(self, earlier: int, timeline: int) -> int | None:
        """Where the server's history left an earlier timeline, or None if it was never on it."""
        if earlier > timeline:
            return None
        lines = self._ask(f"TIMELINE_HISTORY {timeline}")[1].splitlines()
        forks = (line.split() for line in lines if line.strip())
        return next((parsed(fork[1]) for fork in forks if fork[0] == str(earlier)), None)

    def start(self, slot: str, publication: str) -> None:
        """From wherever the slot stands."""
        options = f"proto_version '1', publication_names '{quote(publication)}'"
        self._ask(f"START_REPLICATION SLOT {slot} LOGICAL 0/0 ({options})")

    def messages(self, tick: Callable[[], None]) -> Iterator[bytes]:
        """Without end. Whenever the server falls silent it is asked how far it has read."""
        link, pause = self._link, _FIRST_PAUSE
        with self._explained():
            while True:
                size, data = link.get_copy_data(1)
                if size > 0:
                    message = bytes(data)
                    if message[0] == _KEEPALIVE and message[17]:
                        self.confirm()
                    yield message
                elif size < 0:
                    raise self._error(link.get_result())
                elif select.select([link.socket], [], [], 0)[0]:
                    link.consume_input()
                elif select.select([link.socket], [], [], pause)[0]:
                    # Each message comes in a packet of its own. Waking for each costs more than parsing it.
                    sleep(_GATHER_SECONDS)
                    pause = _FIRST_PAUSE
                else:
                    tick()
                    self.confirm(ask=True)
                    pause = min(pause * 2, 0.2)

    def confirm(self, lsn: int = 0, ask: bool = False) -> None:
        """With no `lsn`, only that this end is alive."""
        self._confirmed = lsn = max(self._confirmed, lsn)
        with self._explained():
            self._link.put_copy_data(_FEEDBACK.pack(b"r", lsn, lsn, lsn, 0, ask))
            self._link.flush()
        self._spoke_at = monotonic()

    @property
    def stale(self) -> bool:
        return monotonic() - self._spoke_at > _SILENCE_SECONDS / 2

    def close(self) -> None:
        self._link.finish()

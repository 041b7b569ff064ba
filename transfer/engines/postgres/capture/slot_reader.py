"""Reading a slot round after round. The stream stays open, since starting one decodes old log again."""

from collections.abc import Callable, Mapping
from itertools import chain

from transfer.engines.changes import Changes
from transfer.engines.postgres.capture.append_only import Visibility
from transfer.engines.postgres.capture.pgoutput import Decoder, Stamp, Transaction, Wanted
from transfer.engines.postgres.capture.slot import Slot
from transfer.engines.postgres.capture.stream import Stream, spelled
from transfer.engines.postgres.driver.connection import Server
from transfer.safety.reasons import log_gone, restored, then_and_now

_MAX_CARRIED_KEYS = 100_000


class Tail:
    def __init__(
        self, server: Server, origin: tuple[int, int, Stamp | None] | None, end: int
    ) -> None:
        """`origin` is the saved position, its timeline and its last transaction."""
        self._stream = Stream(server)
        self._tick: Callable[[], None] = lambda: None
        self._decoder: Decoder | None = None
        self._carried: list[Transaction] = []
        self._overflowed = False
        self._awaited: Stamp | None = None
        self.timeline = self._stream.timeline()
        self._origin, timeline, self.witness = origin or (0, self.timeline, None)
        furthest = max(self._origin, self.witness[0] if self.witness else 0)
        if timeline != self.timeline:
            end = self._stream.end_of(timeline, self.timeline) or 0
        if end < furthest:
            self.close()
            raise restored(
                f"copied up to          {spelled(furthest)}, on timeline {timeline}",
                f"that history ends at  {spelled(end)}",
            )

    def start(self, slot: Slot, name: str, publication: str) -> None:
        """From the slot's own position, which a crash or a restore can have put back."""
        if self._decoder:
            return
        confirmed = slot.take()
        if self._origin and confirmed > self._origin:
            evidence = then_and_now("position", spelled(self._origin), spelled(confirmed))
            raise log_gone("the replication slot was made anew, or moved on", *evidence)
        if self.witness and self.witness[0] >= confirmed:
            self._awaited = self.witness
        self._stream.start(name, publication)
        self._decoder = Decoder(self._stream.messages(lambda: self._tick()))

    def drain(
        self, end: int, visibility: Visibility, tables: Mapping[int, Wanted], changes: Changes
    ) -> int:
        """Up to `end`. Returns the position: that, or the first commit that `snapshot` cannot see."""
        assert self._decoder
        carried, self._carried, self._tick = self._carried, [], changes.tick
        position, room = end, _MAX_CARRIED_KEYS
        touched = False
        self._stream.confirm(ask=True)
        for found in chain(carried, self._decoder.transactions(tables)):
            changes.tick()
            if isinstance(found, int):
                if found >= end:
                    break
                continue
            lsn, _, xid = found.stamp
            if self._awaited and found.stamp == self._awaited:
                self._awaited = None
            elif not visibility.sees(xid):
                # Kept for the next round. If that is too much to hold, it is sent again.
                position = min(position, lsn)
                room -= 1 + sum(map(len, found.keys.values()))
                self._overflowed |= room < 0 or not found.ended
                self._carried += [found] * (not self._overflowed)
                if lsn >= end:
                    break
            elif not (self._awaited and lsn < self._origin):
                for name, keys in found.keys.items():
                    changes.add(name, keys, found.gone[name])
                changes.compare |= found.unnamed
                touched |= bool(found.keys or found.unnamed)
                if found.ended and touched:
                    changes.transaction(visibility.widened(xid))
                    self.witness, touched = max(found.stamp, self.witness or found.stamp), False
        if self._awaited:
            lsn, _, xid = self._awaited
            raise restored(f"its log no longer has transaction {xid}, at {spelled(lsn)}")
        return max(position, self._origin)

    @property
    def spent(self) -> bool:
        return self._overflowed or self._stream.stale

    def confirm(self, lsn: int) -> None:
        if self._decoder:
            self._stream.confirm(lsn)

    def close(self) -> None:
        self._stream.close()

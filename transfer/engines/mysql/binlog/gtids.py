"""Global transaction IDs, which mean the same on every server that has applied them."""

from bisect import bisect_right
from struct import Struct, iter_unpack, pack
from uuid import UUID

_HEADER_BYTES = 19


class GtidSet:
    """A MySQL GTID set holds runs of numbers for each origin: a server's UUID and perhaps a tag."""

    def __init__(self, text: str) -> None:
        self._runs: dict[str, list[tuple[int, int]]] = {}
        for member in filter(None, "".join(text.lower().split()).split(",")):
            server, *parts = member.split(":")
            origin = server
            for part in parts:
                if part[0].isdigit():
                    first, _, last = part.partition("-")
                    self.add(origin, int(first), int(last or first))
                else:
                    origin = f"{server}:{part}"

    def add(self, origin: str, first: int, last: int) -> None:
        runs = self._runs.setdefault(origin, [])
        low = high = bisect_right(runs, (last + 2, 0))
        while low and runs[low - 1][1] >= first - 1:
            low -= 1
            first, last = min(first, runs[low][0]), max(last, runs[low][1])
        runs[low:high] = [(first, last)]

    def contains(self, origin: str, first: int, last: int | None = None) -> bool:
        runs = self._runs.get(origin, [])
        after = bisect_right(runs, (first + 1, 0))
        return after > 0 and runs[after - 1][1] >= (last or first)

    def covers(self, other: "GtidSet") -> bool:
        return all(
            self.contains(origin, *run) for origin, runs in other._runs.items() for run in runs
        )

    def encoded(self) -> bytes:
        """The form for COM_BINLOG_DUMP_GTID. Only a server that gave a tag is sent the newer one."""
        tagged, count = any(":" in origin for origin in self._runs), len(self._runs)
        parts = [pack("<Q", 1 << 56 | count << 8 | 1 if tagged else count)]
        for origin, runs in sorted(self._runs.items()):
            server, _, tag = origin.partition(":")
            parts.append(UUID(server).bytes)
            if tagged:
                parts.append(bytes([2 * len(tag)]) + tag.encode())
            parts += [pack("<Q", len(runs)), *(pack("<QQ", a, b + 1) for a, b in runs)]
        return b"".join(parts)


def from_mysql_event(event: bytes) -> tuple[str, int]:
    return _uuid(event[20:36]), int.from_bytes(event[36:44], "little")


def from_tagged_event(event: bytes) -> tuple[str, int]:
    """The event has three numbers, then numbered fields: flags, the UUID's bytes, number, tag."""
    numbers, at = [], _HEADER_BYTES
    for _ in range(26):
        # The low bits that are set count the bytes that follow.
        size = (event[at] ^ (event[at] + 1)).bit_length()
        numbers.append(int.from_bytes(event[at : at + size], "little") >> (size if size < 9 else 8))
        at += size
    server, tag = _uuid(bytes(numbers[6:22])), event[at : at + numbers[25]].decode()
    return f"{server}:{tag}" if tag else server, numbers[23] >> 1


def _uuid(raw: bytes) -> str:
    digits = raw.hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


Domains = dict[int, tuple[int, int]]
"""A MariaDB position holds the server and the number of the last transaction in each domain."""

from_mariadb_event = Struct("<4xxI10xQIB").unpack_from
"""Returns the server, the number, the domain and the flags."""


def from_list_event(event: bytes) -> Domains:
    """The position before a file. If a domain has several entries, the latest comes last."""
    count = int.from_bytes(event[19:23], "little") & 0x0FFFFFFF
    entries = iter_unpack("<IIQ", event[23 : 23 + 16 * count])
    return {domain: (server, number) for domain, server, number in entries}


def parse_mariadb(text: str) -> list[tuple[int, tuple[int, int]]]:
    entries = (map(int, each.split("-")) for each in text.split(",") if each)
    return [(domain, (server, number)) for domain, server, number in entries]


def format_mariadb(domains: Domains) -> str:
    return ",".join(f"{d}-{server}-{number}" for d, (server, number) in sorted(domains.items()))


def has_applied(state: str, saved: str) -> bool:
    """Whether a MariaDB server in this state has applied the saved transactions, or later ones."""
    held = parse_mariadb(state)
    return all(
        any((d, s) == (domain, server) and n >= number for d, (s, n) in held)
        for domain, (server, number) in parse_mariadb(saved)
    )

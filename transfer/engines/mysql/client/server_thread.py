"""Asking the server about one of our connections, over another one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

Execute = Callable[[str], list[tuple[Any, ...]]]

# The server has no codes for what a thread is doing.
_IDLE_COMMANDS = ("Sleep", "Binlog Dump", "Binlog Dump GTID")
_CLIENT_WAITS = ("Sending to client", "Receiving from client", "Writing to net", "Reading from net")


@dataclass(frozen=True)
class ServerThread:
    number: int
    database_id: str
    opened_at: float = field(default_factory=monotonic)

    def is_known_to(self, other: "ServerThread", execute: Execute) -> bool:
        """Another server, or this one after a restart, gives the same numbers to other threads."""
        age = monotonic() - self.opened_at
        [(_, uptime)] = execute("SHOW GLOBAL STATUS LIKE 'Uptime'")
        return (
            self.database_id == other.database_id
            and self.number != other.number
            and int(uptime) + 1 >= age
        )

    def is_at_work(self, execute: Execute) -> bool:
        # Without any privilege, it lists the threads of the same account.
        return any(
            number == self.number and command not in _IDLE_COMMANDS and state not in _CLIENT_WAITS
            for number, _, _, _, command, _, state, *_ in execute("SHOW PROCESSLIST")
        )

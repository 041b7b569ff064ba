"""Where the processor's time goes in one copy: the two servers, and the command."""

import os
import resource
import time
from contextlib import suppress
from pathlib import Path


def _server_seconds(server):
    """Its backends count once they have ended, and its background workers as they run."""
    master = (server.data / "postmaster.pid").read_text().split()[0]
    pids = [master, *Path(f"/proc/{master}/task/{master}/children").read_text().split()]
    ticks = 0
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            ticks += sum(
                map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11:15])
            )
    return ticks / os.sysconf("SC_CLK_TCK")


def _spent(bench):
    own = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (
        _server_seconds(bench.server),
        own.ru_utime + own.ru_stime,
        _server_seconds(bench.target_server),
    )


def profile(bench):
    print(f"\n| Into | Wall s | Source | transfer | Target | Idle |\n{'|---' * 6}|")
    for engine in ("duckdb", "postgres"):
        with bench.target(engine) as target:
            before, wall = _spent(bench), bench.start(target)[1].seconds
            time.sleep(0.2)
            used = [after - first for first, after in zip(before, _spent(bench), strict=True)]
        cells = " | ".join(
            f"{each:.1f}" for each in (wall, *used, wall * os.cpu_count() - sum(used))
        )
        print(f"| {engine} | {cells} |", flush=True)

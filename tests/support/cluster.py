"""A real Dask scheduler and workers, each a process that listens on loopback only."""

import asyncio
import os
import signal
import sys
from itertools import count
from multiprocessing import get_context
from pathlib import Path

from tests.support.servers import free_port, wait_for

LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
# Dask's profiler and monitors would use more CPU than the tests do.
QUIET = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "1h",
}


def _serve(kind, options, environment, path, log):
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = path
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), 2)
    import distributed

    def expel(scheduler):
        address = log.with_suffix(".expel").read_text()
        scheduler.loop.add_callback(scheduler.remove_worker, address, stimulus_id="test")

    async def serve():
        async with getattr(distributed, kind)(**LOOPBACK, **options) as server:
            asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, expel, server)
            log.with_suffix(".ready").write_text(server.address)
            await server.finished()

    asyncio.run(serve())


class Node:
    def __init__(self, kind, options, environment, path, log):
        clean = {k: v for k, v in os.environ.items() if not k.startswith(("TRANSFER_", "PG"))}
        setting = (kind, options, clean | QUIET | environment, path, log)
        self.log, self.process = log, get_context("forkserver").Process(target=_serve, args=setting)
        self.process.start()
        ready = log.with_suffix(".ready")

        def address():
            assert self.process.is_alive(), log.read_text()
            return ready.exists() and ready.read_text()

        self.address = wait_for(address)

    def signal(self, number):
        os.kill(self.process.pid, number)

    def frozen(self):
        return Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(") ")[2][0] == "T"

    def kill(self):
        self.process.kill()
        self.process.join()


class Cluster:
    def __init__(self, folder):
        self._folder, self._numbers, self._nodes = folder, count(), []
        self._port = free_port()
        self.start_scheduler()
        self.option = ("--cluster", self.scheduler.address)

    def _node(self, kind, options, environment, path):
        log = self._folder / f"{kind}-{next(self._numbers)}.log"
        environment = environment | {"DASK_TEMPORARY_DIRECTORY": str(self._folder)}
        self._nodes.append(Node(kind, options, environment, path, log))
        return self._nodes[-1]

    def start_scheduler(self):
        self.scheduler = self._node("Scheduler", {"port": self._port}, {}, [])

    def worker(self, threads=1, path=(), **environment):
        """`path` comes first in its sys.path."""
        options = {"scheduler_ip": self.scheduler.address, "nthreads": threads, "memory_limit": 0}
        return self._node("Worker", options, environment, [*map(str, path)])

    def give_up_on(self, worker):
        """As the scheduler does with one that has been silent for too long."""
        self.scheduler.log.with_suffix(".expel").write_text(worker.address)
        self.scheduler.signal(signal.SIGUSR1)

    def kill_workers(self):
        for node in self._nodes:
            if node is not self.scheduler:
                node.kill()

    def close(self):
        self.kill_workers()
        self.scheduler.kill()

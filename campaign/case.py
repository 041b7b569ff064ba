"""One job, from its start to an exact end: the commands that its user would give, each judged."""

import os
import shutil
import signal
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from campaign.judge import Judge, require
from campaign.process import Runner
from campaign.reading import LOCKED, everything
from campaign.tracking import Tracking
from campaign.workload import Workload
from campaign.world import FILES, proxied
from tests.support.command import KILLED

START, RESUME = ["start", "job.toml"], ["resume", "job"]
_KEYS = {"bare": "", "staged": "staged = true", "feed": "capture = 'log'\nround_seconds = 0.05"}
_HUNG_SECONDS = 60


@dataclass(frozen=True)
class Shape:
    job: str
    source: str
    target: str
    tracking: str
    workers: int


class Case:
    def __init__(self, world, shape, random, without):
        self.world, self.shape, self.random, self._without = world, shape, random, without
        self.story, self.outcomes, self.refusals, self.unsettled = [], [], [], {}
        self.next, self.remedies, self.finished = START, [], False
        self.completed_once = False
        self._stack, self._runners = ExitStack(), []

    def set_up(self):
        shape, disks = self.shape, self.world.disks
        self.folder, self.homes = self._folder(None), self._folder(disks["home"].folder)
        roles = {role: getattr(shape, role) for role in ("source", "target", "tracking")}
        self.hosts = {r: host for r, e in roles.items() if (host := self.world.host(r, e))}
        source = self._database("source", self.folder)
        self._target = self._database("target", self._folder(disks["target"].folder))
        self._tracker = self._database("tracking", None) if "tracking" in self.hosts else None
        self.tracking = self.tracking_in("home")
        self.workload = Workload(source, shape.source, self.random)
        self.judge, self.seen = Judge(self.workload, shape.job == "staged"), {}
        (self.folder / "job.toml").write_text(
            f"from = '{proxied(source, self.hosts.get('source'))}'\n"
            f"to = '{proxied(self._target, self.hosts.get('target'))}'\n"
            f"workers = {shape.workers}\nchunk_rows = 20\nlock_timeout = 1\n{_KEYS[shape.job]}\n"
        )

    def _folder(self, parent):
        folder = Path(tempfile.mkdtemp(prefix="transfer-case-", dir=parent))
        self._stack.callback(shutil.rmtree, folder)
        return folder

    def _database(self, role, folder):
        host = self.hosts.get(role)
        made = host.database() if host else FILES[getattr(self.shape, role)](folder)
        return self._stack.enter_context(closing(made))

    def tracking_in(self, name):
        return self._stack.enter_context(closing(Tracking(self.homes / name, self._tracker)))

    def spawn(self, words, fail=None):
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("TRANSFER_", "PG"))}
        environment |= {"TRANSFER_HOME": str(self.tracking.home), "TRANSFER_DEBUG": "1"}
        if self._tracker:
            environment["TRANSFER_TRACKING"] = proxied(self._tracker, self.hosts["tracking"])
        if fail:
            environment["TRANSFER_FAILPOINT"] = fail
        logs = self.folder / str(len(self._runners))
        runner = Runner(words, environment, self.folder, logs, self._without)
        self._runners.append(runner)
        runner.oldest = self.judge.oldest_allowed(words[0], self.seen)
        runner.writes_left, runner.written_at = 3 * (words[0] == "follow"), _now()
        self.story.append(f"transfer {' '.join(words)}" + f"  (fail at {fail})" * bool(fail))
        return runner

    def run(self, *words):
        """A command that does not touch the target, and must succeed."""
        self.spawn(list(words)).wait()

    def wait(self, runner, until=lambda: False):
        """For its end or for `until`. A follower is given writes, and stopped once it has them."""
        deadline, looked = time.monotonic() + _HUNG_SECONDS, 0
        following = runner.words[0] == "follow"
        while not (runner.ended or until()):
            require(time.monotonic() < deadline, f"the command hung\n{runner.err}")
            if following and time.monotonic() - looked > 0.1:
                looked, following = time.monotonic(), self._lead(runner)
            time.sleep(0.01)

    def _lead(self, runner):
        if runner.writes_left:
            if self.tracking.in_attempt(runner) and self.tracking.state() == "following":
                runner.writes_left -= 1
                self.write()
                runner.oldest, runner.written_at = self.workload.latest, _now()
        elif self.tracking.in_step_since(runner.written_at):
            runner.signal(signal.SIGTERM)
            return False
        return True

    def write(self):
        self.workload.write_unless_locked()
        self.story.append(f"  the source is in state {self.workload.latest}")
        if self.shape.job != "feed":
            self.judge.causes.add("source-changed")

    def count(self, kind):
        self.story.append(f"  fault: {kind}")
        self.unsettled[len(self.story)] = kind, False

    def look(self):
        """The whole target, or None if a frozen runner keeps readers out."""
        with suppress(*LOCKED):
            return everything(self._target, self.shape.target)
        return None

    def result(self, runner):
        self.wait(runner)
        self.story.append(f"  exit {runner.poll()}  {runner.err.strip()[-1500:]}".rstrip())
        return runner.wait(None)

    def conclude(self, runner, struck=False):
        """Judges how the command ended, and decides on the next."""
        result = self.result(runner)
        for role in self.hosts.keys() - {"source"}:
            self.hosts[role].proxy.drain()
        before, self.seen = self.seen, everything(self._target, self.shape.target)
        remedies, self.remedies, self.finished, self.next = self.remedies, [], False, RESUME
        if result.code == 0:
            self.judge.exact(self.seen, runner.oldest)
            self.outcomes += self.unsettled.values()
            self.unsettled, self.finished, self.completed_once = {}, True, True
        elif result.code == 3:
            require(struck or len(remedies) != 1, "the remedy was itself refused")
            self._take_remedy(result, before, struck)
        else:
            # A start that was cut off before it wrote anything is forgotten, which is said once.
            excused = result.code == 1 and (struck or "is forgotten" in result.err)
            require(excused or (struck and result.code == KILLED), f"exit {result.code}")
        if not self.tracking.state():
            self.next = START

    def _take_remedy(self, result, before, struck):
        self.remedies = self.judge.refusal(result, before, self.seen, struck)
        self.refusals += result.codes
        self.unsettled = {at: (kind, True) for at, (kind, _) in self.unsettled.items()}
        self.next = self.remedies[0]
        if self.next[0] == "stop":
            self.run(*self.next)
            self.next, self.remedies = RESUME, []

    def close(self):
        for runner in self._runners:
            runner.signal(signal.SIGKILL)
        self._stack.close()


def _now():
    return datetime.now(UTC).replace(tzinfo=None)

"""One command of a case, forked as the tests fork it."""

from contextlib import suppress
from pathlib import Path

from campaign.mutations import MUTATIONS
from tests.support import command


def _child(without, *setting):
    if without:
        MUTATIONS[without]()
    command._child(*setting)


class Runner(command.Process):
    def __init__(self, words, environment, folder, logs, without):
        self.words, self.told_to_stop = words, False
        self._out, self._err = logs.with_suffix(".out"), logs.with_suffix(".err")
        self._out.touch()
        self._err.touch()
        setting = ([*words, "--json"], environment, folder, self._out, self._err)
        child = command._forks.Process(target=_child, args=(without, *setting))
        child.start()
        self.pid, self.poll = child.pid, lambda: child.exitcode

    @property
    def ended(self):
        return self.poll() is not None

    @property
    def frozen(self):
        with suppress(OSError):
            return Path(f"/proc/{self.pid}/stat").read_text().rpartition(") ")[2].startswith("T")
        return False

"""Microsoft's own parser, ScriptDom, as a judge of every batch. PyPI's maxdop wraps it.

sqlglot takes much that SQL Server does not, so running in the simulator says little about syntax.
"""

import re
import shutil
import subprocess
import sys
from hashlib import blake2b
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

PARSER = shutil.which("maxdop", path=Path(sys.executable).parent) or shutil.which("maxdop")
_REJECTED = re.compile(r"(\d+)\.sql: could not be parsed\D*(.*)")
_PARSED = re.compile(r"\.sql( would be reformatted|: formatted output failed verification)")


class Grammar:
    def __init__(self):
        self._lock, self._seen, self._waiting = Lock(), set(), {}

    def note(self, batch, year):
        """`year` names the release whose grammar the batch must keep to."""
        text = batch.encode(errors="replace")
        digest = year, blake2b(text).digest()
        with self._lock:
            if digest not in self._seen:
                self._seen.add(digest)
                self._waiting.setdefault(year, []).append(text)

    def rejected(self):
        """Why the parser refuses each batch that it does, of those that are new since last time."""
        with self._lock:
            waiting, self._waiting = self._waiting, {}
        return [why for year, batches in waiting.items() for why in _rejected(batches, year)]


def _rejected(batches, year):
    with TemporaryDirectory() as folder:
        Path(folder, ".maxdop.json").write_text('{"initialQuotedIdentifiers": true}')
        for number, batch in enumerate(batches):
            Path(folder, f"{number}.sql").write_bytes(batch)
        command = [PARSER, "--parser-version", str(year), "--check", folder]
        # Its exit code also tells of batches that it parses, but would or cannot lay out anew.
        ended = subprocess.run(command, capture_output=True, text=True, check=False)
    for line in re.findall(r"(?m)^maxdop: .*", ended.stderr):
        assert _REJECTED.search(line) or _PARSED.search(line), line
    assert ended.returncode in (0, 1, 2), ended.stderr
    return [
        f"{why}\n{batches[int(number)].decode()[:2000]}"
        for number, why in _REJECTED.findall(ended.stdout + ended.stderr)
    ]

"""`transfer demo`: the real commands, run one after another on a throwaway shop."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from transfer.cli.terminal import err, out, plain, print_json, warn
from transfer.demo.shop import change_prices, make_shop
from transfer.errors import Exit, Failed

_START = "start {0} --from shop.sqlite --to {0}.duckdb --workers 1 --max-rows-per-second 60000"
# The kill comes after a number of chunks and not of seconds, so the output is alike on any machine.
_KILL = "after-commit:6"


class _Demo:
    def __init__(self, folder: Path, as_json: bool) -> None:
        self.folder, self.steps = folder, list[dict[str, object]]()
        self._console, self._output = (err, sys.stderr) if as_json else (out, sys.stdout)
        own = {key: value for key, value in os.environ.items() if not key.startswith("TRANSFER_")}
        self._environment = own | {"TRANSFER_HOME": str(folder / "state")}

    def narrate(self, text: str) -> None:
        self._console.print(plain(f"\n{text}", "bold cyan"))

    def echo(self, command: str) -> None:
        self._console.print(plain(f"$ {command}", "bold"))

    def _run(self, command: str, failpoint: str = "") -> int:
        setting = {"TRANSFER_FAILPOINT": failpoint} if failpoint else {}
        self.echo(" ".join([*(f"{k}={v}" for k, v in setting.items()), "transfer", command]))
        self._output.flush()
        line = [sys.executable, "-m", "transfer", *shlex.split(command)]
        environment = self._environment | setting
        code = subprocess.call(line, cwd=self.folder, env=environment, stdout=self._output)
        self.steps.append({"command": command, "exit_code": code})
        return code

    def run(self, command: str, expected: Exit = Exit.DONE) -> None:
        if (code := self._run(command)) != expected:
            raise Failed(f"The demo expected exit code {expected.value}, not {code}.")

    def run_and_kill(self, command: str) -> None:
        code = self._run(command, _KILL)
        err.show_cursor()
        if code in list(Exit):
            raise Failed(f"The demo's copy ended with exit code {code} before it was killed.")
        self._console.print(plain("\nKilled"))


def show_demo(as_json: bool) -> Exit:
    with TemporaryDirectory(prefix="transfer-demo-") as folder:
        demo = _Demo(Path(folder), as_json)
        try:
            _story(demo)
            outcome = Exit.DONE
        except Failed as error:
            warn(error.message, "red")
            outcome = Exit.FAILED
    if as_json:
        print_json({"ok": outcome is Exit.DONE, "steps": demo.steps})
    return outcome


def _story(demo: _Demo) -> None:
    shop = demo.folder / "shop.sqlite"
    rows = make_shop(shop)
    demo.narrate(f"1. Copy a SQLite shop of {rows:,} rows to DuckDB, slowly, and kill -9 the copy.")
    demo.run_and_kill(_START.format("shop"))
    demo.run("status shop")
    demo.narrate("2. Resume. It first checks that the rows already copied still match the shop.")
    demo.run("resume shop --max-rows-per-second 0")
    demo.narrate("3. Compare every row.")
    demo.run("verify shop")
    demo.narrate("4. Start again and kill it again. This time the shop changes before the resume.")
    demo.run_and_kill(_START.format("again"))
    demo.echo(f"sqlite3 shop.sqlite {shlex.quote(change_prices(shop))}")
    demo.run("resume again", Exit.REFUSED)
    demo.narrate(
        "5. That would have left 3 rows out of date. --repair copies them, then continues."
    )
    demo.run("resume again --repair --max-rows-per-second 0")
    demo.run("verify again")
    demo.narrate("To copy a database of your own:  transfer start NAME --from URL --to URL")

"""`transfer demo`: the real commands, run one after another on a throwaway shop."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

from transfer.cli.terminal import err, out, plain, print_json, warn
from transfer.demo.shop import change_prices, make_shop
from transfer.errors import Exit, Failed

_START = "start {0} --from shop.sqlite --to {0}.duckdb --max-rows-per-second 60000"
_PATIENCE_SECONDS = 60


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

    def _spawn(self, command: str, output: int | TextIO) -> "subprocess.Popen[bytes]":
        line = [sys.executable, "-m", "transfer", *shlex.split(command)]
        quiet = subprocess.DEVNULL if output == subprocess.PIPE else None
        return subprocess.Popen(
            line, cwd=self.folder, env=self._environment, stdout=output, stderr=quiet
        )

    def _begin(self, command: str) -> "subprocess.Popen[bytes]":
        self.echo(f"transfer {command}")
        self._output.flush()
        return self._spawn(command, self._output)

    def run(self, command: str, expected: Exit = Exit.DONE) -> None:
        code = self._begin(command).wait()
        self.steps.append({"command": command, "exit_code": code})
        if code != expected:
            raise Failed(f"The demo expected exit code {expected.value}, not {code}.")

    def run_and_kill(self, command: str, job: str, past_rows: int) -> None:
        runner = self._begin(command)
        try:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while self._rows(job) < past_rows:
                if runner.poll() is not None or time.monotonic() > deadline:
                    raise Failed("The demo's copy did not get as far as the kill.")
        finally:
            runner.kill()
            self.steps.append({"command": command, "exit_code": runner.wait()})
            err.show_cursor()
        self._console.print()
        self.echo(f"kill -9 {runner.pid}")

    def _rows(self, job: str) -> int:
        report = self._spawn(f"status {job} --json", subprocess.PIPE).communicate()[0]
        return int(json.loads(report or "{}").get("rows", 0))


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
    demo.narrate(f"1. Copy a SQLite shop of {rows:,} rows to DuckDB, slowly, and kill the copy.")
    demo.run_and_kill(_START.format("shop"), "shop", rows // 5)
    demo.run("status shop")
    demo.narrate("2. Resume. It first proves that the rows already copied are still right.")
    demo.run("resume shop --max-rows-per-second 0")
    demo.narrate("3. Compare every row.")
    demo.run("verify shop")
    demo.narrate("4. Start again and kill it again. This time the shop changes before the resume.")
    demo.run_and_kill(_START.format("again"), "again", rows // 5)
    demo.echo(f"sqlite3 shop.sqlite {shlex.quote(change_prices(shop))}")
    demo.run("resume again", Exit.REFUSED)
    demo.narrate("5. Going on would have left stale rows. Repair copies just those, then goes on.")
    demo.run("resume again --repair --max-rows-per-second 0")
    demo.run("verify again")
    demo.narrate("Now your own:  transfer start NAME --from URL --to URL")

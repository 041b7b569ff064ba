"""Transactions over a folder, so that no reader sees a half-written or repeated file.

A file is written out of sight. The move that publishes it is recorded with the ledger entry, in a
SQLite file beside the tables, and carried out after that commits: at once, or after a crash by
whoever writes next. Until then readers see the folder as it was.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from transfer.arrow.parquet_files import sync_folder, translate_errors
from transfer.errors import Blocked, Failed, Transient
from transfer.failpoints import failpoint

# Readers of Parquet folders skip names that begin with an underscore.
_LEDGER, _PENDING = "_transfer_ledger.sqlite", "_transfer_pending"
_MOVES = "moves (n INTEGER PRIMARY KEY, pending TEXT, path TEXT NOT NULL)"


class Folder:
    def __init__(self, root: Path, run: str, write: bool, lock_timeout: int) -> None:
        self.root, self._pending, self._run = root, root / _PENDING, run
        self._moves: list[tuple[str | None, str]] = []
        self._begun: list[Path] = []
        self._open = False
        if write:
            with translate_errors(root):
                self._pending.mkdir(parents=True, exist_ok=True)
        ledger = root / _LEDGER if write or (root / _LEDGER).exists() else ":memory:"
        with self._translate_errors():
            self._ledger = sqlite3.connect(
                ledger, lock_timeout, isolation_level=None, check_same_thread=False
            )
        # Rows that were set aside, and bounds, are the user's values too.
        self._sql("PRAGMA secure_delete = ON")
        self._sql(f"CREATE TABLE IF NOT EXISTS {_MOVES}")
        if write:
            self._publish()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            kind = Blocked if "locked" in str(error) else Failed
            raise kind(f"Cannot use {self.root / _LEDGER}: {error}.") from None

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        # The write lock is taken as late as can be, so that workers write their files at once.
        if self._open and not self._ledger.in_transaction:
            self._sql("BEGIN IMMEDIATE")
        return self._sql(sql, parameters)

    def _sql(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        with self._translate_errors():
            return self._ledger.execute(sql, parameters).fetchall()

    def files(self, folder: Path) -> dict[Path, Path]:
        """Map each file's published path to where its bytes are while its move is outstanding."""
        found = {path: path for path in sorted(folder.glob("[!._]*.parquet"))}
        committed = self._sql("SELECT pending, path FROM moves ORDER BY n")
        for pending, name in [*committed, *self._moves]:
            if (path := self.root / name).parent != folder:
                continue
            if pending is None:
                found.pop(path, None)
            elif (self._pending / pending).exists():
                found[path] = self._pending / pending
        return found

    def new_file(self) -> Path:
        self._begun.append(self._pending / f"{self._run}-{uuid4().hex}")
        return self._begun[-1]

    def put(self, pending: Path | None, path: Path) -> None:
        """On commit, the file at `path` is replaced by `pending`, or with None is deleted."""
        self._moves.append((pending.name if pending else None, str(path.relative_to(self.root))))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._open = True
        try:
            yield
            if self._moves:
                sync_folder(self._pending)
            for move in self._moves:
                self.execute("INSERT INTO moves (pending, path) VALUES (?, ?)", move)
            # The files are looked for under the write lock, which a sweep needs too.
            if not all((self._pending / name).exists() for name, _ in self._moves if name):
                raise Transient(
                    "Another runner has deleted the files that were about to be committed."
                )
            self._begun = []
            self.execute("COMMIT")
        except BaseException:
            with suppress(Failed):
                self._sql("ROLLBACK")
            for path in self._begun:
                with suppress(OSError):
                    path.unlink()
            raise
        finally:
            self._open, self._moves, self._begun = False, [], []
        self._publish()

    def _publish(self) -> None:
        """This is safe to repeat after any crash, since no name is ever used for two files."""
        if not self._sql("SELECT 1 FROM moves LIMIT 1"):
            return
        with self._locked():
            folders = {self.root}
            for pending, name in self._sql("SELECT pending, path FROM moves ORDER BY n"):
                path = self.root / name
                path.parent.mkdir(exist_ok=True)
                folders.add(path.parent)
                if pending is None:
                    path.unlink(missing_ok=True)
                elif (self._pending / pending).exists():
                    (self._pending / pending).replace(path)
            for folder in folders:
                sync_folder(folder)
            self._sql("DELETE FROM moves")

    def sweep(self) -> None:
        """Delete the files that this run wrote but never committed."""
        with self._locked():
            self._delete_uncommitted(self._pending.glob(f"{self._run}-*"))

    def scrub(self) -> None:
        """Delete what runs that the ledger has forgotten left behind, and the ledger's free pages."""
        failpoint("scrub")
        with self._locked():
            known = tuple(f"{run}-" for (run,) in self._sql("SELECT run FROM _transfer_runs"))
            pending = self._pending.iterdir()
            self._delete_uncommitted(path for path in pending if not path.name.startswith(known))
        self._sql("VACUUM")

    def _delete_uncommitted(self, paths: Iterable[Path]) -> None:
        committed = {name for (name,) in self._sql("SELECT pending FROM moves")}
        for path in paths:
            if path.name not in committed:
                path.unlink(missing_ok=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._sql("BEGIN IMMEDIATE")
        with self._translate_errors(), self._ledger, translate_errors(self.root):
            yield

    def close(self) -> None:
        self._ledger.close()

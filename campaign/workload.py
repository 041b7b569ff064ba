"""A source, and every state that it has been in."""

from contextlib import suppress

from campaign.reading import IMPATIENT, LOCKED, everything

_ACCOUNTS = 100
# Wide enough that a table with no key fills several pages, and so several chunks.
_PADDING = "x" * 240


class Workload:
    def __init__(self, database, engine, random):
        self._database, self._engine, self._random = database, engine, random
        self.states, self._extra = [], []
        if engine == "sqlite":
            database.run("PRAGMA journal_mode = WAL")
        database.run(
            "CREATE TABLE accounts (id integer PRIMARY KEY, balance integer, step integer)",
            "CREATE TABLE tags (name varchar(20), n integer, step integer, PRIMARY KEY (name, n))",
            "CREATE TABLE events (account integer, step integer, note varchar(300))",
        )
        database.insert("accounts", [(n, 100, 0) for n in range(_ACCOUNTS)])
        database.insert("tags", [(f"tag {n % 7}", n, 0) for n in range(60)])
        # Each row twice, since a table with no key must keep its duplicates.
        database.insert("events", [(n // 2, 0, _PADDING) for n in range(120)])
        self._change()

    @property
    def latest(self):
        return len(self.states) - 1

    def _change(self, *statements):
        self._database.run(IMPATIENT[self._engine], *statements)
        self.states.append(everything(self._database, self._engine))

    def write(self):
        """One transaction that marks rows all over every table, so that a mixture of states shows."""
        step, pick = len(self.states), self._random.randrange
        self._change(
            "BEGIN",
            f"UPDATE accounts SET balance = balance + 1, step = {step} WHERE id % 13 = {pick(13)}",
            f"UPDATE accounts SET id = {-step} WHERE id = {pick(_ACCOUNTS)}",
            f"DELETE FROM accounts WHERE id = {pick(_ACCOUNTS)}",
            f"INSERT INTO accounts (id, balance, step) VALUES ({_ACCOUNTS + step}, 0, {step})",
            f"UPDATE tags SET step = {step} WHERE n % 11 = {pick(11)}",
            f"UPDATE events SET step = {step} WHERE account % 17 = {pick(17)}",
            f"DELETE FROM events WHERE account = {pick(60)}",
            f"INSERT INTO events (account, step) VALUES ({pick(60)}, {step})",
            "COMMIT",
        )

    def write_unless_locked(self):
        with suppress(*LOCKED):
            self.write()

    def rewrite(self):
        """Moves rows without changing them."""
        statement = {
            "postgres": "VACUUM FULL accounts, tags, events",
            "mariadb": "OPTIMIZE TABLE accounts, tags, events",
            "sqlite": "VACUUM",
        }
        self._change(statement[self._engine])

    def alter(self):
        step, table = len(self.states), self._random.choice(["accounts", "tags", "events"])
        choice = self._random.choice(["add", "add", "drop", "drop", "index", "table", "empty"])
        if choice == "drop" and self._extra:
            self._change("ALTER TABLE {} DROP COLUMN {}".format(*self._extra.pop()))
        elif choice in ("add", "drop"):
            self._extra.append((table, f"c{step}"))
            self._change(f"ALTER TABLE {table} ADD COLUMN c{step} integer DEFAULT {step}")
        elif choice == "index":
            self._change(f"CREATE INDEX i{step} ON {table} (step)")
        elif choice == "table":
            self._change(
                f"CREATE TABLE t{step} (id integer PRIMARY KEY)",
                f"INSERT INTO t{step} VALUES (1), (2), ({step + 2})",
            )
        else:
            self._change("DELETE FROM tags" if self._engine == "sqlite" else "TRUNCATE tags")

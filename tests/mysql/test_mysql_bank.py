"""A workload like pgbench's, through kills of the runner and of the server."""

import random
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event

import pymysql

from tests.engines.mysql import Mysql, numbers
from tests.support.command import KILLED, start_line
from tests.support.servers import wait_for

SIZES = {"accounts": 3000, "tellers": 10, "branches": 2}
TOTALS = "SELECT " + ", ".join(
    f"(SELECT IFNULL(SUM(balance), 0) FROM {table})" for table in (*SIZES, "history")
)


@contextmanager
def repeated(database, *steps):
    """Each on a connection of its own, again and again, whatever becomes of the server."""
    done = Event()

    def repeat(step):
        while not done.wait(0.05):
            with suppress(pymysql.OperationalError), database.connect() as connection:
                while not done.wait(0.01):
                    step(connection.cursor())

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(repeat, step) for step in steps]
        try:
            yield
        finally:
            done.set()
    for each in running:
        each.result()


def teller(seed):
    chance = random.Random(seed)

    def deposit(cursor):
        # Never zero, so that half a transaction shows. Few amounts, so that history repeats rows.
        amount = chance.randint(1, 5)
        cursor.execute("BEGIN")
        for table, size in SIZES.items():
            where = chance.randint(1, size)
            cursor.execute(f"UPDATE {table} SET balance = balance + {amount} WHERE id = {where}")
        cursor.execute(f"INSERT INTO history VALUES ({where}, {amount})")
        cursor.execute("COMMIT")

    return deposit


def test_the_balances_agree_at_every_moment_and_the_end_is_exact(transfer, own_mysql_server):
    server, chance = own_mysql_server, random.Random(5)
    source, target = Mysql(server), Mysql(server)
    source.run("CREATE TABLE history (branch int, balance int)")
    for table, size in SIZES.items():
        source.run(
            f"CREATE TABLE {table} (id int PRIMARY KEY, balance int)",
            f"INSERT INTO {table} SELECT seq, 0 FROM {numbers(size)}",
        )
    samples = []

    def sample(cursor):
        cursor.execute(TOTALS)
        samples.append(cursor.fetchone())

    def moves_on(runner):
        due = source.run(TOTALS)[0][0]
        wait_for(lambda: runner.poll() is not None or (samples and samples[-1][0] > due))
        assert runner.poll() is None, runner.err

    def restart():
        server.kill()
        server.start()

    def somewhere(*points, most):
        return f"{chance.choice(points)}:{chance.randint(2, most)}"

    with repeated(source, teller(1), teller(2)):
        command = start_line(source, target, "--capture", "log", "--chunk-rows", 100)
        for attempt in range(3):
            transfer(
                *command, fail=somewhere("before-commit", "after-commit", most=8), expect=KILLED
            )
            command = ("resume", "job")
            if attempt == 1:
                restart()
        transfer(*command)

        with repeated(target, sample):
            for point in ("round", "before-commit", "before-acknowledge"):
                transfer("follow", "job", fail=somewhere(point, most=4), expect=KILLED)
            runner = transfer.spawn("follow", "job")
            moves_on(runner)
            restart()
            moves_on(runner)
            count = len(samples) + chance.randint(1, 40)
            wait_for(lambda: len(samples) > count)
            runner.signal(signal.SIGKILL)
            runner.wait(KILLED)

    assert [totals for totals in samples if len(set(totals)) > 1] == []
    assert len(set(samples)) > 3
    transfer("sync", "job")
    assert target.contents() == source.contents()

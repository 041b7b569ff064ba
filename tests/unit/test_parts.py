from contextlib import nullcontext
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from transfer.engines.postgres.copy.csv_rows import to_csv
from transfer.job.patterns import select
from transfer.job.urls import resolve, without_password
from transfer.model.plan import Locking, Selection
from transfer.model.tables import Split, TableName
from transfer.phases.throttle import Throttle
from transfer.workers import worker_pool


@given(st.sets(st.integers(0, 9)))
def test_joined_spans_cover_just_the_given_chunks(chunks):
    split = Split(("k",), tuple((str(n),) for n in range(1, 10)))
    covered = [
        n
        for span in split.spans(chunks)
        for n in range(int(span.low[0]) if span.low else 0, int(span.high[0]) if span.high else 10)
    ]
    assert covered == sorted(chunks)


@given(st.text(st.characters(min_codepoint=32, codec="utf-8"), min_size=1))
def test_any_password_reaches_the_driver_and_nothing_else(password):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PW", password)
        for secret in (quote(password, safe=""), "${PW}"):
            endpoint = resolve("source", f"postgres://me:{secret}@db:5/shop", Path())
            assert (endpoint.url.password, str(endpoint)) == (password, "postgresql://me@db:5/shop")


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("postgresql://me:p@ss#1@db/x", "postgresql://me@db/x"),
        ("postgresql://me:${PW}@db/x", "postgresql://me:${PW}@db/x"),
        (
            "postgresql://db/x?password=p&sslmode=require&sslpassword=q",
            "postgresql://db/x?sslmode=require",
        ),
        ("postgresql://me@db:5432/x", "postgresql://me@db:5432/x"),
    ],
)
def test_what_is_stored_of_a_url(typed, stored):
    assert without_password(typed) == stored


@pytest.mark.parametrize(
    ("tables", "exclude", "expected"),
    [
        ((), (), ["Orders", "a[1]", "orders", "sales.orders"]),
        (("orders",), (), ["orders"]),
        (("ORDERS",), (), ["Orders", "orders"]),
        (("public.a[1]", "sales.*"), (), ["a[1]", "sales.orders"]),
        (("*orders",), ("public.*",), ["sales.orders"]),
    ],
)
def test_patterns(tables, exclude, expected):
    names = [
        TableName("public", name, True) for name in ("orders", "Orders", "a[1]", "_transfer_runs")
    ]
    chosen = select(
        [*names, TableName("sales", "orders")], Selection(tables, exclude, Locking.SNAPSHOT)
    )
    assert [str(name) for name in chosen] == expected


def test_the_throttle_holds_its_rate_when_estimates_are_wrong():
    now, rows = [0.0], 0
    throttle = Throttle(1000, lambda: now[0])
    while now[0] < 100:
        now[0] += 0.01
        if throttle.admit(100):
            throttle.correct(100, 700)
            rows += 700
    assert 99_000 < rows < 101_000


def test_a_failed_task_lets_those_in_flight_finish_and_begins_no_more():
    def work(_, task):
        return 1 // (task - 3)

    finished = []
    with pytest.raises(ZeroDivisionError), worker_pool(1, nullcontext) as pool:
        finished.extend(pool.run(work, range(10), lambda _: True))
    assert len(finished) == 3


@given(st.lists(st.none() | st.binary(max_size=4), min_size=1), st.integers(0, 9))
def test_binary_values_are_written_as_hex_from_any_slice(values, skip):
    batch = pa.record_batch([pa.array(values, pa.binary())], ["c0"]).slice(skip)
    expected = ["" if value is None else f'"\\x{value.hex()}"' for value in values[skip:]]
    assert to_csv(batch).decode().splitlines() == expected


@pytest.mark.parametrize("login", ["", "me@"])
def test_an_at_sign_in_an_option_is_not_taken_for_a_login(login):
    typed = f"postgresql://{login}db:5432/shop?password=top@secret"
    url = resolve("source", typed, Path()).url
    assert (url.host, url.port, url.query["password"]) == ("db", 5432, "top@secret")
    assert without_password(typed) == f"postgresql://{login}db:5432/shop"


@pytest.mark.parametrize(
    "connect",
    ["DSN=x;PWD={a;b}}+&c};UID=me", quote("DSN=x;PWD={a;b}}+&c};UID=me"), "DSN=x;PWD=${PW};UID=me"],
)
def test_an_odbc_password_reaches_the_driver_and_nothing_else(monkeypatch, connect):
    monkeypatch.setenv("PW", "a;b}+&c")
    endpoint = resolve("source", f"odbc:///?odbc_connect={connect}", Path())
    assert endpoint.odbc_connect == "DSN=x;PWD={a;b}}+&c};UID=me"
    assert str(endpoint) == "odbc:///?odbc_connect=DSN=x;UID=me"
    assert "&c" not in without_password(f"odbc:///?odbc_connect={connect}")

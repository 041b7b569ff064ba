"""Proof, for a cutover, that the source is not being written to. Nothing here writes to the target."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from transfer.capture import coverage
from transfer.capture import feed as feeding
from transfer.capture.watermark import WatermarkFeed
from transfer.engines.feeds import Watched
from transfer.engines.protocols import View
from transfer.errors import Hidden
from transfer.ledger.state import Books
from transfer.model.tables import TableName
from transfer.resume.check import chooser, proved, suspect
from transfer.runtime.context import Context
from transfer.safety.reasons import still_writing


def require_no_writers(context: Context, books: Books) -> None:
    """Asked before a search for committed writes, so that none commits unseen between the two."""
    with _new_view(context, books) as view:
        try:
            writers = view.writers() if isinstance(view, Watched) else []
        except Hidden as hidden:
            before = "A cutover must see that no write is still uncommitted. "
            raise Hidden.wrapping(hidden, before) from None
    if writers:
        raise still_writing(writers)


def require_quiet_log(context: Context, books: Books) -> None:
    assert books.watermark
    require_no_writers(context, books)
    if not context.feed.stirred():
        return
    with _new_view(context, books) as view:
        plans = [account.plan for account in books.accounts]
        changes = feeding.read(context, view, plans, books.watermark.position).changes
        if changes.transactions:
            raise still_writing([f"the latest transaction was {changes.last_transaction}"])
        if named := changes.tables - changes.compare.keys():
            raise still_writing([f"rows of {name} changed" for name in sorted(named)])
        _require_equal(context, view, books, changes.compare)


def require_unchanged(context: Context, books: Books, newest: dict[TableName, object]) -> None:
    """For a job with no log. The evidence in `books` is of the view in which `newest` was found.

    Only another look at every table shows a delete. That takes time, so a quick one comes last.
    """
    with _new_view(context, books) as view:
        _require_equal(context, view, books, {a.plan.source.name for a in books.accounts})
    require_no_writers(context, books)
    with _new_view(context, books) as view:
        now = newest_rows(context, view, books)
    if written := [name for name in newest if newest[name] != now[name]]:
        raise still_writing([f"rows of {name} changed" for name in written])


def newest_rows(context: Context, view: View, books: Books) -> dict[TableName, object]:
    feed, tables = context.feed, coverage.followed(a.plan for a in books.accounts)
    return feed.newest_rows(view, tables) if isinstance(feed, WatermarkFeed) else {}


def _require_equal(
    context: Context, view: View, books: Books, names: Collection[TableName]
) -> None:
    accounts = [account for account in books.accounts if account.plan.source.name in names]
    if not accounts:
        return
    with context.session(write=False) as (session, _):
        doubted = [a for a in accounts if not proved(context, view, session, books, a)]
        with context.comparer(None, session) as comparer:
            suspects = (suspect(context, view, account) for account in doubted)
            found = [comparer.compare(each.plan, each.chunks) for each in suspects]
    if any(found):
        raise still_writing([f"{each.name}: {each}" for each in found if each])


@contextmanager
def _new_view(context: Context, books: Books) -> Iterator[View]:
    context.release_view()
    try:
        view = context.open_view(chooser(books), None)
        if view.evidence.outline != books.evidence.outline:
            raise still_writing(["its tables were altered"])
        yield view
    finally:
        context.release_view()

"""The end of a migration. The feed goes last, so until then it can be run again."""

from contextlib import suppress

from transfer.compare.difference import Difference, Differs
from transfer.engines.books import Books
from transfer.engines.feeds import Watched
from transfer.engines.protocols import View
from transfer.failpoints import failpoint
from transfer.model.plan import Capture, Phase
from transfer.run.attempt import attempt, current_books
from transfer.run.check import chooser
from transfer.run.compare_all import compare_all
from transfer.run.context import Context
from transfer.run.finalize import finalizing
from transfer.run.follow import Rounds, Unusual
from transfer.run.order import Order
from transfer.safety.reasons import still_writing


def cut_over(context: Context, order: Order, reached: Phase) -> list[Difference]:
    with context.session(write=False) as (_, ledger):
        books = ledger.books()
    if not (books and books.watermark and books.watermark.released):
        attempt(context, order, reached)
        # A feed may name a write again in the round after it, which would look like a new one.
        with suppress(Unusual):
            if context.selection.capture is Capture.LOG and Rounds(context).run():
                attempt(context, order, Phase.CATCH_UP)
        _prove_and_mark(context, order)
    failpoint("release")
    context.feed.release()
    if context.journal:
        context.journal.cut_over()
    return []


def _prove_and_mark(context: Context, order: Order) -> None:
    context.enter("quiet")
    context.control.wait(order.quiet_seconds)
    _require_quiet(context)
    context.close_feed()
    context.enter(Phase.FINALIZE)
    with context.session(write=True) as (session, ledger):
        with finalizing(context, session, ledger, current_books(context, ledger), links=True):
            context.enter(Phase.VERIFY)
        books = current_books(context, ledger)
    with context.session(write=False) as (session, _):
        differences = compare_all(context, session, books)
    context.release_view()
    _require_quiet(context)
    if any(differences):
        if books.selection.capture is Capture.WATERMARK:
            raise still_writing([f"{each.name}: {each}" for each in differences if each])
        raise Differs(context.job.name, differences)
    with context.session(write=True) as (_, ledger), ledger.fenced(books.epoch):
        ledger.release()


def _require_quiet(context: Context) -> None:
    """A column cannot tell. There it is the comparison of every row that shows a write."""
    assert context.books
    if writers := _writers(context, context.books):
        raise still_writing(writers)
    try:
        if context.selection.capture is Capture.LOG and Rounds(context).run():
            last = context.control.last_transaction
            raise still_writing(
                [f"the latest transaction was {last}"] if last else ["rows changed"]
            )
    except Unusual:
        raise still_writing(["its tables were altered"]) from None


def _writers(context: Context, books: Books) -> list[str]:
    view: View = context.open_view(chooser(books), None)
    try:
        return view.writers() if isinstance(view, Watched) else []
    finally:
        context.release_view()

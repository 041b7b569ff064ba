"""The end of a migration. The feed goes last, so until then it can be run again."""

from contextlib import suppress
from dataclasses import replace

from transfer.capture import quiet
from transfer.capture.follow import Rounds, SchemaChanged
from transfer.compare.difference import Difference, Differs
from transfer.failpoints import failpoint
from transfer.model.plan import Capture, Phase
from transfer.phases.finalize import finalizing
from transfer.resuming.compare_all import compare_all
from transfer.run.attempt import attempt, current_state
from transfer.runtime.recorder import Context
from transfer.runtime.request import Request
from transfer.safety.reasons import still_writing


def cut_over(context: Context, order: Request, reached: Phase) -> list[Difference]:
    with context.session(write=False) as (_, ledger):
        state = ledger.state()
    if not (state and state.watermark and state.watermark.released):
        attempt(context, order, reached)
        # A feed may name a write again in the round after it, which would look like a new one.
        with suppress(SchemaChanged):
            if context.selection.capture is Capture.LOG and Rounds(context).run():
                attempt(context, order, Phase.CATCH_UP)
        _prove_and_mark(context, order)
    failpoint("release")
    context.feed.release()
    if context.journal:
        context.journal.cut_over()
    return []


def _prove_and_mark(context: Context, order: Request) -> None:
    """No row is written from here on, since the foreign keys that are built would fire."""
    assert context.state
    logged = context.selection.capture is Capture.LOG
    context.enter("quiet")
    context.control.wait(order.quiet_seconds)
    (quiet.require_quiet_log if logged else quiet.require_no_writers)(context, context.state)
    context.close_feed()
    context.enter(Phase.FINALIZE)
    with context.session(write=True) as (session, ledger):
        with finalizing(context, session, ledger, current_state(context, ledger), links=True):
            context.enter(Phase.VERIFY)
        state = current_state(context, ledger)
    with context.session(write=False) as (session, _):
        differences = compare_all(context, session, state)
    assert context.snapshot
    if logged:
        quiet.require_quiet_log(context, state)
        if any(differences):
            raise Differs(context.job.name, differences)
    elif any(differences):
        # The attempt has just compared every table, so these are new writes.
        raise still_writing([f"{each.name}: {each}" for each in differences if each])
    else:
        newest = quiet.newest_rows(context, context.snapshot, state)
        quiet.require_unchanged(context, replace(state, evidence=context.snapshot.evidence), newest)
    with context.session(write=True) as (_, ledger), ledger.fenced(state.epoch):
        ledger.release()

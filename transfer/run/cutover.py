"""The end of a migration. The feed is released last, so until then a cutover can be run again."""

from contextlib import suppress

from transfer.capture.follow import Follower, SchemaChanged
from transfer.capture.quiet import QuietCheck
from transfer.compare.difference import Difference, Differs
from transfer.failpoints import failpoint
from transfer.model.plan import Capture, Phase
from transfer.phases.finalize import finalizing
from transfer.resuming.compare_all import compare_all
from transfer.run.attempt import attempt
from transfer.run.resources import Resources
from transfer.runtime.request import Request
from transfer.safety.reasons import still_writing


def cut_over(resources: Resources, request: Request, reached: Phase) -> list[Difference]:
    state = resources.target.read_ledger()
    if not (state and state.is_cut_over):
        attempt(resources, request, reached)
        # A log may name a write again in the next round, where it would look like a new write.
        with suppress(SchemaChanged):
            has_log = resources.config.selection.capture is Capture.LOG
            if has_log and Follower(*resources).run_round():
                attempt(resources, request, Phase.CATCH_UP)
        _prove_and_mark(resources, request.quiet_seconds)
    failpoint("release")
    resources.feed.engine.release()
    resources.recorder.attempt.cut_over()
    return []


def _prove_and_mark(resources: Resources, quiet_seconds: float) -> None:
    """No row is written from here on, since the foreign keys that are built would fire."""
    config, recorder, source, feed, target = resources
    assert recorder.state
    has_log = config.selection.capture is Capture.LOG
    quiet = QuietCheck(config, source, feed, target)
    recorder.enter("quiet")
    recorder.control.wait(quiet_seconds)
    if has_log:
        quiet.require_quiet_log(recorder.state)
    else:
        quiet.require_no_writers(recorder.state)
    feed.close()

    recorder.enter(Phase.FINALIZE)
    with target.session(write=True) as (session, ledger):
        with finalizing(target, session, ledger, target.current_state(ledger), cutover=True):
            recorder.enter(Phase.VERIFY)
        state = target.current_state(ledger)
    with target.session(write=False) as (session, _):
        differences = compare_all(config, recorder, source, target, session, state)

    assert source.snapshot
    if has_log:
        quiet.require_quiet_log(state)
        if any(differences):
            raise Differs(config.job.name, differences)
    elif any(differences):
        # The attempt has just compared every table, so these are new writes.
        raise still_writing([f"{each.name}: {each}" for each in differences if each])
    else:
        quiet.require_unchanged_since(source.snapshot, state)
    with target.session(write=True) as (_, ledger), ledger.fenced(state.epoch):
        ledger.release()

"""The tracking store, queue and journal, driven at random beside a model of a job's states."""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import make_url

from trackingdb.database import now
from trackingdb.errors import TrackingError
from trackingdb.queue import Queue
from trackingdb.recorder import AttemptRecorder
from trackingdb.states import State
from trackingdb.store import Store

# Spelled out, so that the model does not lean on the product's own table of states.
LIVE = {"running", "following", "paused"}
AT_REST = {"created", "stopped", "crashed", "failed", "completed"}
DESCRIBED = {"definition": {"settings": {}}, "source": "a", "target": "b"}


@dataclass
class Job:
    name: str
    state: str = "created"
    settled: str = "created"
    journal: AttemptRecorder | None = None
    lock: ExitStack = field(default_factory=ExitStack)
    unlocked: AttemptRecorder | None = None
    """A runner that is still alive, and has lost its lock."""
    replaced: AttemptRecorder | None = None

    def become(self, state):
        self.state = state
        self.settled = state if state in AT_REST else self.settled

    def seen_without_a_runner(self, queued):
        if self.state in LIVE or (self.state not in AT_REST and not queued):
            self.become("crashed")


def for_a_job(condition, **arguments):
    """A rule for one of the jobs that meet the condition."""

    def decorate(step):
        def chosen(machine, pick, **values):
            fit = [job for job in machine.jobs if condition(job)]
            step(machine, fit[pick % len(fit)], **values)

        chosen.__name__ = step.__name__
        possible = precondition(lambda machine: any(map(condition, machine.jobs)))
        return possible(rule(pick=st.integers(0, 1), **arguments)(chosen))

    return decorate


def running(*states):
    return lambda job: job.journal and job.state in states


class Jobs(RuleBasedStateMachine):
    def __init__(self, file, visited):
        super().__init__()
        self.store, self.visited = Store(make_url(f"sqlite:///{file}")), visited
        self.queue, self.jobs = Queue(self.store), [Job("a"), Job("b")]
        self.line, self.placed = [], set()
        for job in self.jobs:
            self.store.begin_run(job.name, "plan", State.CREATED, now(), **DESCRIBED)

    def teardown(self):
        for job in self.jobs:
            job.lock.close()
        self.store.close()

    def _joins(self, job, joined):
        assert joined == (job.state in AT_REST and job.name not in self.line)
        if joined:
            self.line.append(job.name)
            job.become("waiting")

    @for_a_job(lambda job: not job.unlocked)
    def submit(self, job):
        self._joins(job, self.queue.submit(job.name, "resume", {}))

    @for_a_job(lambda job: not job.unlocked)
    def two_services_see_one_tick(self, job):
        last = self.store.job(job.name).last_tick
        due = (last or now()) + timedelta(hours=1)
        fired = self.queue.tick(job.name, "sync", last, due)
        self._joins(job, fired)
        if fired:
            self.leave(0 if job is self.jobs[0] else 1)
            assert not self.queue.tick(job.name, "sync", last, due)

    @precondition(lambda self: self.line)
    @rule()
    def give_the_only_place(self):
        free = not self.placed
        assert self.queue.take_slot(self.queue.entry(self.line[-1]), 1, ticket="t") == free
        self.placed |= {self.line[-1]} if free else set()

    @rule(pick=st.integers(0, 1))
    def leave(self, pick):
        job = self.jobs[pick]
        assert self.queue.leave(job.name, "withdrawn") == (job.name in self.line)
        if job.name in self.line:
            self.line.remove(job.name)
            self.placed.discard(job.name)
            if job.state in ("waiting", "parked"):
                job.become(job.settled)

    @for_a_job(lambda job: not job.journal)
    def begin_an_attempt(self, job):
        assert job.lock.enter_context(self.store.hold(job.name))
        job.seen_without_a_runner(job.name in self.line)
        job.journal = AttemptRecorder(self.store, self.store.latest_run(job.name), "resume")
        job.replaced, job.unlocked = job.unlocked or job.replaced, None
        job.become("running")

    @for_a_job(running("running"))
    def follow(self, job):
        job.journal.set_state(State.FOLLOWING, "all is loaded")
        job.become("following")

    @for_a_job(running("running", "following"))
    def pause(self, job):
        job.journal.pause()
        job.become("paused")

    @for_a_job(running("paused"))
    def wake(self, job):
        job.journal.wake(State.RUNNING)
        job.become("running")

    @for_a_job(running(*LIVE), state=st.sampled_from(["completed", "parked", "stopped", "failed"]))
    def end(self, job, state):
        if state in ("completed", "parked") and job.state != "running":
            with pytest.raises(TrackingError, match=f"cannot become {state}"):
                job.journal.end(State(state), "ended")
            return
        job.journal.end(State(state), "ended")
        job.become(state)
        self._let_go(job)

    @for_a_job(running("running"))
    def be_refused(self, job):
        job.journal.withdraw(State(job.journal.record.settled), "refused")
        job.become(job.settled)
        # The attempt is forgotten, so it has replaced nobody.
        job.replaced = None
        self._let_go(job)

    @for_a_job(running(*LIVE), survives=st.booleans())
    def lose_the_lock(self, job, survives):
        job.unlocked = job.journal if survives and job.state == "running" else None
        self._let_go(job)

    def _let_go(self, job):
        job.lock.close()
        job.journal = None

    @for_a_job(lambda job: job.unlocked)
    def complete_without_the_lock(self, job):
        job.unlocked.end(State.COMPLETED, "ended")
        job.unlocked = None
        job.become("completed")

    @for_a_job(lambda job: job.replaced)
    def a_replaced_runner_speaks(self, job):
        job.replaced.end(State.FAILED, "too late")
        job.replaced = None

    @for_a_job(lambda job: True)
    def look(self, job):
        assert self.store.is_held(job.name) == bool(job.journal)
        if not job.journal:
            job.seen_without_a_runner(job.name in self.line)

    @invariant()
    def the_store_agrees_with_the_model(self):
        stored = {run.job: (run.state, run.settled) for _, run in self.store.overview()}
        assert stored == {job.name: (job.state, job.settled) for job in self.jobs}
        entries = [(entry.job, entry.placed) for entry in self.queue.entries()]
        assert entries == [(name, name in self.placed) for name in self.line]
        self.visited.update(job.state for job in self.jobs)

    @invariant()
    def the_history_leads_to_the_state(self):
        reached = {job.name: "" for job in self.jobs}
        for change in self.store.transitions_after(0):
            assert change["old"] == reached[change["job"]]
            reached[change["job"]] = change["new"]
        assert reached == {job.name: job.state for job in self.jobs}


def test_the_tracking_database_follows_the_model_through_every_state(tmp_path):
    Store(make_url(f"sqlite:///{tmp_path}/empty")).close()
    numbers, visited = count(), set()

    def machine():
        return Jobs(shutil.copy(tmp_path / "empty", tmp_path / str(next(numbers))), visited)

    run_state_machine_as_test(machine, settings=settings(max_examples=15, stateful_step_count=40))
    assert visited == set(State)

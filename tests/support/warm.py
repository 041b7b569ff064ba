"""Imported by the process that commands are forked from, so that none repeats this work."""

import gc
from contextlib import closing
from tempfile import TemporaryDirectory

from sqlalchemy import URL

from trackingdb.database import now
from trackingdb.recorder import AttemptRecorder
from trackingdb.states import State
from trackingdb.store import Store
from transfer.job.definition import define
from transfer.reports.status import status

job = define({"name": "warm", "from": "a.sqlite", "to": "b.sqlite", "map": {"t": {"to": "u"}}})
with (
    TemporaryDirectory() as folder,
    closing(Store(URL.create("sqlite", database=f"{folder}/tracking"))) as store,
):
    run = store.begin_run(job.name, "plan", State.RUNNING, now(), **job.described())
    journal = AttemptRecorder(store, run, "start")
    journal.begin_phase("load", of_run=True)
    journal.end(State.COMPLETED, "")
    status(store, job.name)
gc.freeze()

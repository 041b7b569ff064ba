from dataclasses import replace

import pytest

from transfer.model.plan import Locking, RowTotals, Selection
from transfer.model.tables import TableName
from transfer.safety.evidence import Observed, Recorded, SourceEvidence, TableEvidence, TargetState
from transfer.safety.verdict import judge

NAME = TableName("dbo", "orders")
TABLE = TableEvidence(NAME, ("id int",), ("id",), updated="14:05")
THEN = SourceEvidence("view 1", "server", (TABLE,), position=100, started="Monday")
TARGETS = (TargetState(NAME, ("id int",), RowTotals(5, 9)),)
SELECTION = Selection((), (), Locking.SNAPSHOT)


def verdict(loading=True, **changes):
    now = replace(THEN, **{"view": "view 2", **changes})
    reasons = judge(Recorded(SELECTION, THEN, TARGETS, loading), Observed(SELECTION, now, TARGETS))
    return [(reason.code, reason.repairable) for reason in reasons]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"position": 101}, []),
        ({"position": None}, []),
        ({"position": 99}, [("source-replaced", False)]),
        ({"identity": "other"}, [("source-replaced", False)]),
        ({"started": "Tuesday"}, [("source-restarted", True)]),
        ({"tables": (replace(TABLE, updated="15:40"),)}, [("source-changed", True)]),
        ({"tables": (replace(TABLE, updated="15:40"),), "loading": False}, []),
        ({"tables": (replace(TABLE, layout="rewritten"),)}, []),
        ({"tables": (replace(TABLE, key=()),)}, [("schema-changed", False)]),
        ({"tables": (replace(TABLE, shape=("id bigint",)),)}, [("schema-changed", False)]),
        ({"tables": ()}, [("schema-changed", False)]),
    ],
)
def test_source_evidence(changes, expected):
    assert verdict(**changes) == expected

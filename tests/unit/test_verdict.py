from dataclasses import replace

import pytest

from transfer.model.tables import TableName
from transfer.safety.evidence import SourceEvidence, TableEvidence
from transfer.safety.verdict import judge_source

NAME = TableName("dbo", "orders")
TABLE = TableEvidence(NAME, ("id int",), ("id",), updated="14:05")
THEN = SourceEvidence("view 1", "server", (TABLE,), position=100, started="Monday")


def verdict(loading=True, **changes):
    now = replace(THEN, **{"view": "view 2", **changes})
    reasons = judge_source(THEN, now, loading, None)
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

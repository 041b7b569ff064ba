"""The check of every batch by Microsoft's parser."""

import subprocess
import sys
from pathlib import Path

import pytest

# The simulator runs both. The first is PostgreSQL's, and the second came with SQL Server 2017.
NOT_IN_2016 = ["SELECT 1 AS n LIMIT 1", "CREATE TABLE person (n int) AS NODE"]


@pytest.mark.parametrize("batch", NOT_IN_2016)
def test_a_batch_that_only_the_simulator_takes_is_rejected(mssql, batch):
    grammar = mssql.simulator.grammar
    mssql.run(batch, "SELECT 2")
    [why] = grammar.rejected()
    assert "Incorrect syntax" in why
    assert batch in why


def test_a_rejected_batch_fails_the_test_that_sent_it(mssql, tmp_path):
    assert mssql.simulator
    test = tmp_path / "test_sends.py"
    test.write_text(f"def test_it(mssql):\n    assert mssql.one({NOT_IN_2016[0]!r}) == 1\n")
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-p", "no:cacheprovider"]
    root = Path(__file__).parents[2]
    ended = subprocess.run([*command, test], cwd=root, capture_output=True, text=True, check=False)
    assert ended.returncode == 1
    assert "1 passed, 1 error" in ended.stdout
    assert "Microsoft's parser rejects" in ended.stdout

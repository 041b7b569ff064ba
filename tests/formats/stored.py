"""A job's whole state as a folder: job.json, and beside it the Parquet files that it had written."""

import json
import re
import shutil

from tests.formats import cases, dumps, servers


def _ledger_of(case, target):
    """The engine and the database that hold it."""
    if case.target == "parquet":
        return "sqlite", dumps.sqlite_at(target.path / "_transfer_ledger.sqlite")
    return case.target, target


def _file_folders(case, transfer, target):
    found = {"staging": transfer.home / "staging"}
    if case.target == "parquet":
        found["target"] = target.path
    return found


def _one_row_a_line(value, indent=""):
    if isinstance(value, list):
        lines, ends = [json.dumps(each, default=str) for each in value], "[]"
    elif isinstance(value, dict):
        lines = [f'"{k}": {_one_row_a_line(v, indent + " ")}' for k, v in value.items()]
        ends = "{}"
    else:
        return json.dumps(value)
    return ends[0] + ",".join(f"\n{indent} {line}" for line in lines) + f"\n{indent}{ends[1]}"


def save(folder, case, transfer, source, target, statements):
    tracking = dumps.dump("sqlite", dumps.sqlite_at(transfer.home / "tracking.sqlite"))
    state = {
        "job": (transfer.folder / "job.toml").read_text(),
        "source": statements,
        "target": dumps.dump(*_ledger_of(case, target)),
        "tracking": tracking["tables"],
    }
    text = _one_row_a_line(state)
    for name, value in servers.names(case, source, target, transfer.folder).items():
        text = text.replace(value, name)
    text = re.sub(r"process \d+ on [\w.-]+", "process 1 on elsewhere", text)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "job.json").write_text(text + "\n")
    (folder.parent / "tracking.json").write_text(_one_row_a_line(tracking["schema"]) + "\n")
    for name, place in _file_folders(case, transfer, target).items():
        for file in place.rglob("*.parquet"):
            copy = folder / name / file.relative_to(place)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def restore(folder, case, transfer, source, target):
    """Returns the rows of the target and its ledger, as they were stored."""
    text = (folder / "job.json").read_text()
    schema_and_rows, later = json.loads(text)["source"]
    source.run(*schema_and_rows)
    cases.enable_feed(case, source)
    for statement in later:
        source.run(statement)
    for name, value in servers.names(case, source, target, transfer.folder).items():
        text = text.replace(name, value)
    state = json.loads(text)
    servers.bring_here(case, source, state["target"]["tables"])

    transfer.home.mkdir(mode=0o700)
    (transfer.folder / "job.toml").write_text(state["job"])
    for name, place in _file_folders(case, transfer, target).items():
        if (folder / name).exists():
            shutil.copytree(folder / name, place)
    dumps.restore(*_ledger_of(case, target), state["target"])
    schema = json.loads((folder.parent / "tracking.json").read_text())
    tracking = dumps.sqlite_at(transfer.home / "tracking.sqlite")
    dumps.restore("sqlite", tracking, {"schema": schema, "tables": state["tracking"]})
    return state["target"]["tables"]

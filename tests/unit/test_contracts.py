"""A mistake in what an engine declares fails at import, or in the type checker."""

from importlib.metadata import EntryPoint, EntryPoints, entry_points
from types import SimpleNamespace

import pytest
from mypy import api as mypy

from transfer.engines import contracts, registry
from transfer.engines.contracts.feed import Feed, HasLog, ListsWriters, RetainsLog
from transfer.engines.contracts.source import Snapshot, Source
from transfer.engines.contracts.target import Target
from transfer.errors import BadUsage

REQUIRED = {
    Source: "__init__ open_snapshot",
    Snapshot: "describe split reader close",
    Target: "__init__ connect evict",
    Feed: "check_requirements read close",
}


def define(base, methods="", **attributes):
    [required] = [names for contract, names in REQUIRED.items() if issubclass(base, contract)]
    members = dict.fromkeys(f"{required} {methods}".split(), lambda self: None)
    return type("Mine", (base,), members | attributes)


@pytest.mark.parametrize(
    ("base", "methods", "attributes", "complaint"),
    [
        (ListsWriters, "", {}, "does not implement writers"),
        (ListsWriters, "writer", {}, "does not implement writers"),
        (RetainsLog, "held_bytes manual_cleanup_sql release", {}, "not implement acknowledge"),
        (Snapshot, "writers", {}, "has writers, but does not inherit ListsWriters"),
        (Source, "feed", {}, "has feed, but does not inherit HasLog"),
        (Target, "console", {}, "has console, but does not inherit RunsScripts"),
        (Snapshot, "writer", {}, "misspelling of writers"),
        (Snapshot, "unchnaged", {}, "misspelling of unchanged"),
        (Snapshot, "", {"any_byte": property(bool)}, "misspelling of any_bytes"),
        (Source, "", {"always_stage": True}, "misspelling of always_staged"),
        (Source, "", {"locking": {}}, "sets locking, which none of its contracts has"),
        (Source, "", {"on_server": True}, "sets on_server, which none of its contracts has"),
        (Target, "", {"on_sever": True}, "misspelling of on_server"),
    ],
)
def test_a_mistake_fails_when_the_class_is_defined(base, methods, attributes, complaint):
    with pytest.raises(TypeError, match=complaint):
        define(base, methods, **attributes)


def test_an_engine_may_have_members_of_its_own():
    source = define(HasLog, "feed vacuum", always_staged=True, _tries=3)()
    assert isinstance(source, HasLog) and source.always_staged


def test_the_defaults_claim_nothing():
    snapshot = define(Snapshot)()
    assert not snapshot.unchanged(None, [], 0, None) and not snapshot.alive()
    assert define(Feed)().has_changes()
    assert not define(Target).on_server


@pytest.mark.parametrize(("group", "base"), [("sources", Source), ("targets", Target)])
def test_every_installed_engine_inherits_its_contract(group, base):
    engines = [each.load() for each in entry_points(group=f"transfer.{group}")]
    assert engines and all(issubclass(engine, base) for engine in engines)


def test_an_engine_that_declares_nothing_is_turned_away(monkeypatch):
    plain = EntryPoint("plain", "builtins:dict", "transfer.sources")
    monkeypatch.setattr(registry, "entry_points", lambda group: EntryPoints([plain]))
    with pytest.raises(BadUsage, match="plain:// does not inherit Source"):
        registry.source_for(SimpleNamespace(engine="plain", role="source"), None)


MISTYPED = """
from transfer.engines.contracts.feed import HasLog
from transfer.engines.contracts.source import Choose, SharesSnapshot, Snapshot
from transfer.model.plan import Locking

class Logged(HasLog):
    def open_snapshot(self, choose: Choose, locking: Locking) -> Snapshot:
        raise NotImplementedError

class Shared(SharesSnapshot):
    def open_snapshot(self, choose: Choose, locking: Locking) -> Snapshot:
        raise NotImplementedError
"""


def test_the_type_checker_knows_which_snapshot_a_capability_needs(tmp_path):
    (mistyped := tmp_path / "mistyped.py").write_text(MISTYPED)
    only_these = ["--config-file=", "--follow-imports=skip", f"--cache-dir={tmp_path}"]
    report, _, _ = mypy.run([*only_these, str(mistyped), *contracts.__path__])
    assert 'incompatible with return type "KeyLookup"' in report
    assert 'incompatible with return type "ExportsSnapshot"' in report

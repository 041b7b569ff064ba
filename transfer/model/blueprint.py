"""The digest of a source table's indexes, constraints, defaults and comments.

Ledgers store it, and `--clear-target` makes a table anew when it differs. So the text that is hashed
is spelled out here, and must stay as it is whatever the classes and their fields come to be called.
"""

from collections.abc import Iterable
from hashlib import sha256

from transfer.model.structure import Check, Comment, Default, ForeignKey, Index, Structure


def blueprint(structure: Structure) -> str:
    text = (
        f"Structure(indexes={_sequence(map(_index, structure.indexes))},"
        f" foreign_keys={_sequence(map(_foreign_key, structure.foreign_keys))},"
        f" checks={_sequence(map(_check, structure.checks))},"
        f" defaults={_sequence(map(_default, structure.defaults))}, counters=(),"
        f" comments={_sequence(map(_comment, structure.comments))}, left_behind=())"
    )
    return sha256(text.encode()).hexdigest()


def _sequence(items: Iterable[str]) -> str:
    listed = list(items)
    return f"({listed[0]},)" if len(listed) == 1 else f"({', '.join(listed)})"


def _index(index: Index) -> str:
    return (
        f"Index(name={index.name!r}, columns={index.columns!r}, unique={index.unique!r},"
        f" constraint={index.constraint!r}, plain={index.plain!r},"
        f" descending={index.descending!r}, native={index.native!r})"
    )


def _foreign_key(key: ForeignKey) -> str:
    return (
        f"ForeignKey(name={key.name!r}, columns={key.columns!r}, parent_schema={key.parent_schema!r},"
        f" parent={key.parent!r}, parent_columns={key.parent_columns!r},"
        f" on_delete={key.on_delete!r}, on_update={key.on_update!r}, native={key.native!r})"
    )


def _check(check: Check) -> str:
    comparisons = _sequence(
        f"Comparison(column={each.column!r}, operator={each.operator!r}, number={each.number!r})"
        for each in check.comparisons
    )
    return (
        f"Check(name={check.name!r}, columns={check.columns!r}, native={check.native!r},"
        f" comparisons={comparisons})"
    )


def _default(default: Default) -> str:
    clock = None
    if default.clock:
        value = default.clock.value
        clock = f"<Clock.{value.upper().replace('-', '_')}: {value!r}>"
    return (
        f"Default(column={default.column!r}, native={default.native!r},"
        f" constant={default.constant!r}, clock={clock})"
    )


def _comment(comment: Comment) -> str:
    return f"Comment(column={comment.column!r}, text={comment.text!r})"

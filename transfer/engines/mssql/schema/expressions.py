"""Whether an expression from the catalog would mean the same in another database."""

import re
from collections.abc import Mapping, Sequence

from transfer.engines.mssql import types
from transfer.model.tables import Column

_LITERAL = r"N?'(?:[^']|'')*'"
_NAME = r"\[(?:[^\]]|\]\])*\]"
_TEXT_FUNCTIONS = {
    *("coalesce", "concat", "isnull", "left", "lower", "ltrim"),
    *("replace", "right", "rtrim", "substring", "upper"),
}


def _skeleton(sql: str) -> str:
    """Reduce every name in brackets to [], and every string to ''."""
    return re.sub(f"{_NAME}|{_LITERAL}", lambda found: "[]" if found[0][0] == "[" else "''", sql)


def names(sql: str) -> list[str]:
    """The catalog puts every column's name in brackets."""
    found = re.findall(f"{_NAME}|{_LITERAL}", sql)
    return [each[1:-1].replace("]]", "]") for each in found if each[0] == "["]


def is_self_contained(sql: str) -> bool:
    """Functions and sequences of the user's own are not copied."""
    return not re.search(r"(?i)\.\[\]\(|NEXT VALUE FOR", _skeleton(sql))


def only_skips_nulls(condition: str, columns: Sequence[str]) -> bool:
    """Tell whether an index's filter leaves out just rows with a NULL in one of these columns."""
    test = r"\[\] IS NOT NULL"
    bare = re.sub(r"[()]", "", _skeleton(condition))
    return bool(re.fullmatch(f"{test}( AND {test})*", bare)) and {*names(condition)} <= {*columns}


def keeps_type(sql: str, computed: str, columns: Mapping[str, Column]) -> bool:
    """A computed column's type is inferred, so it must follow from columns that keep theirs."""
    result, used = columns[computed], [columns[name] for name in names(sql) if name in columns]
    if any(column.native != column.declared for column in (result, *used)):
        return False
    if not (collation := types.of(result).collation):
        return True
    # Text that is made from anything but text takes the collation of whichever database it is in.
    words = set(re.findall(r"[a-z_]+", _skeleton(sql).lower()))
    return words <= _TEXT_FUNCTIONS and {types.of(c).collation for c in used} == {collation}

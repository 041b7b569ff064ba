"""A table as the job's mapping has it: its columns, key and filter. Names are still the source's."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from transfer.engines.meanings import mentioned
from transfer.errors import BadUsage
from transfer.model.mapping import Mapping, Policy
from transfer.model.tables import Column, Table
from transfer.model.types import TEXT, DataType, Kind, named_type
from transfer.shaping.expressions import analyse

_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/""", re.S)
_VOLATILE = re.compile(
    r"\b(now|rand|random|newid|uuid|gen_random_uuid|curdate|curtime|sysdate|today|date|time|datetime|julianday|nextval|unixepoch"
    r"|get(utc)?date|sys(utc)?datetime\w*|(clock|statement|transaction|utc|unix)_timestamp)\s*\(\s*\d*\)"
    r"|\b(current_(date|time|timestamp)|localtime(stamp)?)\b|'(now|today|yesterday|tomorrow)'",
    re.I,
)


@dataclass(frozen=True)
class Mapped:
    table: Table
    inputs: tuple[Column, ...]
    """Source columns that must be read besides: for expressions, and to name a row."""
    rename: dict[str, str]
    types: dict[str, DataType]
    policy: Policy
    source_names: tuple[str, ...]


def mapped(source: Table, mapping: Mapping, policy: Policy) -> Mapped:
    try:
        return _mapped(source, mapping, policy)
    except BadUsage as error:
        raise BadUsage(f"In the mapping of {source.name}, {error.message}.") from None


def _mapped(source: Table, mapping: Mapping, policy: Policy) -> Mapped:
    keep = _names(mapping.columns, source.columns) or [column.name for column in source.columns]
    dropped = _names(mapping.drop, source.columns)
    columns = {name: source.column(name) for name in keep if name not in dropped}
    inputs: dict[str, Column] = {}
    spelled = {column.name.lower(): column.name for column in source.columns}
    for name, sql in mapping.compute.items():
        used, kind, declared = _analysed(name, sql, source.columns)
        inputs |= {column.name: column for column in used}
        # A mask takes its column's place, however its name was capitalised.
        name = name if name in columns else spelled.get(name.lower(), name)
        columns[name] = Column(name, kind, declared, expression=sql)
    if not columns:
        raise BadUsage("no column is left")
    listed = list(columns.values())
    masked = [
        column.name for column in listed if column.expression and column.name in spelled.values()
    ]
    for column in listed:
        if shown := mentioned(column.generated or "", masked):
            raise BadUsage(
                f'"{column.name}" is generated from the masked "{shown[0]}"; drop or compute it too'
            )

    key = tuple(_names(mapping.key, listed)) or source.key
    if not set(key) <= set(columns):
        key = ()
    columns |= {name: replace(columns[name], nullable=False) for name in key}
    types = dict(
        zip(_names(mapping.types, listed), map(_type, mapping.types.values()), strict=True)
    )
    replaced = dict(zip(_names(policy.replace, listed), policy.replace.values(), strict=True))
    if changed := [name for name in key if columns[name].expression or name in replaced]:
        raise BadUsage(f'"{changed[0]}" is in the key, whose values cannot be changed')
    for name, sql in replaced.items():
        if columns[name].type.kind is Kind.BINARY:
            raise BadUsage(f'"{name}" is binary, and only text can be replaced')
        _analysed(name, sql, [replace(columns[name], type=TEXT)])
        columns[name] = replace(columns[name], nullable=True)

    inputs |= {n: source.column(n) for n in source.key if n not in columns or columns[n].expression}
    table = Table(source.name, tuple(columns.values()), key, _filter(mapping.where))
    rename = dict(zip(_names(mapping.rename, listed), mapping.rename.values(), strict=True))
    policy, names = replace(policy, replace=replaced), tuple(c.name for c in source.columns)
    return Mapped(table, tuple(inputs.values()), rename, types, policy, names)


def _names(wanted: Iterable[str], columns: Sequence[Column]) -> list[str]:
    names, found = [column.name for column in columns], []
    for name in wanted:
        matches = [name] if name in names else [n for n in names if n.lower() == name.lower()]
        if len(matches) != 1:
            guess = "".join(f'; did you mean "{n}"' for n in get_close_matches(name, names, 1))
            raise BadUsage(f'there is no column "{name}"{guess}')
        if matches[0] in found:
            raise BadUsage(f'"{name}" is named twice')
        found += matches
    return found


def _analysed(name: str, sql: str, columns: Sequence[Column]) -> tuple[list[Column], DataType, str]:
    try:
        return analyse(sql, columns)
    except BadUsage as error:
        raise BadUsage(f'the expression for "{name}" cannot be used: {error.message}') from None


def _type(name: str) -> DataType:
    try:
        return named_type(name)
    except ValueError as error:
        raise BadUsage(str(error)) from None


def _filter(sql: str | None) -> str | None:
    """In brackets of its own, which it must not be able to leave: chunk bounds are added to it."""
    if sql is None:
        return None
    if found := _VOLATILE.search(sql):
        raise BadUsage(f"the filter uses {found[0]}, which varies; write the value itself")
    bare, depth = _QUOTED.sub(" ", sql), 0
    for character in bare:
        depth += (character == "(") - (character == ")")
        if depth < 0 or character in ";'\"":
            break
    else:
        if depth == 0 and "/*" not in bare:
            return f"(\n{sql}\n)"
    raise BadUsage("the filter must be one condition, with its brackets and quotes closed")

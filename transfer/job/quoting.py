"""Whether an offset in SQL is within quotes, which decides how a variable's value is written there."""

import re

COMMENT, UNCLEAR = "comment", "unclear"

_COMMON = r"""|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/"""
_ESCAPED = r"'(?:[^'\\]|\\.)*'"
# The same text may go to any database, so it is read both as the standard has it and as some do:
# with MySQL's backslashes and # comments, and SQL Server's [names].
_STANDARD = re.compile(rf"(?<=\b[eE]){_ESCAPED}|'[^']*'{_COMMON}", re.S)
_OTHER = re.compile(rf"{_ESCAPED}{_COMMON}|(?<!\S)#(?![>-])[^\n]*|\[\w[\w ]*'[\w ]*\]", re.S)
_DOLLAR_QUOTE = re.compile(r"\$\w*\$(?!\{\w+\})")
_DOLLAR_QUOTED = re.compile(rf"({_DOLLAR_QUOTE.pattern}).*?\1", re.S)


def quotes_at(sql: str, offsets: list[int]) -> list[str]:
    """For each of the ascending offsets: its quote mark, "" outside quotes, COMMENT or UNCLEAR."""
    first, second = _read(_STANDARD, sql, offsets), _read(_OTHER, _balanced(sql), offsets)
    return [one if one == other else UNCLEAR for one, other in zip(first, second, strict=True)]


def dollar_quotes(sql: str) -> set[str]:
    return set(_DOLLAR_QUOTE.findall(sql))


def _balanced(sql: str) -> str:
    """Dollar quotes may hold code, whose own quotes count, or text, where a lone one does not."""

    def blanked(found: re.Match[str]) -> str:
        return found[0].replace("'", " ") if "'" in _STANDARD.sub("", found[0]) else found[0]

    return _DOLLAR_QUOTED.sub(blanked, sql)


def _read(pattern: re.Pattern[str], sql: str, offsets: list[int]) -> list[str]:
    parts, marks = pattern.finditer(sql), []
    part = next(parts, None)
    for offset in offsets:
        while part and part.end() <= offset:
            part = next(parts, None)
        mark = part[0][0] if part and part.start() < offset else ""
        marks.append(COMMENT if mark in ("-", "/", "#") else mark)
    return marks

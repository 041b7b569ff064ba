"""What SQLite keeps only in the text of a CREATE statement."""

import re
from collections.abc import Iterator
from itertools import pairwise

_TOKEN = re.compile(
    r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|\[[^]]*\]|--[^\n]*|/\*.*?(?:\*/|\Z)|[\w$]+|\S""",
    re.S,
)


def tokens(sql: str) -> list[re.Match[str]]:
    return [token for token in _TOKEN.finditer(sql) if not token[0].startswith(("--", "/*"))]


def has(sql: str, *keywords: str) -> bool:
    """Whether these follow each other, outside any name, string or comment."""
    words = tuple(token[0].upper() for token in tokens(sql))
    return any(words[at : at + len(keywords)] == keywords for at in range(len(words)))


def unquoted(token: str) -> str:
    if token[0] in "'\"`":
        return token[1:-1].replace(token[0] * 2, token[0])
    return token[1:-1] if token[0] == "[" else token


def from_bracket(sql: str) -> str | None:
    """Give all from the first bracket on, such as an index's columns and condition."""
    return next((sql[token.start() :] for token in tokens(sql) if token[0] == "("), None)


def bracketed(sql: str, keyword: str) -> Iterator[str]:
    """Give what is inside the brackets after each use of the keyword."""
    for token, bracket in pairwise(tokens(sql)):
        if token[0].upper() == keyword and bracket[0] == "(":
            yield ",".join(items(sql[bracket.start() :]))


def items(sql: str) -> list[str]:
    """Split the list inside the first brackets. In a table's, the columns come first and in order."""
    found, depth, start = [], 0, 0
    for token in tokens(sql):
        if depth == 1 and token[0] in (",", ")"):
            found.append(sql[start : token.start()])
            if token[0] == ")":
                break
        if (depth, token[0]) in ((0, "("), (1, ",")):
            start = token.end()
        depth += (token[0] == "(") - (token[0] == ")")
    return found


def _after(column: str, keyword: str) -> re.Match[str] | None:
    """Find the token after the last use of the keyword that is in no brackets."""
    found, depth = None, 0
    for token, following in pairwise(tokens(column)):
        depth += (token[0] == "(") - (token[0] == ")")
        if not depth and token[0].upper() == keyword:
            found = following
    return found


def collation(column: str) -> str | None:
    """`column` is one of a table's `items`."""
    return unquoted(name[0]) if (name := _after(column, "COLLATE")) else None


def generation(column: str) -> str:
    """`column` is the item of a generated column."""
    bracket = _after(column, "AS")
    assert bracket
    return f"AS ({','.join(items(column[bracket.start() :]))})"

"""Putting text on the screen. Names and messages come from databases, so none is ever markup."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from textwrap import TextWrapper

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

out = Console(highlight=False, soft_wrap=True)
err = Console(highlight=False, soft_wrap=True, stderr=True)

_arrays: list[list[object]] = []
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
# An error may echo a mistyped command line, with its passwords.
_PASSWORD = re.compile(r"(://[^:/\s]*:)\S*(?=@)|(\b(?:password|pwd)=)[^&;\s]*", re.I)


def hide_passwords(text: str) -> str:
    return _PASSWORD.sub(lambda found: f"{found[1] or found[2]}***", text)


def plain(text: str, style: str = "") -> Text:
    return Text(_CONTROL.sub(lambda found: repr(found[0])[1:-1], text), style)


def say(text: str = "", style: str = "") -> None:
    out.print(plain(text, style))


def say_wrapped(text: str, style: str = "", first: str = "  ", rest: str = "    ") -> None:
    wrapper = TextWrapper(80, first, rest, break_long_words=False, break_on_hyphens=False)
    say(wrapper.fill(text), style)


def warn(text: str, style: str = "") -> None:
    err.print(plain(hide_passwords(text), style))


def log_line(text: str) -> None:
    # A service must keep running when its output has been closed.
    with suppress(OSError, SystemExit):
        warn(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {text}")


@contextmanager
def json_array() -> Iterator[None]:
    """Gather the documents of several jobs, so that a command still prints only one."""
    _arrays.append([])
    try:
        yield
    finally:
        print_json(_arrays.pop())


def print_json(document: object) -> None:
    if _arrays:
        _arrays[-1].append(document)
        return
    sys.stdout.write(json.dumps(document, indent=2) + "\n")


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)
) -> None:
    """Columns are right-aligned unless in `left`. Nothing is cut to fit, so it can be piped."""
    lines = [[plain(cell.replace("\n", "\\n")).plain for cell in row] for row in (header, *rows)]
    # One long name should not push every row past the edge of the screen.
    widths = [min(max(map(cell_len, column)), 36) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = []
        for index, cell in enumerate(line):
            padding = " " * (widths[index] - cell_len(cell))
            cells.append(cell + padding if index in left else padding + cell)
        say(("  " + "   ".join(cells)).rstrip(), "" if number else "dim")

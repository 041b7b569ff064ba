"""Filling ${NAME} from a job's variable set. A secret is looked up only where it will not be stored."""

import os
import re
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from trackingdb.variables import Stored, read_sets
from transfer.errors import BadUsage
from transfer.job.file import user_path
from transfer.job.home import open_store
from transfer.job.urls import VARIABLE, without_password

# These are filled each time they are used, and stored as they were written.
_LATER = (
    "name",
    "from",
    "to",
    "variable_set",
    "before",
    "after",
    "park_until",
    "on_complete",
    "on_failure",
    "on_refusal",
)
_SQL = ("where", "compute", "replace")
_SQL_PARTS = re.compile(r"""('[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/)""", re.S)
_SECRET_NAME = re.compile(
    r"passw|(^|_)(pass|pwd|pw|secret|token|credentials?|(api|access|private)_?key)($|_)", re.I
)


@dataclass(frozen=True)
class Variables:
    group: str | None = None
    stored: Stored = field(default_factory=dict)

    @classmethod
    def load(cls, group: object) -> "Variables":
        if not isinstance(group, str):
            return cls()
        with closing(open_store()) as store:
            sets = read_sets(store)
        return cls(group, sets[known_set(group, sets)])

    def get(self, name: str) -> str | None:
        """From the set, or else the environment."""
        kind, value = self.stored.get(name, ("env", name))
        if kind == "file":
            try:
                return Path(value).read_text("utf-8-sig").rstrip("\r\n")
            except (OSError, UnicodeDecodeError):
                raise BadUsage(f"${{{name}}} is kept in {value}, which cannot be read.") from None
        if kind == "env" and name in self.stored and value not in os.environ:
            raise BadUsage(f"${{{name}}} is kept in the environment's {value}, which is not set.")
        return os.environ.get(value) if kind == "env" else value

    def has_secret(self, text: str) -> bool:
        return any(self.stored.get(name, ("",))[0] != "value" for name in VARIABLE.findall(text))

    @property
    def environment(self) -> dict[str, str]:
        """For a command, whose arguments others could see. A secret that is missing is left out."""
        found = {}
        for name in self.stored:
            with suppress(BadUsage):
                found[name] = self.get(name) or ""
        return found

    def _required(self, name: str, secrets: bool) -> str:
        if not secrets and self.stored.get(name, ("",))[0] in ("env", "file"):
            raise BadUsage(
                f"${{{name}}} is a secret, which this part of a job would store or show."
            )
        if (secrets or name in self.stored) and (value := self.get(name)) is not None:
            return value
        where = f'in the variable set "{self.group}"' if self.group else "set"
        raise BadUsage(f"The job uses ${{{name}}}, which is not {where}.")

    def text(self, text: str, secrets: bool = True) -> str:
        return VARIABLE.sub(lambda found: self._required(found[1], secrets), text)

    def sql(self, text: str, secrets: bool = True) -> str:
        """A value stays one value: it is escaped within quotes, and outside them must be one word.

        $${NAME} stands for the text ${NAME} itself.
        """

        def filled(part: str, mark: str) -> str:
            def value(found: re.Match[str]) -> str:
                given = self._required(found[1], secrets)
                if mark and "\\" in given:
                    raise BadUsage(
                        f"{found[0]} holds a backslash, which databases read differently."
                    )
                if not mark and not re.fullmatch(r"-?[\w.]+", given):
                    raise BadUsage(f"{found[0]} is not one word or number, so put it in 'quotes'.")
                # After a minus sign, a second would begin a comment.
                return given.replace(mark, mark * 2) if mark else " " * (given[0] == "-") + given

            return "${".join(VARIABLE.sub(value, piece) for piece in part.split("$${"))

        parts = enumerate(_SQL_PARTS.split(text))
        return "".join(
            part if odd % 2 and part[0] in "-/" else filled(part, part[:1] * (odd % 2))
            for odd, part in parts
        )

    def settings(self, values: Mapping[str, Any]) -> dict[str, Any]:
        def walk(value: Any, is_sql: bool) -> Any:
            if isinstance(value, dict):
                return {k: walk(each, is_sql or k.lower() in _SQL) for k, each in value.items()}
            if isinstance(value, list | tuple):
                return [walk(each, is_sql) for each in value]
            if isinstance(value, str):
                return (self.sql if is_sql else self.text)(value, secrets=False)
            return value

        return {
            key: value if not self.group or key in _LATER else walk(value, False)
            for key, value in values.items()
        }


def known_set(group: str, sets: Mapping[str, Stored]) -> str:
    if group not in sets:
        guess = "".join(f'Did you mean "{each}"?' for each in get_close_matches(group, sets, 1))
        hint = guess or f"To make it:  transfer vars set {group} NAME=VALUE"
        raise BadUsage(f'There is no variable set named "{group}".', hint)
    return group


def assignments(kind: str, words: list[str]) -> Stored:
    """From NAME=TEXT. No message repeats the text, which may be a secret typed by mistake."""
    result: Stored = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not (equals and re.fullmatch(r"\w+", name)):
            raise BadUsage("A variable is given as NAME=VALUE, with letters, digits and _ in NAME.")
        is_secret = _SECRET_NAME.search(name) or without_password(text) != text.rstrip("?&")
        if (kind == "value" and is_secret) or (kind == "env" and not re.fullmatch(r"\w+", text)):
            raise BadUsage(
                f"{name} looks like a secret, and secrets are never stored.",
                f"Say where to find it:  --env {name}=VARIABLE  or  --file {name}=PATH",
            )
        result[name] = kind, str(user_path(text).absolute()) if kind == "file" else text
    return result

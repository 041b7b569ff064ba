"""A job's settings, whether they come from flags or from a file."""

import os
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from transfer.errors import BadUsage
from transfer.model.plan import Locking, Selection

_OTHER_WORDS = {"source": "from", "target": "to", "destination": "to", "include": "table"}


def _printable(text: str) -> str:
    if any(character < " " for character in text):
        raise ValueError("holds a control character; put a Windows path in 'single quotes'")
    return text


def _loosely(value: object) -> object:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


def _number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


_Text = Annotated[str, Field(min_length=1), AfterValidator(_printable)]
_Patterns = Annotated[
    tuple[_Text, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)
]
_Whole = Annotated[int, BeforeValidator(_number)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    name: str = Field(pattern=r"^\w[\w.-]*$", max_length=100)
    source: _Text = Field(alias="from", repr=False)
    target: _Text = Field(alias="to", repr=False)
    table: _Patterns = ()
    exclude: _Patterns = ()
    locking: Annotated[Locking, BeforeValidator(_loosely)] = Locking.SNAPSHOT
    staged: bool = False
    workers: _Whole | None = Field(None, ge=1, le=64)
    chunk_rows: _Whole | None = Field(None, ge=1, le=10**12)
    max_rows_per_second: _Whole = Field(0, ge=0, le=10**12)
    lock_timeout: _Whole = Field(30, ge=1, le=86_400)
    retry_seconds: _Whole = Field(300, ge=0)

    @property
    def selection(self) -> Selection:
        return Selection(
            tuple(sorted(set(self.table))),
            tuple(sorted(set(self.exclude))),
            self.locking,
            self.staged,
        )

    @property
    def worker_count(self) -> int:
        # One more than the cores, because each worker spends part of its time waiting.
        return self.workers or min((os.cpu_count() or 1) + 1, 6)


KEYS = tuple(field.alias or name for name, field in Settings.model_fields.items())


def validate(values: Mapping[str, Any], origin: str) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        problems = [_explain(problem) for problem in error.errors(include_input=False)]
        raise BadUsage(f"{origin}: " + "\n  and ".join(problems)) from None


def _explain(problem: Mapping[str, Any]) -> str:
    key = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        guess = _OTHER_WORDS.get(key) or next(iter(get_close_matches(key, KEYS, 1)), None)
        hint = f'did you mean "{guess}"?' if guess else f"the keys are {', '.join(KEYS)}."
        return f'unknown key "{key}"; {hint}'
    if problem["type"] == "missing":
        return f'"{key}" is missing.'
    if problem["type"] == "string_pattern_mismatch":
        return "a job's name is made of letters, digits, _, . and -."
    if problem["type"] == "tuple_type":
        return f'"{key}" must be a pattern or a list of patterns.'
    return f'"{key}" {problem["msg"].removeprefix("Value error, ").removeprefix("Input ")}.'

"""Reading a TOML job file."""

import tomllib
from pathlib import Path
from typing import Any

from transfer.errors import BadUsage

MAX_BYTES = 1 << 20


def is_job_file(argument: str) -> bool:
    return argument.lower().endswith(".toml")


def read_job_file(path: Path) -> dict[str, Any]:
    """The file's keys, spelled as the flags are or with underscores. The name defaults to its own."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadUsage(f"{path} is larger than the 1 MiB that a job file may be.")
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BadUsage(f"Cannot read the job file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadUsage(f"{path} is not UTF-8 text.", "Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = "Text goes in straight quotes; a Windows path goes in 'single quotes'."
        raise BadUsage(f"{path} is not valid TOML: {error}.", hint) from None
    values = {key.lower().replace("-", "_"): value for key, value in document.items()}
    if len(values) < len(document):
        raise BadUsage(f"{path} gives one key twice, in different spellings.")
    return {"name": path.stem} | values


def job_name(argument: str) -> str:
    """Commands take a job's name or its file."""
    return str(read_job_file(Path(argument))["name"]) if is_job_file(argument) else argument

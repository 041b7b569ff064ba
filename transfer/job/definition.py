"""A job: settings from a file and from flags, and the form in which they are remembered."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from transfer.errors import TransferError
from transfer.job.file import read_job_file
from transfer.job.settings import Settings, validate
from transfer.job.urls import Endpoint, resolve, without_password


@dataclass(frozen=True)
class Job:
    settings: Settings
    flags: Mapping[str, Any] = field(repr=False)
    """Settings from the command line, which beat the file's."""
    file: Path | None
    folders: Mapping[str, Path]
    """Where a relative path in "from" and in "to" starts."""
    passwords: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Typed at a prompt, by role."""

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def source(self) -> Endpoint:
        password = self.passwords.get("source")
        return resolve("source", self.settings.source, self.folders["from"], password)

    @property
    def target(self) -> Endpoint:
        password = self.passwords.get("target")
        return resolve("target", self.settings.target, self.folders["to"], password)

    def stored(self) -> dict[str, Any]:
        """What the tracking database keeps: no password, and variables left unexpanded."""
        settings = self.settings.model_dump(mode="json", by_alias=True, exclude_unset=True)
        for key in self.folders:
            settings[key] = without_password(settings[key])
        return {
            "settings": settings,
            "flags": sorted(self.flags),
            "file": str(self.file) if self.file else None,
            "folders": {key: str(folder) for key, folder in self.folders.items()},
        }


def define(flags: Mapping[str, Any], file: Path | None = None) -> Job:
    values = read_job_file(file) if file else {}
    settings = validate({**values, **flags}, str(file) if file else "Options")
    file = file.resolve() if file else None
    folders = {
        key: file.parent if file and key not in flags else Path.cwd() for key in ("from", "to")
    }
    return Job(settings, flags, file, folders)


def recall(stored: Mapping[str, Any], flags: Mapping[str, Any], file: Path | None = None) -> Job:
    """A remembered job with new flags. Its file is read again while it still describes this job."""
    values = stored["settings"]
    all_flags = {key: values[key] for key in stored["flags"]} | dict(flags)
    folders = {key: Path(folder) for key, folder in stored["folders"].items()}
    file = file or (Path(stored["file"]) if stored["file"] else None)
    origin = "Options"
    if file and file.exists() and (found := read_job_file(file))["name"] == values["name"]:
        values, origin, file = found, str(file), file.resolve()
        folders |= {key: file.parent for key in folders if key not in all_flags}
    folders |= {key: Path.cwd() for key in folders if key in flags}
    return Job(validate({**values, **all_flags}, origin), all_flags, file, folders)


def endpoint_of(role: str, stored: Mapping[str, Any], shown: str) -> Endpoint:
    """The job's file may hold the password, but may also be broken or point elsewhere by now."""
    for definition in (stored, {**stored, "file": None}):
        try:
            found: Endpoint = getattr(recall(definition, {}), role)
        except TransferError:
            continue
        if str(found) == shown:
            return found
    return resolve(role, shown, Path.cwd())

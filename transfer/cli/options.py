"""Arguments and options that several commands share."""

import inspect
from collections.abc import Callable, Iterable
from enum import StrEnum
from functools import wraps
from typing import Annotated, Any

from typer import Argument, Option

Flags = dict[str, Any]
"""Settings from the command line, under the job file's keys."""

Name = Annotated[str, Argument(metavar="NAME", help="The job's name, or its .toml file.")]
Names = Annotated[list[str], Argument(metavar="NAME...", help="Jobs' names, or their .toml files.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document on standard output.")]
Clear = Annotated[
    bool, Option("--clear-target", help="Empty the job's tables in the target first.")
]
Bridge = Annotated[
    bool, Option("--repair", help="If the feed has a gap, make it anew and compare the tables.")
]
Queued = Annotated[bool, Option("--queue", help="Leave it to `transfer serve`, and return.")]


class ScriptChoice(StrEnum):
    RERUN = "rerun"
    SKIP = "skip"


Script = Annotated[
    ScriptChoice | None, Option(help="What to do about a script that was cut off or failed.")
]

_TEXT, _LIST, _WHOLE, _SWITCH = str | None, list[str] | None, int | None, bool | None
# By panel of the help and by key: the type, the name of the value, and the help.
_PANELS: dict[str | None, dict[str, tuple[Any, str | None, str]]] = {
    None: {
        "from": (_TEXT, "URL", "The source: a URL, or the path of a database file."),
        "to": (_TEXT, "URL", "The target: a URL, or the path of a database file."),
        "table": (_LIST, "PATTERN", "Copy only these; * and ? are wildcards. Repeatable."),
        "exclude": (_LIST, "PATTERN", "Leave these out. Repeatable."),
        "locking": (_TEXT, "MODE", "snapshot (the default), update-lock or no-lock."),
        "staged": (_SWITCH, None, "Extract to files, let go of the source, and load from them."),
        "snake_case": (_SWITCH, None, "Turn all names to snake_case."),
        "on_new": (_TEXT, "ACTION", "copy or skip the tables and columns that appear later."),
        "on_bad_value": (_TEXT, "ACTION", "stop (the default), or reject to set the row aside."),
        "max_rejects": (_WHOLE, "N", "The most rows to set aside."),
        "variable_set": (_TEXT, "SET", "The variables that fill ${NAME}."),
        "log_level": (_TEXT, "LEVEL", "nothing, error, minimal, basic, detailed, debug or row."),
    },
    "Tuning": {
        "workers": (_WHOLE, "N", "Chunks copied at once."),
        "cluster": (_TEXT, "ADDRESS", "A Dask scheduler whose workers copy the chunks, or none."),
        "chunk_rows": (_WHOLE, "N", "Rows per chunk, fixed when a table is planned."),
        "max_rows_per_second": (_WHOLE, "N", "Limit the load; 0 lifts the limit."),
        "memory_limit": (_TEXT, "SIZE", "Such as 1GB. Fewer chunks are copied at once to keep it."),
        "lock_timeout": (_WHOLE, "SECONDS", "How long to wait for a lock."),
        "retry_seconds": (_WHOLE, "SECONDS", "How long to retry through an outage."),
        "pause_seconds": (_TEXT, "SECONDS", "How long a pause keeps the view."),
    },
    "Change capture": {
        "capture": (_TEXT, "FEED", "Follow changes by log or watermark."),
        "watermark": (_LIST, "[TABLE=]COL", "A column that rises with each change. Repeatable."),
        "follow": (_SWITCH, None, "After the load, follow until stopped."),
        "round_seconds": (_TEXT, "SECONDS", "The pause between rounds."),
        "compare_seconds": (_TEXT, "SECONDS", "How often to compare, with a watermark."),
        "keep_rounds": (_WHOLE, "N", "Rounds kept on record."),
    },
    "Around a run": {
        "before": (_LIST, "FILE", "SQL to run in the target first. Repeatable."),
        "after": (_LIST, "FILE", "SQL to run in the target last. Repeatable."),
        "after_job": (_LIST, "NAME", "Park until this job has completed. Repeatable."),
        "park_until": (_TEXT, "SQL", "Park until this query gives true."),
        "park_on": (_TEXT, "SIDE", "Where to ask it: source (the default) or target."),
        "park_seconds": (_TEXT, "SECONDS", "How long until a parked job is tried again."),
        "park_limit": (_WHOLE, "N", "Retries before a parked job has failed."),
        "results": (_TEXT, "FOLDER", "Where to leave result files."),
        "on_complete": (_TEXT, "HOOK", "A command to run, or a URL to post to."),
        "on_failure": (_TEXT, "HOOK", "The same, on a failure."),
        "on_refusal": (_TEXT, "HOOK", "The same, on a refusal."),
    },
    "Schedule, for transfer serve": {
        "schedule": (_TEXT, "CRON", 'Such as "30 2 * * 1-5".'),
        "every": (_TEXT, "INTERVAL", "Such as 15m."),
        "at": (_TEXT, "TIME", 'Once, such as "2030-01-31 22:00".'),
        "timezone": (_TEXT, "ZONE", "Such as Europe/Paris. The default is UTC."),
        "window": (_TEXT, "HOURS", "Such as 22:00-06:00. Outside them the job stops."),
        "on_unsafe": (_TEXT, "ACTION", "After a refusal: wait (the default) or repair."),
    },
}
ALL = tuple(key for panel in _PANELS.values() for key in panel)
CHANGEABLE = ("from", "to", "on_bad_value", "max_rejects", "log_level", *_PANELS["Tuning"])
ROUNDS = ("round_seconds", "compare_seconds", "keep_rounds")
Command = Callable[..., None]


def taking(keys: Iterable[str]) -> Callable[[Command], Command]:
    """Give a command an option for each of these settings. It gets those that are given as `flags`."""
    wanted = set(keys)
    added = [
        inspect.Parameter(
            f"{key}_",
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                kind,
                Option(
                    "--" + key.replace("_", "-"), metavar=value, help=about, rich_help_panel=panel
                ),
            ],
        )
        for panel, options in _PANELS.items()
        for key, (kind, value, about) in options.items()
        if key in wanted
    ]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_flags(**arguments: Any) -> None:
            given = {each.name[:-1]: arguments.pop(each.name) for each in added}
            command(flags={k: v for k, v in given.items() if v is not None}, **arguments)

        own = inspect.signature(command).parameters.values()
        kept = [each.replace(kind=each.KEYWORD_ONLY) for each in own if each.name != "flags"]
        parameters = [*kept[:1], *added, *kept[1:]]
        vars(with_flags)["__signature__"] = inspect.Signature(parameters)
        with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_flags

    return decorate

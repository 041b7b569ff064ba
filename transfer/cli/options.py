"""Arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

_TUNING, _FEED = "Tuning", "Change capture"

Name = Annotated[str, Argument(metavar="NAME", help="The job's name, or its .toml file.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document on standard output.")]
Source = Annotated[
    str | None,
    Option("--from", metavar="URL", help="The source: a URL, or the path of a database file."),
]
Target = Annotated[
    str | None,
    Option("--to", metavar="URL", help="The target: a URL, or the path of a database file."),
]
Tables = Annotated[
    list[str] | None,
    Option(
        "--table", metavar="PATTERN", help="Copy only these; * and ? are wildcards. Repeatable."
    ),
]
Excludes = Annotated[
    list[str] | None, Option("--exclude", metavar="PATTERN", help="Leave these out. Repeatable.")
]
Locking = Annotated[
    str | None, Option(metavar="MODE", help="snapshot (the default), update-lock or no-lock.")
]
Staged = Annotated[
    bool | None,
    Option(
        "--staged", help="Extract to files first, then let go of the source and load from them."
    ),
]
SnakeCase = Annotated[bool | None, Option("--snake-case", help="Turn all names to snake_case.")]
Clear = Annotated[
    bool, Option("--clear-target", help="Empty the job's tables in the target first.")
]
OnBadValue = Annotated[
    str | None, Option(metavar="ACTION", help="stop (the default), or reject to set the row aside.")
]
MaxRejects = Annotated[int | None, Option(metavar="N", help="The most rows to set aside.")]
Workers = Annotated[
    int | None, Option(metavar="N", help="Chunks copied at once.", rich_help_panel=_TUNING)
]
ChunkRows = Annotated[
    int | None,
    Option(
        metavar="N", help="Rows per chunk, fixed when a table is planned.", rich_help_panel=_TUNING
    ),
]
MaxRate = Annotated[
    int | None,
    Option(metavar="N", help="Limit the load; 0 lifts the limit.", rich_help_panel=_TUNING),
]
LockTimeout = Annotated[
    int | None,
    Option(metavar="SECONDS", help="How long to wait for a lock.", rich_help_panel=_TUNING),
]
RetrySeconds = Annotated[
    int | None,
    Option(metavar="SECONDS", help="How long to retry through an outage.", rich_help_panel=_TUNING),
]
Capture = Annotated[
    str | None,
    Option(metavar="FEED", help="Follow changes by log or watermark.", rich_help_panel=_FEED),
]
Watermark = Annotated[
    list[str] | None,
    Option(
        metavar="[TABLE=]COLUMN",
        help="A column that rises with each change. Repeatable.",
        rich_help_panel=_FEED,
    ),
]
Follow = Annotated[
    bool, Option("--follow", help="After the load, follow until stopped.", rich_help_panel=_FEED)
]
Bridge = Annotated[
    bool, Option("--repair", help="If the feed has a gap, make it anew and compare the tables.")
]
RoundSeconds = Annotated[
    float | None, Option(metavar="SECONDS", help="The pause between rounds.", rich_help_panel=_FEED)
]
CompareSeconds = Annotated[
    float | None,
    Option(metavar="SECONDS", help="How often to compare, by watermark.", rich_help_panel=_FEED),
]
KeepRounds = Annotated[
    int | None, Option(metavar="N", help="Rounds kept on record.", rich_help_panel=_FEED)
]

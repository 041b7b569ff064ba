"""`transfer vars`."""

from typing import TYPE_CHECKING, Annotated

import typer

from transfer.cli import options as o
from transfer.cli.terminal import print_table, say
from transfer.errors import BadUsage

if TYPE_CHECKING:
    from transfer.cli.invocation import Invocation

app = typer.Typer(help="Manage named sets of variables, which fill ${NAME} in a job.")
_Set = Annotated[str, typer.Argument(metavar="SET", help="The name of the set.")]


@app.callback(invoke_without_command=True)
def _all(context: typer.Context, as_json: o.Json = False) -> None:
    if not context.invoked_subcommand:
        show(group=None, as_json=as_json)


@app.command("set")
@o.command(on_job=False)
def put(
    call: "Invocation",
    group: _Set,
    values: Annotated[list[str] | None, typer.Argument(metavar="NAME=VALUE")] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VARIABLE", help="Read this secret from the environment."),
    ] = None,
    file: Annotated[
        list[str] | None, typer.Option(metavar="NAME=PATH", help="Read this secret from a file.")
    ] = None,
) -> None:
    """Add or change variables, and create the set if it is new."""
    from trackingdb.variables import change_set
    from transfer.job.variables import assignments

    new = assignments("value", values or [])
    new |= assignments("env", env or []) | assignments("file", file or [])
    if not new or "=" in group:
        raise BadUsage("Give a set and its variables:  transfer vars set SET NAME=VALUE")
    change_set(call.store, group, new)
    show(group=group, as_json=call.as_json)


@app.command("list")
@o.command(on_job=False)
def show(
    call: "Invocation", group: Annotated[str | None, typer.Argument(metavar="SET")] = None
) -> None:
    """Show every set, or just one. For a secret, only its location is shown."""
    from trackingdb.variables import read_sets
    from transfer.job.variables import known_set

    sets = read_sets(call.store)
    sets = {group: sets[known_set(group, sets)]} if group else sets
    report = {g: {n: {kind: text} for n, (kind, text) in each.items()} for g, each in sets.items()}
    rows = [
        (g, name, text if kind == "value" else f"(secret, from {kind} {text})")
        for g, each in sets.items()
        for name, (kind, text) in each.items()
    ]
    header, none = ("set", "name", "value"), "There are no variable sets yet."
    call.show(report, lambda _: print_table(header, rows, (0, 1, 2)) if rows else say(none))


@app.command()
@o.command(on_job=False)
def remove(
    call: "Invocation",
    group: _Set,
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME")] = None,
) -> None:
    """Remove these variables, or the whole set."""
    from trackingdb.variables import change_set, read_sets
    from transfer.job.variables import known_set
    from transfer.reports.formatting import count

    sets = read_sets(call.store)
    present = sets[known_set(group, sets)]
    if unknown := [name for name in names or () if name not in present]:
        raise BadUsage(f'The set "{group}" has no variable {unknown[0]}.')
    gone = names or list(present)
    change_set(call.store, group, {}, gone)
    call.show({"removed": gone}, lambda _: say(f"Removed {count(len(gone), 'variable')}."))

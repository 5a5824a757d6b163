"""`envdoctor undo`"""

from typing import Annotated

import typer

from envdoctor.base.errors import DoctorError
from envdoctor.cli import options

EXAMPLES = (
    "envdoctor undo",
    "envdoctor undo --steps 2 --yes",
    "envdoctor undo --list",
    "envdoctor undo --prune --keep 1",
)


def undo(
    python: options.Python = None,
    steps: Annotated[
        int, typer.Option(min=1, metavar="N", help="Take back this many repairs, newest first.")
    ] = 1,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Undo even if files have changed since, or newer packages would break."
            " With --prune: delete even a backup that is your only copy.",
        ),
    ] = False,
    show: Annotated[bool, typer.Option("--list", help="Only list the repairs on record.")] = False,
    prune: Annotated[bool, typer.Option("--prune", help="Only delete the backups.")] = False,
    keep: Annotated[
        int, typer.Option(min=0, metavar="N", help="With --prune: keep the newest N repairs.")
    ] = 0,
    as_json: options.Json = False,
) -> None:
    """Take back the last fix or install, byte for byte and with no network."""
    from envdoctor.cli.questions import Questions
    from envdoctor.repair.apply import undo as history
    from envdoctor.repair.apply.guards import behind_shim
    from envdoctor.report.screen import print_json
    from envdoctor.report.undo import print_undo, undo_fields

    if [show, prune, steps > 1].count(True) > 1:
        raise DoctorError("give only one of --steps, --list and --prune")
    if keep and not prune:
        raise DoctorError("--keep goes with --prune")
    patient = behind_shim(options.choose(python))
    with Questions(as_json, yes, patient.context, force) as user:
        user.progress("Reading the record of repairs")
        if show:
            report = history.list_repairs(patient)
        elif prune:
            report = history.prune(patient, keep, force, user.may_forget)
        else:
            report = history.undo(patient, steps, force, user.may_take_back, user.progress)
        user.progress("Checking again")
        errors = history.errors_after(patient, report) if as_json else None
    if as_json:
        print_json({**undo_fields(report, patient.context), "findings": errors})
    else:
        print_undo(user.screen, report, patient.context)
    raise typer.Exit(1 if report.outcome == "declined" else 0)

"""`envdoctor fix`"""

from typing import Annotated

import typer

from envdoctor.base.errors import DoctorError
from envdoctor.cli import options

EXAMPLES = (
    "envdoctor fix",
    "envdoctor fix --dry-run --python ~/project/.venv",
    "envdoctor fix --project . --verify 'python -m pytest'",
    "envdoctor fix --save --verify 'uv run train.py'",
    "envdoctor fix --to freeze.txt --verify 'python train.py'",
    "envdoctor fix --gpu",
    "envdoctor fix --gpu --from compute-node.json",
    "envdoctor fix --only blas.reference --yes",
)


def fix(
    python: options.Python = None,
    gpu: Annotated[
        bool, typer.Option("--gpu", help="Make every installed framework use this machine's GPUs.")
    ] = False,
    nightly: Annotated[
        bool, typer.Option("--nightly", help="With --gpu: allow a nightly build, if no other fits.")
    ] = False,
    warnings: Annotated[bool, typer.Option("--warnings", help="Cure warnings too.")] = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Cure only this finding or area.")
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Apply the cure without asking.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only try it on a copy, and print the commands.")
    ] = False,
    save: options.Save = False,
    quick: options.Quick = False,
    project: options.Project = None,
    verify: options.Verify = None,
    to: Annotated[
        str | None,
        options.text(
            "--to",
            metavar="FILE",
            help="Go back to the packages of a snapshot, a lock file, `pip freeze` or `conda list"
            " --export`. With --verify, only as far as your command needs.",
        ),
    ] = None,
    source: options.From = None,
    in_use: options.AllowInUse = False,
    other_owner: options.AllowOtherOwner = False,
    conda_base: options.AllowBase = False,
    breakage: Annotated[
        bool, typer.Option("--allow-breakage", help="With --to: go back even if something fails.")
    ] = False,
    timeout: options.RepairTimeout = None,
    time_limit: options.TimeLimit = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Cure an environment, with a cure that has worked on a copy of it. `undo` takes it back."""
    from envdoctor.cli.questions import Questions
    from envdoctor.examine.finding_ids import finding_ids
    from envdoctor.examine.snapshot_file import load_snapshot
    from envdoctor.repair import session
    from envdoctor.repair.apply.guards import behind_shim
    from envdoctor.repair.request import Goal, Permissions, Request
    from envdoctor.report.repair import fix_fields, print_fix
    from envdoctor.report.screen import print_json
    from envdoctor.rules.commands.context import CommandContext

    if nightly and not gpu:
        raise DoctorError("--nightly goes with --gpu")
    if breakage and to is None:
        raise DoctorError("--allow-breakage goes with --to")
    if to is not None and (gpu or source or warnings or only):
        raise DoctorError("--to goes with none of --gpu, --from, --warnings and --only")
    if source and python and not gpu:
        raise DoctorError("give --from or --python, not both: a snapshot holds one environment")
    goal = Goal(warnings, finding_ids(only) if only else set(), gpu, nightly)
    own = options.project(project, None if gpu else source)
    folder = own.folder if own else None
    node = load_snapshot(source) if source else None
    if node and gpu:
        python = python or session.environment_for(node, folder)
    if node and python is None:
        if own or save or verify is not None:
            raise DoctorError(
                "--project, --save and --verify need an environment here, and not a snapshot"
            )
        with Questions(as_json, yes, CommandContext.of(node)) as user:
            report = session.plan_from(node, goal)
    else:
        patient = behind_shim(options.choose(python, folder))
        allowed = Permissions(in_use, other_owner, conda_base, breakage)
        request = Request(
            goal, allowed, quick, dry_run, timeout, own, verify, node, save, time_limit=time_limit
        )
        with Questions(as_json, yes, patient.context) as user:
            if to is None:
                report = session.fix(patient, request, user.dialogue)
            else:
                report = session.fix_to(to, patient, request, user.dialogue)
    if as_json:
        print_json(fix_fields(report, user.context))
    else:
        print_fix(user.screen, report, user.context, user.shown_notes, verbose)
    raise typer.Exit(report.exit_status())

import enum
import time
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from envdoctor.base.errors import DoctorError
from envdoctor.cli import options

if TYPE_CHECKING:
    from envdoctor.examine.settings import Settings

EXAMPLES = (
    "envdoctor check",
    "envdoctor check --quick --python ~/project/.venv",
    "envdoctor check --project .",
    "envdoctor check --all --quick",
    "envdoctor check --ignore python.end-of-life --strict",
    "envdoctor check --from colleague.json",
)


class Format(enum.Enum):
    text = "text"
    json = "json"
    markdown = "markdown"


def check(
    python: options.Python = None,
    quick: options.Quick = False,
    project: options.Project = None,
    source: options.From = None,
    every_environment: Annotated[
        bool, typer.Option("--all", help="Check every conda, venv, pyenv and Jupyter environment.")
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Report only this finding or area. Repeatable."),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Leave out this finding or area. Repeatable."),
    ] = None,
    strict: Annotated[
        bool | None, typer.Option("--strict/--no-strict", help="Exit with 1 on warnings too.")
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(min=1, metavar="SECONDS", help="Time limit for each import.  [default: 120]"),
    ] = None,
    verbose: options.Verbose = False,
    form: Annotated[
        Format, typer.Option("--format", help="markdown is for a bug tracker.")
    ] = Format.text,
    as_json: options.Json = False,
) -> None:
    """Say what is wrong with an environment, why, and what cures it. Changes nothing."""
    started = time.monotonic()
    from envdoctor.examine.loop import examine, review
    from envdoctor.examine.settings import load_settings
    from envdoctor.report.progress import LiveProgress
    from envdoctor.report.screen import print_json

    settings = load_settings().overruled(only, ignore, strict, timeout)
    if source and python:
        raise DoctorError("give --from or --python, not both: a snapshot holds one environment")
    as_json = as_json or form is Format.json
    if every_environment:
        if source or python or project or form is Format.markdown:
            raise DoctorError("--all takes no --python, --project, --from or --format markdown")
        raise typer.Exit(_check_all(settings, quick, verbose, as_json))
    own = options.project(project, source)
    if source:
        from envdoctor.examine.snapshot_file import load_snapshot

        snapshot = load_snapshot(source)
        verdict = review(snapshot)
    else:
        patient = options.patient(python, own.folder if own else None)
        with LiveProgress() as progress:
            visit = partial(
                examine, calls=True, quick=quick, timeout=settings.timeout, progress=progress
            )
            found = visit(patient, project=own)
            snapshot, verdict = found.snapshot, found.verdict
            if own and (own.kernels or own.saved_errors):
                from envdoctor.explain.notebooks import with_notebooks

                verdict = with_notebooks(found, own, patient, visit)
    verdict = settings.select(verdict)
    if as_json:
        print_json({"python": snapshot.environment.executable, **vars(verdict)})
    elif form is Format.markdown:
        from envdoctor.report.sharing import markdown_report

        print(markdown_report(snapshot, verdict))
    else:
        from envdoctor.report.terminal import print_report

        print_report(snapshot, verdict, None if source else time.monotonic() - started, verbose)
    raise typer.Exit(verdict.exit_status(settings.strict))


def _check_all(settings: "Settings", quick: bool, verbose: bool, as_json: bool) -> int:
    started = time.monotonic()
    from envdoctor.examine.all_environments import check_all
    from envdoctor.repair.notice import interruption_notice
    from envdoctor.report.all_environments import all_environments_fields, print_all_environments
    from envdoctor.report.progress import LiveProgress
    from envdoctor.report.screen import print_json

    with LiveProgress() as progress:
        found = check_all(settings, quick, progress, interruption_notice)
    if as_json:
        print_json(all_environments_fields(found))
    else:
        print_all_environments(found, time.monotonic() - started, verbose)
    return found.verdict.exit_status(settings.strict)

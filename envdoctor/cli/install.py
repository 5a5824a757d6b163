"""`envdoctor install`"""

from typing import Annotated, Any

import typer

from envdoctor.cli import options

EXAMPLES = (
    "envdoctor install opencv-python-headless",
    "envdoctor install --dry-run -U numpy",
    "envdoctor install -r requirements.txt --verify 'python -m pytest'",
    "envdoctor install -e '.[dev]'",
    "envdoctor install --save 'pandas[excel]>=2'",
)
CONTEXT = {"ignore_unknown_options": True}  # pip's, which `read_order` reads


def _pips(*names: str, metavar: str, help: str) -> Any:
    """Declared here so that the letters of an attached value, as in -rpins.txt, are no options."""
    return options.text(*names, metavar=metavar, help=help)


def install(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="REQUIREMENT...", help="As for pip install.", show_default=False),
    ] = None,
    files: Annotated[
        list[str] | None,
        _pips("-r", "--requirement", metavar="FILE", help="Install all that this file lists."),
    ] = None,
    limits: Annotated[
        list[str] | None,
        _pips("-c", "--constraint", metavar="FILE", help="Keep to this file's limits."),
    ] = None,
    editables: Annotated[
        list[str] | None, _pips("-e", "--editable", metavar="DIR", help="Install in editable mode.")
    ] = None,
    upgrade: Annotated[
        bool, typer.Option("--upgrade", "-U", help="Upgrade the named packages.")
    ] = False,
    indexes: Annotated[
        list[str] | None, _pips("-i", "--index-url", metavar="URL", help="The package index.")
    ] = None,
    links: Annotated[
        list[str] | None,
        _pips("-f", "--find-links", metavar="URL", help="A page or folder of files."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        _pips(
            "-C", "--config-settings", metavar="KEY=VALUE", help="A setting for the build backend."
        ),
    ] = None,
    python: options.Python = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Install without asking.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say whether it would break anything.")
    ] = False,
    verify: options.Verify = None,
    save: options.Save = False,
    quick: options.Quick = False,
    project: options.Project = None,
    breakage: Annotated[
        bool,
        typer.Option("--allow-breakage", help="Install as asked, even if that breaks something."),
    ] = False,
    in_use: options.AllowInUse = False,
    other_owner: options.AllowOtherOwner = False,
    conda_base: options.AllowBase = False,
    timeout: options.RepairTimeout = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Install on a copy first, at versions that break nothing. `undo` takes it back.

    It also takes pip's other options, such as --pre, --no-deps, --group and --extra-index-url.
    """
    from envdoctor.cli.questions import Questions
    from envdoctor.repair import session
    from envdoctor.repair.apply.guards import behind_shim
    from envdoctor.repair.request import Permissions, Request
    from envdoctor.report.install import exit_status, install_fields, print_install
    from envdoctor.report.screen import print_json

    valued = {
        "-r": files,
        "-c": limits,
        "-e": editables,
        "-i": indexes,
        "-f": links,
        "-C": settings,
    }
    pips = [word for name, values in valued.items() for v in values or () for word in (name, v)]
    pips += ["-U"] * upgrade + (words or [])
    own = options.project(project, None)
    patient = behind_shim(options.choose(python, own.folder if own else None))
    allowed = Permissions(in_use, other_owner, conda_base, breakage)
    request = Request(
        allowed=allowed,
        quick=quick,
        dry_run=dry_run,
        timeout=timeout,
        project=own,
        verify=verify,
        save=save,
    )
    with Questions(as_json, yes, patient.context) as user:
        report = session.install(patient, pips, request, user.dialogue)
    if as_json:
        print_json(install_fields(report, user.context))
    else:
        print_install(user.screen, report, user.context, user.shown_notes, verbose)
    raise typer.Exit(exit_status(report, dry_run))

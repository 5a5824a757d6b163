"""`envdoctor diff`"""

from typing import Annotated

import typer

from envdoctor.cli import options

EXAMPLES = ("envdoctor diff laptop.json cloud.json", "envdoctor diff .venv freeze.txt")
_SIDE = (
    "An interpreter, an environment's folder, a conda or kernel name, a snapshot, a lock file, or"
    " the output of `pip freeze` or `conda list --export`."
)


def diff(
    a: Annotated[str, typer.Argument(metavar="A", help=_SIDE)],
    b: Annotated[str, typer.Argument(metavar="B", help="The one to compare it with.")],
    quick: options.Quick = False,
    timeout: options.Timeout = 120,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Compare two environments, and say which differences can change results or break a program."""
    from envdoctor.diff.sides import compare_named
    from envdoctor.report.diff import print_comparison
    from envdoctor.report.progress import LiveProgress
    from envdoctor.report.screen import print_json

    with LiveProgress() as progress:
        compared = compare_named(a, b, quick, timeout, progress)
    comparison = compared.comparison
    if as_json:
        print_json(vars(comparison))
    else:
        print_comparison(compared, verbose)
    raise typer.Exit(1 if comparison.important else 0)

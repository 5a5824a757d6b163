from typing import Annotated

import typer

from envdoctor.cli import options

EXAMPLES = ("envdoctor which numpy", "envdoctor which google.protobuf --python ~/project/.venv")


def which(
    module: Annotated[str, typer.Argument(metavar="MODULE", help="Its import name, such as cv2.")],
    python: options.Python = None,
    as_json: options.Json = False,
) -> None:
    """Show every copy of a module, which one wins and why, and who installed it."""
    from envdoctor.collect.packages.which import find_copies
    from envdoctor.report.progress import LiveProgress
    from envdoctor.report.screen import print_json
    from envdoctor.report.which import print_copies

    patient = options.patient(python)
    with LiveProgress(f"Looking for {module}"):
        found = find_copies(patient, module)
    if as_json:
        print_json({"python": patient.executable, **vars(found)})
    else:
        print_copies(found, patient.context)
    raise typer.Exit(0 if found.copies else 1)

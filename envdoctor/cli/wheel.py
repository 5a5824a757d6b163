"""`envdoctor wheel`"""

from typing import Annotated

import typer

from envdoctor.cli import options

EXAMPLES = (
    "envdoctor wheel ~/Downloads/numpy-1.16.6-cp27-cp27m-manylinux1_x86_64.whl",
    "envdoctor wheel tensorflow==1.15 --python .venv",
)


def wheel(
    subject: Annotated[
        str,
        typer.Argument(metavar="FILE_OR_NAME", help="A wheel, its name or URL, or a requirement."),
    ],
    python: options.Python = None,
    snapshot: options.From = None,
    timeout: Annotated[
        float, typer.Option(min=1, max=3600, metavar="SECONDS", help="Time limit for each index.")
    ] = 30,
    as_json: options.Json = False,
) -> None:
    """Say why pip refuses a wheel or finds no matching distribution."""
    from envdoctor.report.progress import LiveProgress
    from envdoctor.report.screen import Screen, print_json
    from envdoctor.report.wheel import print_answer
    from envdoctor.wheel.command import advisor_for

    patient = None if snapshot else options.choose(python)
    python = patient.executable if patient else python
    with LiveProgress("Asking the interpreter and the index"):
        answer = advisor_for(python, snapshot, timeout).answer(subject)
    if as_json:
        print_json({"executable": python, **vars(answer)})
    else:
        if python:
            Screen().line((python, "dim"))
        print_answer(Screen(), answer)
    raise typer.Exit(0 if answer.installable else 1)

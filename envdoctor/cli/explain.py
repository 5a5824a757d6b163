"""`envdoctor explain`"""

import sys
from typing import Annotated

import typer

from envdoctor.cli import options

EXAMPLES = (
    "envdoctor explain                      # then paste the error",
    "python train.py 2>&1 | envdoctor explain",
    "envdoctor explain slurm-1234.out --python .venv",
)


def explain(
    file: Annotated[
        str | None,
        typer.Argument(metavar="[FILE]", help="An error or a log. Else standard input."),
    ] = None,
    python: Annotated[
        str | None,
        options.python(
            "Examine this environment too: an interpreter, a folder, a conda or kernel name."
        ),
    ] = None,
    quick: options.Quick = False,
    timeout: options.Timeout = 120,
    as_json: options.Json = False,
) -> None:
    """Say what an error message means and what to do about it."""
    from envdoctor.base.shell_variables import shell_environ
    from envdoctor.explain.chain import last_errors
    from envdoctor.explain.failed_command import recovered
    from envdoctor.explain.next_step import acquitted
    from envdoctor.explain.ranking import explain_text
    from envdoctor.explain.reading import read_log
    from envdoctor.explain.recipient import addressed_to, for_patient, for_project
    from envdoctor.explain.remedy import Failure
    from envdoctor.report.explain import print_explanation
    from envdoctor.report.progress import LiveProgress
    from envdoctor.report.screen import Screen, print_json

    patient = None if python is None else options.patient(python)
    if file in (None, "-") and sys.stdin and sys.stdin.isatty():
        end = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
        print(f"Paste the error, then press {end} on an empty line.", file=sys.stderr)
    transcript = read_log(file)
    recipient = for_patient(patient) if patient else for_project(shell_environ())
    with LiveProgress("Reading the error"):
        explanation, snapshot = explain_text(transcript, recipient.context), None
    errors = last_errors(transcript)
    if innocent := acquitted(explanation, errors):
        explanation = innocent
    elif patient:
        from envdoctor.explain.examining import with_environment

        with LiveProgress() as progress:
            explanation, snapshot = with_environment(
                explanation,
                transcript,
                errors,
                patient,
                quick=quick,
                timeout=timeout,
                progress=progress,
            )
    command = recovered(transcript, errors, recipient.patient.cwd if recipient.patient else ".")
    failure = Failure.of(command, transcript, errors, was_examined=bool(snapshot))
    with LiveProgress("Reading the installed packages"):
        explanation = addressed_to(recipient, explanation, snapshot, failure)
    if as_json:
        print_json({"python": patient.executable if patient else None, **vars(explanation)})
    else:
        if patient:
            Screen().line((patient.executable, "dim"))
        print_explanation(explanation, Screen())
    raise typer.Exit(0 if explanation.causes else 1)

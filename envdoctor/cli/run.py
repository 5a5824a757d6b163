"""`envdoctor run`"""

import contextlib
import os
from pathlib import Path
from typing import Annotated

import typer

EXAMPLES = (
    "envdoctor run -- python train.py --epochs 3",
    "envdoctor run --report why.json -- torchrun --nproc-per-node 2 train.py",
)
CONTEXT = {"allow_interspersed_args": False}


def run(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="As you would type it.")
    ],
    report: Annotated[
        str | None, typer.Option("--report", metavar="FILE", help="Also write the result as JSON.")
    ] = None,
    no_trace: Annotated[
        bool, typer.Option("--no-trace", help="Leave the program free for a debugger to attach.")
    ] = False,
    quick: Annotated[
        bool, typer.Option("--quick", help="After a failure, only read its environment.")
    ] = False,
    no_offer: Annotated[
        bool, typer.Option("--no-offer", help="In a terminal, do not offer to start `fix`.")
    ] = False,
) -> None:
    """Run a program, and explain it if it fails or crashes."""
    from envdoctor.base.files import require_writable
    from envdoctor.base.stderr import print_error
    from envdoctor.model.json_text import json_text
    from envdoctor.report.progress import LiveProgress
    from envdoctor.report.run import print_ending, run_fields
    from envdoctor.run.program import exit_like, run_program
    from envdoctor.run.verdict import explain_outcome

    # The file is written in place, since a container may have only that file mounted.
    if report and not (os.path.isfile(report) and os.access(report, os.W_OK)):
        require_writable(report)
    outcome = run_program(command, trace=not no_trace)
    try:
        with LiveProgress("Looking for the cause") as progress:
            diagnosis = explain_outcome(outcome, command, quick, progress)
        try:
            if report:
                Path(report).write_text(json_text(run_fields(outcome, diagnosis)) + "\n")
        except OSError as error:
            print_error(f"cannot write {report}: {error.strerror}")
        print_ending(outcome, diagnosis)
        if diagnosis and not (no_offer or outcome.write_error):
            from envdoctor.run.offer import offer_fix

            offer_fix(diagnosis, command)
    except KeyboardInterrupt:
        pass
    except Exception as error:  # the status stays the program's
        with contextlib.suppress(OSError):
            print_error(f"could not explain how the program ended: {error!r}")
    exit_like(outcome.status)

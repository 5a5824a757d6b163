from typing import Annotated

import typer

from envdoctor.cli import options

EXAMPLES = ("envdoctor snapshot -o laptop.json", "envdoctor check --from laptop.json")


def snapshot(
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Where to save it.  [default: standard output]"
        ),
    ] = None,
    python: options.Python = None,
    quick: options.Quick = False,
    timeout: options.Timeout = 120,
    as_json: options.Json = False,
) -> None:
    """Save all that `check` sees, with secrets redacted, to check or compare elsewhere."""
    from envdoctor.examine.loop import examine
    from envdoctor.examine.snapshot_file import save_snapshot, snapshot_text
    from envdoctor.report.progress import LiveProgress
    from envdoctor.report.screen import Screen
    from envdoctor.rules.commands.shells import join

    patient = options.patient(python)
    with LiveProgress() as progress:
        taken = examine(
            patient, quick=quick, timeout=timeout, progress=progress, calls=True
        ).snapshot
    if output:
        save_snapshot(taken, output)
    if as_json or not output:
        print(snapshot_text(taken))
    else:
        command = join(["envdoctor", "check", "--from", output], taken.shell.name)
        screen = Screen()
        screen.paragraph(f"Saved the state of {taken.environment.prefix} in {output}.")
        screen.command("To check it, on any machine: ", command)

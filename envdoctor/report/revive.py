"""What `setup --project` shows."""

import os
import shlex
import sys
from collections.abc import Sequence
from typing import Any

from envdoctor.base.text import count, listing, shorten
from envdoctor.model.project import Use
from envdoctor.report.screen import Screen
from envdoctor.report.setup import setup_fields
from envdoctor.report.terminal import print_findings
from envdoctor.revive.command import Attempt, Revival

_MOST_IMPORTS, _LINES_OF_OUTPUT = 12, 12


def revival_fields(revival: Revival) -> dict[str, Any]:
    status = {"planned": None, "passes": 0, "fails": 1}[revival.outcome]
    return setup_fields(revival.script, revival.paths, status) | {
        "outcome": revival.outcome,
        "attempts": revival.attempts,
        "unknown_imports": [{"module": u.top, "place": u.place} for u in revival.unknown_imports],
        "findings": revival.findings,
        "stop": revival.stop,
    }


def print_revival(revival: Revival, verify: str | None) -> None:
    screen, kept, recipe = Screen(sys.stdout), revival.kept, revival.script.recipe
    subject = f"`{shorten(verify, 70)}`" if verify else "What the project imports"
    shown = kept or revival.attempts[0]
    # The output is of the first run, so after a cure it is out of date.
    if (verify and shown.passed and not shown.failure) or (shown.failure and not shown.passed):
        for line in shown.output.splitlines()[-_LINES_OF_OUTPUT:]:
            screen.line(("  │ " + shorten(line, 76 if shown.passed else 200), "dim"))
    screen.line()
    if not kept:
        tried = count(len(revival.attempts), "environment")
        _print_failure(screen, revival, f"{subject} fails, after {tried}. Nothing was changed")
        return
    where = f"{recipe.prefix} ({_label(kept)})"
    if kept.passed:
        after = f", after this: {listing(kept.changes, 8)}" if kept.changes else ""
        verb = "passes" if verify else "loads"
        screen.paragraph(f"{subject} {verb} in {where}{after}.", "✓ ", lead_style="green")
    else:
        _print_failure(screen, revival, f"{subject} fails in {where}")
    print_unknown(screen, revival.unknown_imports)
    screen.line()
    screen.paragraph(
        f"Wrote {listing(revival.paths)}, which makes it again with the same versions."
    )
    if not verify:
        screen.paragraph("None of the project's code was run. --verify COMMAND does that.")
    if recipe.manager == "conda":
        activate = f"conda activate {shlex.quote(os.path.abspath(recipe.prefix))}"
    elif recipe.system == "Windows":
        activate = os.path.join(recipe.prefix, "Scripts", "activate")
    else:
        activate = (
            f"source {shlex.quote(os.path.abspath(os.path.expanduser(recipe.prefix)))}/bin/activate"
        )
    screen.command("To use it: ", activate)


def _label(attempt: Attempt) -> str:
    return f"Python {attempt.python}" + (f", releases up to {attempt.date}" if attempt.date else "")


def _print_failure(screen: Screen, revival: Revival, sentence: str) -> None:
    others = [a for a in revival.attempts if a is not revival.kept]
    also = f", and in {count(len(others), 'other environment')}" if others and revival.kept else ""
    screen.paragraph(f"{sentence}{also}.", "✗ ", lead_style="red")
    for each in revival.attempts:
        if each.failure:
            screen.paragraph(f"{_label(each)}: {each.failure}", "  - ")
    if revival.stop:
        screen.paragraph(f"{revival.stop.reached} {revival.stop.summary}".strip(), "    ")
    else:
        print_findings(screen, revival.findings, False)
    if len(revival.attempts) > 1:
        screen.paragraph("--as-of DATE and --python-version X.Y choose another.", "    ")


def print_unknown(screen: Screen, uses: Sequence[Use]) -> None:
    if not uses:
        return
    screen.line()
    screen.paragraph(
        "Nothing says which packages give these modules, and no name is guessed. Add those that"
        " you need to the command, as in `envdoctor setup PACKAGE --project ...`:",
        "! ",
        lead_style="yellow",
    )
    screen.table([(use.top, (use.place, "dim")) for use in uses[:_MOST_IMPORTS]], indent=4)
    if more := uses[_MOST_IMPORTS:]:
        screen.paragraph(f"and {listing((use.top for use in more), 30)}", "    ")

"""What `install` shows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from envdoctor.model.repair import FixReport
from envdoctor.report.repair import fix_fields, print_breaks, print_fix
from envdoctor.report.screen import Screen
from envdoctor.rules.commands.context import CommandContext


def install_fields(report: FixReport, context: CommandContext) -> dict[str, Any]:
    return {**fix_fields(report, context), "findings": report.breaks, "choices": report.choices}


def exit_status(report: FixReport, dry_run: bool) -> int:
    """A dry run answers whether the request, as it stands, would break anything."""
    if dry_run:
        return int(bool(report.breaks) or report.outcome == "no-cure" or not report.complete)
    return report.exit_status() or int(report.outcome == "no-cure")


def print_install(
    screen: Screen,
    report: FixReport,
    context: CommandContext,
    shown: Sequence[str] | None,
    verbose: bool,
) -> None:
    """`shown` holds the notes that were printed with the plan, or is None if that was not."""
    is_refused = report.outcome == "no-cure"
    if shown is None and not (report.steps or report.files):
        print_breaks(screen, report.breaks, context, verbose)
    endings = {
        "nothing-to-do": "Already installed in {}.",
        "applied": "Installed, and checked again: {}",
    }
    if report.outcome == "planned" and not report.breaks:
        endings["planned"] = "It would break nothing. Nothing was changed in {}."
    if is_refused and report.complete:
        endings["no-cure"] = "No harmless way was found. Nothing was changed in {}."
    tried = report.rejections if is_refused or verbose else ()
    print_fix(screen, replace(report, rejections=tried), context, shown, verbose, endings)
    if report.choices:
        screen.line()
        screen.line(("Your choices:", "bold"))
    for number, choice in enumerate(report.choices, 1):
        screen.paragraph(choice.summary, f"{number}. ")
        for command in choice.commands:
            screen.command("     ", command)

"""What `fix` shows."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from envdoctor.base.sizes import disk_size
from envdoctor.base.text import listing
from envdoctor.model.finding import Finding
from envdoctor.model.repair import Change, FileEdit, FixReport
from envdoctor.report.screen import Screen
from envdoctor.rules.commands.context import CommandContext

_MOST_REJECTIONS = 6
_MOST_HASHES = 2  # in a row, of a diff
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_ENDINGS = {
    "nothing-to-do": "Nothing to fix in {}.",
    "no-cure": "Nothing was changed in {}.",
    "planned": "Nothing was changed in {}.",
    "declined": "Nothing was changed in {}.",
    "applied": "Cured, and checked again: {}",
    "taken-back": "{} is as it was.",
}


def fix_fields(report: FixReport, context: CommandContext) -> dict[str, Any]:
    return {
        "python": context.python,
        "outcome": report.outcome,
        "actions": report.steps,
        "files": report.files,
        "findings": report.remaining,
        "rejected": report.rejections,
        "notes": report.notes,
        "commands": report.commands,
        "stop": report.stop,
        "smoke": report.smoke.results if report.smoke else (),
    }


def print_breaks(
    screen: Screen, breaks: Sequence[Finding], context: CommandContext, verbose: bool = False
) -> None:
    from envdoctor.report.terminal import print_findings

    if breaks:
        screen.line(("As asked, it would break this:", "bold"))
        print_findings(screen, breaks, verbose, sites=_sites(breaks, context, verbose))


def print_plan(
    screen: Screen, report: FixReport, context: CommandContext, with_commands: bool = False
) -> None:
    if report.breaks:
        print_breaks(screen, report.breaks, context)
        screen.line()
    rehearsed = all(step.rehearsed for step in report.steps)
    title = "This worked on a copy of" if rehearsed else "Plan for"
    if report.steps:
        screen.line((f"{title} {context.prefix}:", "bold"))
    else:
        screen.line((f"To record what is installed in {context.prefix}:", "bold"))
    for number, step in enumerate(report.steps, 1):
        screen.line()
        cures = f"  [{', '.join(step.cures)}]" if step.cures else ""
        screen.paragraph(step.reason + cures, f"{number}. ")
        for change in step.changes:
            screen.line("     ", (str(change), "green"), (_details(change), "dim"))
            if change.kept:
                screen.paragraph(f"Your edits to {listing(change.kept, 5)} are kept.", "       ")
            if change.irreplaceable:
                warning = (
                    f"The old one {change.irreplaceable}. Its backup stays until you prune it."
                )
                screen.paragraph(warning, "       ! ", lead_style="yellow")
        for command in step.commands if with_commands else ():
            screen.command("     $ ", command)
    if download := _download([change for step in report.steps for change in step.changes]):
        screen.line()
        screen.paragraph(download)
    print_files(screen, report.files)
    _print_notes(screen, report.notes)


def print_files(screen: Screen, files: Sequence[FileEdit]) -> None:
    for file in files:
        screen.line()
        screen.line((f"In {file.path}:", "bold"))
        lines = file.diff.splitlines() or [" (no version changes)"]
        for sign, group in groupby(lines, lambda line: line[0] * ("--hash" in line)):
            run = list(group)
            if sign and len(run) > _MOST_HASHES + 1:
                run[_MOST_HASHES:] = [f"{sign}    and {len(run) - _MOST_HASHES} more hashes"]
            for line in run:
                screen.line("     ", (line, _DIFF_STYLES.get(line[0], "")))


def print_fix(
    screen: Screen,
    report: FixReport,
    context: CommandContext,
    shown: Sequence[str] | None,
    verbose: bool,
    endings: Mapping[str, str] = _ENDINGS,
) -> None:
    """`shown` holds the notes that were printed with the plan, or is None if that was not."""
    from envdoctor.report.smoke import print_smoke
    from envdoctor.report.terminal import print_findings

    if (report.steps or report.files) and shown is None:
        print_plan(screen, report, context, with_commands=True)
        shown = report.notes
    planned = {name for step in report.steps for name in step.cures}
    applied = report.is_applied
    left = [each for each in report.remaining if applied or each.id not in planned]
    left = [_without_promise(each, context) for each in left]
    print_findings(screen, left, verbose, sites=_sites(left, context, verbose))
    wanted = (each for each in report.rejections if verbose or each.finding not in planned)
    rejections = list(dict.fromkeys(f"{each.tried}: {each.why}" for each in wanted))
    if rejections:
        screen.line()
        screen.line(("What did not work:", "bold"))
    for each in rejections[: None if verbose else _MOST_REJECTIONS]:
        screen.paragraph(each, "  – ")
    if not verbose and len(rejections) > _MOST_REJECTIONS:
        screen.line(f"  and {len(rejections) - _MOST_REJECTIONS} more, with --verbose")
    _print_notes(screen, [note for note in report.notes if note not in (shown or ())])
    for command in report.commands:
        screen.command("    ", command)
    if report.smoke:
        screen.line()
        print_smoke(report.smoke, screen, verbose)
    if left or rejections or report.smoke or report.outcome in ("planned", "no-cure", "unsaved"):
        screen.line()
    _print_ending(
        screen,
        report,
        context,
        {**_ENDINGS, **endings}[report.outcome.replace("unsaved", "applied")],
    )


def _print_ending(screen: Screen, report: FixReport, context: CommandContext, ending: str) -> None:
    if report.outcome == "unsaved":
        text = f"Applied to {context.prefix}, but it will not last: the project's lock reverts it."
        screen.paragraph(text, "! ", "bold", "yellow")
        screen.paragraph(f"{context.suggest('undo')} takes the change back.", "  ")
    elif report.outcome != "applied":
        screen.paragraph(ending.format(context.prefix), style="bold")
    elif report.remaining or not report.complete:
        text = f"Applied to {context.prefix}, but what is above remains."
        screen.paragraph(text, "! ", "bold", "yellow")
        screen.paragraph(f"{context.suggest('undo')} takes the change back.", "  ")
    else:
        screen.paragraph(ending.format(context.prefix), "✓ ", "bold", "green")
        if saved := listing(each.path for each in report.files):
            screen.paragraph(f"Recorded in {saved}.", "  ")
        screen.paragraph(f"{context.suggest('undo')} takes it back.", "  ")
    if report.crashed:
        screen.paragraph(f"Part of the examination failed; {context.suggest('check')} says which.")


def _sites(findings: Sequence[Finding], context: CommandContext, verbose: bool) -> list[str]:
    """The environment's folders of packages, which need not be spelt out in each path."""
    site = re.compile(re.escape(context.prefix) + r"[/\\].*?site-packages")
    found = (site.match(each.source) for finding in findings for each in finding.evidence)
    return [] if verbose else list({each[0] for each in found if each})


def _without_promise(finding: Finding, context: CommandContext) -> Finding:
    """A finding that `fix` has just left must not go on to recommend `fix`."""
    if not finding.fix:
        return finding
    commands = tuple(each for each in finding.fix.commands if each != context.envdoctor("fix"))
    return replace(finding, fix=replace(finding.fix, automatic=False, commands=commands))


def _print_notes(screen: Screen, notes: Iterable[str]) -> None:
    for note in notes:
        screen.line()
        screen.paragraph(note, "i ", lead_style="cyan")


def _details(change: Change) -> str:
    size = disk_size(change.download_bytes) if change.download_bytes and change.new else None
    compiled = "compiled here" if change.compiled else None
    details = ", ".join(filter(None, [change.manager, size, compiled]))
    return f"  ({details})" if details else ""


def _download(changes: Sequence[Change]) -> str:
    sizes = [
        each.download_bytes for each in changes if each.manager and each.new and not each.compiled
    ]
    if not (known := sum(filter(None, sizes))):
        return ""
    size = f"at least {disk_size(known)}" if None in sizes else disk_size(known)
    return f"Download: {size}, already fetched for the copy."

"""The report of `check`, for a person: the primary cause first, and what to do about it."""

from collections.abc import Callable, Iterable, Sequence

from envdoctor.base.text import count, listing
from envdoctor.checks.calls import BROKEN
from envdoctor.checks.project import KERNEL
from envdoctor.checks.shell import OTHER_ENVIRONMENT
from envdoctor.examine.summary import area_marks, describe
from envdoctor.model.finding import Evidence, Finding, Severity, Skipped, Verdict
from envdoctor.model.paths import is_absolute
from envdoctor.model.snapshot import Snapshot
from envdoctor.report.screen import Screen
from envdoctor.rules.commands.context import CommandContext
from envdoctor.rules.commands.render import changes_versions

_MARKS = {
    Severity.ERROR: ("✗", "red"),
    Severity.WARNING: ("!", "yellow"),
    Severity.INFO: ("i", "cyan"),
}
_AREA_MARKS = {
    "error": _MARKS[Severity.ERROR],
    "warning": _MARKS[Severity.WARNING],
    "ok": ("✓", "green"),
    "skipped": ("–", "dim"),
}
_MOST_WARNINGS, _MOST_BROKEN_REFERENCES, _MOST_EVIDENCE = 6, 3, 3
# One is spelt out, since its kind would load the GPU's checks.
_ALWAYS_SHOWN = (OTHER_ENVIRONMENT.id, "gpu.toolkit-unused", KERNEL.id)


def print_report(
    snapshot: Snapshot, verdict: Verdict, seconds: float | None = None, verbose: bool = False
) -> None:
    screen = Screen()
    screen.paragraph(describe(snapshot), style="bold")
    if variables := snapshot.environment.activated_by:
        text = f"Examined as activated, which sets {listing(variables)}."
        screen.paragraph(f"{text} This shell has not activated it.", style="dim")
    errors, warnings, notes = map(verdict.of, Severity)
    unreached = [each for each in warnings if each.id == BROKEN.id][_MOST_BROKEN_REFERENCES:]
    warnings = tuple(each for each in warnings if verbose or each not in unreached)
    shown = [*errors, *warnings[: None if verbose else _MOST_WARNINGS]]
    shown += [note for note in notes if verbose or note.id in _ALWAYS_SHOWN]
    sites = snapshot.interpreter.site_packages if snapshot.interpreter and not verbose else ()
    print_findings(screen, shown, verbose, snapshot.shell.home, sites)
    screen.line()
    print_skips(screen, verdict.skipped)
    _print_areas(screen, snapshot, verdict)
    totals = counts(verdict)
    hidden = len(verdict.findings) - len(shown)
    totals += [f"{hidden} more with --verbose"] if hidden else []
    totals += [f"{seconds:.1f} s"] if seconds is not None else []
    screen.paragraph(" · ".join(totals), style="bold")
    if any(error.fix and error.fix.automatic for error in errors):
        project = ("--project", snapshot.project.folder) if snapshot.project else ()
        context = CommandContext.of(snapshot)
        moves = any(changes_versions(each) for error in errors for each in error.actions)
        command = context.envdoctor("fix", *(context.saving if moves else ()), *project)
        is_the_cure = any(error.fix and command in error.fix.commands for error in errors)
        lead = "To find the cure on a copy" if is_the_cure else "To try the cure on a copy first"
        screen.line(f"{lead}, with a way to undo it:")
        screen.command("    ", command)
    elif not errors:
        python = snapshot.environment.executable
        if (on_path := snapshot.shell.commands.get("python")) and on_path.path == python:
            python = "python"
        command = CommandContext(snapshot.shell.name).envdoctor("run", "--", python, "SCRIPT")
        screen.command(f"Not tried: {_not_tried(snapshot)}. Next: ", command)


def _not_tried(snapshot: Snapshot) -> str:
    if snapshot.quick:
        return "imports, calls, and running your program"
    return "running your program" if snapshot.project else "your own code"


def counts(verdict: Verdict) -> list[str]:
    errors, warnings = len(verdict.of(Severity.ERROR)), len(verdict.of(Severity.WARNING))
    found = count(errors, "error") if errors else "no errors"
    return [found, count(warnings, "warning")] if warnings else [found]


def print_skips(screen: Screen, skipped: Iterable[Skipped]) -> None:
    for skip in skipped:
        if skip.crashed:
            text = f"envdoctor itself failed in {skip.what}: {skip.reason}"
            screen.paragraph(text, "✗ ", lead_style="red")
        else:
            screen.paragraph(f"skipped {skip.what}: {skip.reason}", "– ", "dim")


def print_findings(
    screen: Screen,
    findings: Sequence[Finding],
    verbose: bool = False,
    home: str = "",
    sites: Sequence[str] = (),
) -> None:
    """Paths under `home` and `sites` are abbreviated, except in commands."""
    short = _abbreviator(home, sites)
    for finding in findings:
        mark, colour = _MARKS[finding.severity]
        screen.line()
        summary = f"{short(finding.summary)}  [{finding.id}]"
        screen.paragraph(summary, f"{mark} ", "bold", f"bold {colour}")
        for evidence in finding.evidence[: None if verbose else _MOST_EVIDENCE]:
            screen.paragraph(short(_with_source(evidence, verbose)), "    ", hang=2)
        if others := [name for name in finding.breaks if name not in finding.subjects]:
            screen.paragraph(listing(others, 50 if verbose else 8), "    also breaks: ")
        if finding.fix:
            screen.paragraph(short(finding.fix.summary), "    fix: ", lead_style="green")
            for command in finding.fix.commands:
                screen.command("         ", command)


def _with_source(evidence: Evidence, verbose: bool) -> str:
    text, source = evidence.text, evidence.source
    is_file = is_absolute(source) and not source.endswith("-info")
    is_wanted = verbose or (is_file and not evidence.names_its_source)
    return f"{text} ({source})" if is_wanted and source not in text else text


def _print_areas(screen: Screen, snapshot: Snapshot, verdict: Verdict) -> None:
    row: list[str | tuple[str, str]] = []
    used = 0
    for label, detail, mark in area_marks(snapshot, verdict):
        text = f" {label}{detail}"
        if row and used + len(text) + 3 > screen.width:
            screen.line(*row)
            row, used = [], 0
        row += ["  " if row else "", _AREA_MARKS[mark], text]
        used += len(text) + 3
    screen.line(*row)


def _abbreviator(home: str, sites: Sequence[str] = ()) -> Callable[[str], str]:
    def abbreviate(text: str) -> str:
        if "`" in text:  # it gives something to type, and a shell would not read ~ in quotes
            return text
        for site in sites:
            text = text.replace(f"{site}/", "…/").replace(f"{site}\\", "…\\")
        return text.replace(f"{home}/", "~/") if len(home) > 1 else text

    return abbreviate

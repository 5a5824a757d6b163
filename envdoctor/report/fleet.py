"""Hosts for a person: those with the same findings are folded together, the broken ones first."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from envdoctor.base.text import count, listing
from envdoctor.checks.lab.server import rate_text
from envdoctor.lab.onboard.handover import activation
from envdoctor.model.finding import Finding, Severity
from envdoctor.model.fleet import FleetReport, HostReport, HostStatus, speeds
from envdoctor.report.screen import Nested, Screen
from envdoctor.report.terminal import print_findings, print_skips
from envdoctor.rules.commands.context import CommandContext
from envdoctor.rules.commands.shells import quote

Fold = Callable[[Iterable[str]], str]

WORST_FIRST = (HostStatus.PROBLEMS, HostStatus.UNCHECKED, HostStatus.UNREACHABLE, HostStatus.OK)
_STYLES = {HostStatus.OK: "green", HostStatus.PROBLEMS: "red"}


def fleet_fields(report: FleetReport) -> dict[str, Any]:
    return {"task": report.task, "hosts": report.hosts, "drift": report.drift}


def alike(hosts: Mapping[str, HostReport]) -> list[list[str]]:
    """The names of hosts with the same status, findings and skips."""
    groups: dict[object, list[str]] = defaultdict(list)
    for name, report in hosts.items():
        said = frozenset(_gist(finding, report) for finding in report.problems)
        groups[report.status, said, frozenset(skip.what for skip in report.skipped)].append(name)
    return sorted(groups.values(), key=lambda names: _rank(hosts[names[0]], len(names)))


def totals(report: FleetReport) -> str:
    statuses = Counter(host.status for host in report.hosts.values())
    words = {HostStatus.PROBLEMS: "with problems"}
    counts = [f"{statuses[s]} {words.get(s, s.value)}" for s in HostStatus if statuses[s]]
    return " · ".join([count(len(report.hosts), "host"), *counts])


def print_fleet(report: FleetReport, fold: Fold, seconds: float, verbose: bool) -> None:
    screen, nested = Screen(), Nested()
    told: set[tuple[str, str]] = set()
    for names in alike(report.hosts):
        first = report.hosts[names[0]]
        warned = sum(finding.severity is Severity.WARNING for finding in first.findings)
        tail = f", {count(warned, 'warning')}" if warned and first.status is HostStatus.OK else ""
        style = f"bold {_STYLES.get(first.status, 'yellow')}"
        screen.paragraph(f"{fold(names)}: {first.status.value}{tail}", style=style)
        shown = list(first.findings) if verbose else first.problems
        fresh = [finding for finding in shown if _gist(finding, first) not in told]
        print_findings(nested, fresh, verbose, first.facts.get("home", ""))
        if names[1:] and any(each.evidence or (each.fix and each.fix.commands) for each in fresh):
            nested.paragraph(f"These details are from {names[0]}.", style="dim")
        if repeated := [each.id for each in shown if _gist(each, first) in told]:
            nested.paragraph(f"As above: {listing(dict.fromkeys(repeated), 8)}.", style="dim")
        told.update(_gist(finding, first) for finding in fresh)
        print_skips(nested, first.skipped)
        screen.line()
    _print_speeds(screen, report.hosts.values())
    if scripted := [n for n, host in report.hosts.items() if len(host.files) > 1]:
        where = "~/onboarding/HOST/admin.sh"
        screen.paragraph(f"What needs root is in {where} on {fold(scripted)}.")
    screen.paragraph(f"{totals(report)} · {seconds:.1f} s", style="bold")


def print_host(name: str, report: HostReport, seconds: float, verbose: bool, shell: str) -> None:
    """The report of `onboard`, about this machine."""
    screen, facts = Screen(), report.facts
    gpus = f"{facts['gpus']}, driver {facts['driver']}" if facts["gpus"] != "none" else "no GPU"
    screen.paragraph(" · ".join([name, facts["system"], facts["memory"], gpus]), style="bold")
    shown = report.findings if verbose else report.problems
    print_findings(screen, shown, verbose, facts.get("home", ""))
    screen.line()
    print_skips(screen, report.skipped)
    for finding_id, reason in report.ignored.items():
        screen.paragraph(f"ignored {finding_id}: {reason}", "– ", "dim")
    for environment in report.environments:
        if environment.python:
            has = f"Python {environment.python}, {count(len(environment.packages), 'package')}"
            screen.paragraph(f"{environment.name} ({environment.state}): {has}")
            if command := activation(environment, shell):
                screen.line("    ", (command, "cyan"))
    _print_speeds(screen, [report])
    for path in report.files:
        is_script = path.endswith(".sh")
        screen.line(
            "For the administrator to read, and run as root:" if is_script else "For a newcomer:"
        )
        screen.line("    ", (quote(path, shell), "cyan"))
    verdict = {HostStatus.OK: "ready", HostStatus.PROBLEMS: "not ready"}.get(report.status)
    counts = Counter(finding.severity.value for finding in report.problems)
    parts = [verdict or "not fully checked", *(count(n, word) for word, n in counts.items())]
    style = f"bold {_STYLES.get(report.status, 'yellow')}"
    screen.paragraph(" · ".join([*parts, f"{seconds:.1f} s"]), style=style)


def print_draft(path: str, text: str, errors: Sequence[Finding], context: CommandContext) -> None:
    screen = Screen()
    for line in text.splitlines():
        screen.line((line, "dim" if line.startswith("#") else ""))
    print_findings(screen, errors)
    screen.line()
    if errors:
        screen.paragraph("This machine has errors, so it may be a poor model.", style="red")
    screen.paragraph(f"Wrote {path}. Edit it; then, on each server:")
    screen.command("    ", context.line("envdoctor", "onboard", "--policy", path))


def _print_speeds(screen: Screen, reports: Iterable[HostReport]) -> None:
    rates: dict[str, list[float]] = defaultdict(list)
    passed = 0
    for report in reports:
        passed += report.passed
        for each in speeds(report.results):
            model = "CPU" if each.on_cpu else each.model or each.device
            busy = " (busy, or of unknown use)" if each.device in report.busy else ""
            rates[f"{model}, {each.framework}{busy}"].append(each.gflops or 0)
    if passed:
        screen.paragraph(f"{count(passed, 'smoke test')} passed. GFLOP/s in float32:")
    rows = []
    for label, values in sorted(rates.items()):
        spread = " to ".join(dict.fromkeys(map(rate_text, (min(values), max(values)))))
        rows.append((label, spread, f"on {len(values)} devices" if len(values) > 1 else ""))
    if rows:
        screen.table(rows, indent=4)


def _gist(finding: Finding, report: HostReport) -> tuple[str, str]:
    home = report.facts.get("home", "")
    summary = finding.summary.replace(f"{home}/", "~/") if len(home) > 1 else finding.summary
    return f"{finding.severity.value} {finding.id}", summary


def _rank(report: HostReport, size: int) -> tuple[int, int, int]:
    return WORST_FIRST.index(report.status), -len(report.problems), size

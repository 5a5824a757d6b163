"""Hosts against each other, or against a baseline: what differs, and which devices lag."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from envdoctor.base.text import listing
from envdoctor.checks.lab import fleet_kind
from envdoctor.checks.lab.server import speed_evidence
from envdoctor.model.finding import Evidence, Finding, Fix, Severity
from envdoctor.model.fleet import HostReport
from envdoctor.model.smoke import SmokeResult

DRIFT = fleet_kind("fleet.drift", "A host differs from most others, or from the baseline.")
SLOW = fleet_kind("fleet.slow", "A device is much slower than its like on other hosts.")

ABSENT = "not installed"
SLOW_BELOW = 0.7
# Hardware of several generations is usual in a lab, so the last two are only notes.
_FACTS = {
    "driver": Severity.WARNING,
    "gpus": Severity.WARNING,
    "system": Severity.WARNING,
    "kernel": Severity.WARNING,
    "cpu": Severity.INFO,
    "memory": Severity.INFO,
}
_EVIDENCE_KEPT = 12

Table = Mapping[str, str]
Scope = str | None  # an environment's name, or None for the machine
Difference = tuple[Scope, str, str, str | None]  # where, what, its value, the expected one
Peers = tuple[str, str]  # a model of device, and a framework


def differences(
    hosts: Mapping[str, HostReport], baseline: Mapping[str, HostReport] | None
) -> dict[str, list[Difference]]:
    """A host that the baseline lacks is held to what is commonest there."""
    now = {name: _tables(report) for name, report in hosts.items()}
    then = {name: _tables(report) for name, report in (baseline or {}).items()}
    by_scope: dict[Scope, list[Table]] = defaultdict(list)
    for tables in (now if baseline is None else then).values():
        for scope, table in tables.items():
            by_scope[scope].append(table)
    usual = {scope: _commonest(tables) for scope, tables in by_scope.items()}
    found: dict[str, list[Difference]] = {}
    for name, tables in now.items():
        expected = {**usual, **then.get(name, {})}
        found[name] = [
            (scope, what, table.get(what, ABSENT), expected[scope].get(what, ABSENT))
            for scope, table in tables.items()
            if scope in expected
            for what in sorted({key for key, _ in table.items() ^ expected[scope].items()})
        ]
    return found


def drift_findings(found: Sequence[Difference], from_baseline: bool) -> Iterator[Finding]:
    def text(what: str, value: str, expected: str | None) -> str:
        if expected is None:
            return f"{what}: {value} here, and the hosts do not agree"
        where = "in the baseline" if from_baseline else "on most hosts"
        return f"{what}: {value} here, {expected} {where}"

    packages: dict[str, list[Difference]] = defaultdict(list)
    for scope, what, value, expected in found:
        if scope is None:
            yield DRIFT.finding([what], text(what, value, expected), severity=_FACTS[what])
        else:
            packages[scope].append((scope, what, value, expected))
    for scope, rows in packages.items():
        rows.sort(key=lambda row: (row[1] != "python", ABSENT in row[2:]))
        names, texts = [row[1] for row in rows], [text(*row[1:]) for row in rows[:_EVIDENCE_KEPT]]
        summary = f"the {scope} environment differs in {listing(names)}"
        yield DRIFT.finding(
            names,
            summary if len(rows) > 1 else f"in the {scope} environment, {texts[0]}",
            [Evidence(line, scope) for line in texts if len(rows) > 1],
            severity=Severity.WARNING,
        )


def peers_of(result: SmokeResult, report: HostReport) -> Peers:
    model = report.facts.get("cpu") if result.on_cpu else result.model
    return model or result.device.partition(":")[0], result.framework


def paces(timings: Iterable[tuple[Peers, float]]) -> dict[Peers, float]:
    """The median of each kind; of two devices, the faster."""
    groups: dict[Peers, list[float]] = defaultdict(list)
    for peers, gflops in timings:
        groups[peers].append(gflops)
    return {peers: sorted(values)[len(values) // 2] for peers, values in groups.items()}


def slow_findings(timed: Iterable[tuple[SmokeResult, float]]) -> Iterator[Finding]:
    """Each result comes with its peers' pace. A device is slow when it lags in every framework."""
    shares: dict[str, list[tuple[float, SmokeResult]]] = defaultdict(list)
    for result, pace in timed:
        shares[result.device].append(((result.gflops or 0) / pace, result))
    best = [max(pairs, key=lambda pair: pair[0]) for pairs in shares.values()]
    if slow := [(share, result) for share, result in best if share < SLOW_BELOW]:
        devices = [result.device for _, result in slow]
        yield SLOW.finding(
            devices,
            f"{listing(devices)}: much slower than devices of the same model",
            [speed_evidence(result, f", {share:.0%} of their median") for share, result in slow],
            Fix("See that nothing else runs there; then look at its cooling and its power limit."),
            severity=Severity.WARNING,
        )


def _tables(report: HostReport) -> dict[Scope, Table]:
    tables: dict[Scope, Table] = {
        each.name: {**each.packages, "python": each.python}
        for each in report.environments
        if each.python
    }
    facts = {name: report.facts.get(name, "unknown") for name in _FACTS}
    return {None: facts, **tables} if report.facts else tables


def _commonest(tables: Sequence[Table]) -> dict[str, str | None]:
    """Without what most of them lack, and None for a tie."""
    counted: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for (what, value), times in Counter(pair for table in tables for pair in table.items()).items():
        counted[what].append((times, value))
    usual: dict[str, str | None] = {}
    for what, votes in counted.items():
        lacking = len(tables) - sum(times for times, _ in votes)
        first, second = sorted([*votes, (lacking, ABSENT)], reverse=True)[:2]
        if first[0] == second[0]:
            usual[what] = None
        elif first[1] != ABSENT:
            usual[what] = first[1]
    return usual

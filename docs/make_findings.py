"""Writes findings.md from the checks' ids and findings.toml: `python docs/make_findings.py`."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

import tomli

from envdoctor.checks.engine.registry import all_kinds
from envdoctor.checks.engine.suspects import Kind

HEAD = """\
# Findings

A finding is one diagnosed problem. Its id is stable: `--only`, `--ignore` and a lab's policy take
an id, an area (`gpu`) or a wildcard.

An **error** means that something you would do fails or computes wrongly. A **warning** is a risk or
slowness. **info** is a note, shown with `--verbose`. Most faults are errors where they break an
import or a [short test](check.md#what-runs), and less where everything works.

The cure below is the usual one, and a report prints the one for your case. `fix` stands for
[`envdoctor fix`](fix.md), which cures a warning only with `--warnings` or `--only ID`. This page is
written by `docs/make_findings.py`.
"""
COMMANDS = {
    "check": "From `check`",
    "fix": "From `fix`",
    "smoke": "From `smoke`",
    "tpu model": "From `tpu model`",
    "notebook": "From `diagnose()` in a notebook",
    "onboard": "From `onboard` and `fleet`",
    "fleet": "From `fleet`",
}


def examples() -> dict[str, list[str]]:
    """The example and the cure of each id."""
    areas = tomli.loads(Path(__file__).with_name("findings.toml").read_text("utf-8"))
    return {f"{area}.{what}": row for area, rows in areas.items() for what, row in rows.items()}


def page() -> str:
    sections = [HEAD]
    for command, heading in COMMANDS.items():
        sections.append(f"## {heading}\n")
        kinds = [kind for kind in all_kinds() if kind.command == command]
        if command == "check":
            for area, own in groupby(kinds, lambda kind: kind.id.partition(".")[0]):
                sections.append(f"### {area}\n\n{table(own)}")
        else:
            sections.append(table(kinds))
    return "\n".join(sections)


def table(kinds: Iterable[Kind]) -> str:
    known = examples()
    rows = (" | ".join([f"`{kind.id}`", kind.meaning, *known[kind.id]]) for kind in kinds)
    return "| id | meaning | example | cure |\n|---|---|---|---|\n" + "".join(
        f"| {row} |\n" for row in rows
    )


if __name__ == "__main__":
    Path(__file__).with_name("findings.md").write_text(page(), encoding="utf-8")

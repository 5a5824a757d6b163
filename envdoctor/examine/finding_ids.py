"""`--only` and `--ignore`: choosing findings by id."""

from collections.abc import Sequence, Set
from dataclasses import replace
from fnmatch import fnmatchcase

from envdoctor.base.errors import DoctorError
from envdoctor.base.text import did_you_mean
from envdoctor.model.finding import Verdict


def finding_ids(patterns: Sequence[str] | None) -> set[str]:
    """The ids that these name: whole ids, areas or wildcards, also comma-separated."""
    if not patterns:
        return set()
    from envdoctor.checks.engine.registry import all_kinds

    known = [kind.id for kind in all_kinds()]
    chosen = set()
    for pattern in (word.strip().lower() for given in patterns for word in given.split(",")):
        found = {id_ for id_ in known if fnmatchcase(id_, pattern) or id_.startswith(f"{pattern}.")}
        if not found:
            names = [*known, *{id_.split(".")[0] for id_ in known}]
            hint = did_you_mean(pattern, names) or "docs/findings.md lists them"
            raise DoctorError(f"no finding has the id {pattern!r}; {hint}")
        chosen |= found
    return chosen


def select(verdict: Verdict, only: Set[str], ignore: Set[str]) -> Verdict:
    kept = (f for f in verdict.findings if (not only or f.id in only) and f.id not in ignore)
    return replace(verdict, findings=tuple(kept))

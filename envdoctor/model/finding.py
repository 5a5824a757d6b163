"""What the checks conclude."""

import enum
from typing import Literal, cast

from envdoctor.base.immutable import immutable
from envdoctor.model.actions import Action
from envdoctor.model.paths import basename

MAX_SUBJECTS = 6

Mark = Literal["ok", "warning", "error", "skipped"]  # how an area fared
Area = Literal[
    "abi", "blas", "conflict", "fleet", "gpu", "mixed", "native", "policy", "project", "python",
    "server", "shadow", "shell", "smoke", "symptom", "theano", "toolchain", "tpu", "wheel",
]  # fmt: skip


class Severity(enum.Enum):
    ERROR = "error"  # something the user would do fails or computes wrongly
    WARNING = "warning"  # a risk, or slowness
    INFO = "info"

    @property
    def rank(self) -> int:
        """For sorting, the gravest first."""
        return list(Severity).index(self)


@immutable
class Evidence:
    text: str
    source: str

    @property
    def names_its_source(self) -> bool:
        """Whether it begins with the name of that installed file, so that the path adds little."""
        return "site-packages" in self.source and self.text.startswith(f"{basename(self.source)} ")


@immutable
class Fix:
    """Checks give `summary` and `actions`; the other two are derived from the actions."""

    summary: str
    actions: tuple[Action, ...] = ()
    commands: tuple[str, ...] = ()
    automatic: bool = False


@immutable
class Finding:
    id: str
    severity: Severity
    subjects: tuple[str, ...]
    summary: str
    evidence: tuple[Evidence, ...] = ()
    fix: Fix | None = None
    breaks: tuple[str, ...] = ()  # distributions that were seen to fail because of it

    @property
    def area(self) -> Area:
        return cast(Area, self.id.partition(".")[0])

    @property
    def is_error(self) -> bool:
        return self.severity is Severity.ERROR

    @property
    def actions(self) -> tuple[Action, ...]:
        return self.fix.actions if self.fix else ()


@immutable
class Skipped:
    """Something that was not examined. It never counts as passed."""

    area: str
    what: str
    reason: str
    crashed: bool = False  # a fault of envdoctor's own


@immutable
class Verdict:
    findings: tuple[Finding, ...]  # the primary cause first
    skipped: tuple[Skipped, ...] = ()

    def of(self, severity: Severity) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity is severity)

    def exit_status(self, strict: bool = False) -> int:
        if self.of(Severity.ERROR) or (strict and self.of(Severity.WARNING)):
            return 1
        return 2 if any(skip.crashed for skip in self.skipped) else 0

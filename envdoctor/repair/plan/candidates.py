"""A cure, how doubtful it is, and why one may not be carried out."""

import re
from collections.abc import Sequence

from packaging.version import Version

from envdoctor.base.immutable import immutable
from envdoctor.knowledge import table
from envdoctor.model.actions import Action, Install, Realign, Rebuild, RebuildVenv, is_automatic
from envdoctor.model.finding import Finding
from envdoctor.model.packages import canonical
from envdoctor.model.requirements import requirement_name
from envdoctor.rules.pins import is_open_ended


class Doubt:
    """The least doubtful cure is tried first. One that a check or a table prescribes has none."""

    SAID = 0.1  # the error asks for this release
    READ = 0.2  # its files show that it fits
    GUESS = 2.0  # and one more for each further guess in the same direction
    # These are added.
    TIE = 0.2
    MAJOR = 0.3
    SETTLED = 0.6  # it was there before the other party came
    DRAGS = 2.0  # it takes another package along, and so comes after the first guesses
    UNLIKELY = 2.5
    FRAMEWORK = 4.0


@immutable
class Move:
    name: str
    old: Version
    new: Version

    @property
    def limit(self) -> str:
        """What keeps a later cure from reversing it."""
        return f"{self.name}{'>=' if self.new > self.old else '<='}{self.new.public}"


@immutable
class Cure:
    actions: tuple[Action, ...]
    reason: str
    at_fault: frozenset[str] = frozenset()  # these may be replaced even if they are irreplaceable
    guess: bool = False  # one of many, and so not worth compiling anything for
    fresh: bool = False  # download again, past the installer's cache
    drags: bool = False  # it may move packages that it does not name
    limits: tuple[str, ...] = ()  # what earlier steps of the same cure asked for
    doubt: float = 0
    basis: str = ""  # what was read or said that speaks for it
    move: Move | None = None  # where it is one package's, to a release that is known
    nearer: tuple["Cure", ...] = ()  # shorter moves that may do as well, the shortest first
    parts: tuple["Cure", ...] = ()  # of one that moves many packages at a venture; fewer may do

    @property
    def installs(self) -> list[Install]:
        return [each for each in self.actions if isinstance(each, Install)]

    @property
    def versions(self) -> list[Version]:
        """Those of `nearer`, and last its own."""
        return [each.move.new for each in (*self.nearer, self) if each.move]


class Unfit(Exception):
    """This cure cannot be carried out. Another may."""


class Unreachable(Unfit):
    """An index or a channel did not serve it."""


class Forbidden(Unfit):
    """A limit in the project's files rules it out, so it is not even tried."""


class Repeated(Unfit):
    """It comes to the same versions as a cure that has been tried."""


class Drags(Unfit):
    """It would move packages that it does not name, and so waits for the cures that move fewer."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(f"it would also move {', '.join(names)}")
        self.doubt = Doubt.DRAGS + Doubt.TIE * len(names)
        self.doubt += Doubt.FRAMEWORK * any(map(is_framework, names))


def is_framework(name: str) -> bool:
    """Whether people make an environment for it, so that everything else moves before it does."""
    return bool(re.fullmatch(table("builds")["moved_last"]["pattern"], name))


def doubt_of_fit(requirement: str) -> float:
    """A pin that `check` prints comes first. It prints no mere floor."""
    is_bold = is_framework(requirement_name(requirement)) and is_open_ended(requirement)
    return Doubt.FRAMEWORK * is_bold


def own_actions(finding: Finding) -> tuple[Action, ...]:
    """Those that `fix` can take. The rest are the user's."""
    return tuple(filter(is_automatic, finding.actions))


def is_certain(finding: Finding) -> bool:
    """Whether its cure needs no search, so that it can be tried along with others."""
    actions = own_actions(finding)
    return bool(actions) and not any(
        isinstance(each, Realign | Rebuild | RebuildVenv) for each in actions
    )


def combined_cure(findings: Sequence[Finding]) -> Cure:
    actions = dict.fromkeys(action for each in findings for action in own_actions(each))
    subjects = frozenset(canonical(name) for each in findings for name in each.subjects)
    return Cure(tuple(actions), "; ".join(each.summary for each in findings), subjects)

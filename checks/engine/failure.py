"""Reads a failed trial: what was wanted, by whose code, and of whom."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby

from envdoctor.base.text import shorten
from envdoctor.knowledge import table
from envdoctor.model.experiments import Frame, Raised, Trial
from envdoctor.model.finding import Evidence
from envdoctor.model.installed import Packages
from envdoctor.model.packages import Distribution
from envdoctor.model.paths import is_within
from envdoctor.rules.tracebacks import Missing, missing_in, missing_module

_CONTROL_FLOW = ("StopIteration", "KeyError", "IndexError")  # say less than their rewording
_MOST_ROUTINE_PARTS = 8
_LONGEST_QUOTE = 240


@dataclass(eq=False)
class Failure:
    """`target` was tried, the `raiser`'s code raised, and `user` wanted something of `provider`."""

    trial: Trial
    target: Distribution
    root: Raised  # the error that the others only reword
    text: str  # every message, and what the child printed
    owners: list[Distribution]  # of the frames, outermost first, without repeats in a row
    missing_module: str | None = None
    missing_name: str | None = None
    wanted_from: str | None = None  # the module that lacks the name or the submodule
    provider: Distribution | None = None  # of `wanted_from`, or else the raiser, when called into
    mentioned: list[Distribution] = field(default_factory=list)
    vital: bool = True  # False for a part that may be optional
    consequences: list["Failure"] = field(default_factory=list)

    @property
    def user(self) -> Distribution:
        """Whose code asked for what was not there."""
        callers = [owner for owner in self.owners if owner is not self.provider]
        return callers[-1] if callers else self.target

    @property
    def raiser(self) -> Distribution:
        return self.owners[-1] if self.owners else self.target

    @property
    def involved(self) -> set[str]:
        """The distributions near the error, as against those that the import only came through."""
        near = [self.raiser, self.user, self.provider, *self.mentioned]
        return {distribution.name for distribution in near if distribution}

    @property
    def is_prominent(self) -> bool:
        """Vital, or one of the few largest parts of a package that loads little by itself."""
        return self.vital or self.trial.parts_tried <= _MOST_ROUTINE_PARTS

    @property
    def frames(self) -> list[Frame]:
        return [frame for error in reversed(self.trial.errors) for frame in error.frames]

    @property
    def messages(self) -> str:
        return self.text.removesuffix(self.trial.output)

    @property
    def place(self) -> Frame | None:
        return self.root.frames[-1] if self.root.frames else None

    @property
    def action(self) -> str:
        trial = self.trial
        return f"a short test of {trial.module}" if trial.step == "use" else trial.statement

    def touches(self, path: str) -> bool:
        """The traceback or the message names this file, or something in this folder."""
        named = re.search(re.escape(path) + r"(?![\w.-])", self.text)
        return bool(named) or any(is_within(frame.file, path) for frame in self.frames)

    def evidence(self) -> Evidence:
        place, root = self.place, self.root
        said = f"{root.type}: {root.message}"
        if self.trial.outcome != "error":
            said = " ".join([root.message + ":", *self.trial.output.splitlines()[-2:]]).rstrip(":")
        said = said.strip() if len(said) < _LONGEST_QUOTE else _telling_line(said)
        source = f"{place.file}:{place.line}" if place else "a child process"
        return Evidence(f"{self.action} → {shorten(said, _LONGEST_QUOTE)}", source)


def read_failure(trial: Trial, target: Distribution, packages: Packages) -> Failure:
    errors = _down_to_the_root(trial)
    files = (frame.file for error in errors for frame in error.frames)
    owners = [owner for owner, _ in groupby(filter(None, map(packages.owner_of_file, files)))]
    text = "\n".join([*(error.message for error in reversed(errors)), trial.output])
    failure = Failure(trial, target, errors[-1], text, owners)

    place = failure.place or Frame("")
    if missing := missing_in(failure.root.message, place.code):
        failure.missing_module = missing.module if missing.kind == "module" else None
        failure.missing_name = missing.name
        failure.wanted_from = _wanted_from(missing, place, failure.raiser, packages)
    if failure.wanted_from:
        failure.provider = packages.owner_of_module(failure.wanted_from, failure.place)
    elif not failure.missing_module:
        failure.provider = _called_package(failure, place, packages)
    failure.mentioned = list(_mentioned(failure, packages))
    return failure


def _down_to_the_root(trial: Trial) -> list[Raised]:
    """The last error, then each earlier one that it only rewords or stands in for."""
    earlier = list(trial.errors) or [Raised(trial.outcome, "")]
    errors = [earlier.pop()]
    while earlier and errors[-1].wraps and earlier[-1].type not in _CONTROL_FLOW:
        errors.append(earlier.pop())
    if earlier and _only_stands_in(errors[-1], earlier[-1]):
        errors.append(earlier.pop())
    return errors


def _only_stands_in(fallback: Raised, first: Raised) -> bool:
    """`try: import audioop` and `except ImportError: import pyaudioop`: the first was the need."""
    files = {error.frames[-1].file if error.frames else "" for error in (fallback, first)}
    if len(files) > 1 or not missing_module(fallback.message):
        return False
    removed = table("python")["removed_modules"]
    return "supplied_by" in removed.get(missing_module(first.message), {})


def _wanted_from(
    missing: Missing, place: Frame, raiser: Distribution, packages: Packages
) -> str | None:
    module = missing.module
    if missing.kind == "name":
        return module or _imported_from(place)
    if missing.kind == "module":
        return module if module and ("." in module or packages.owner_of_module(module)) else None
    used = [each for each in place.uses if each != place.module]
    if not module:
        return next(iter(used), None)
    if module in place.uses or packages.owner_of_module(module):
        return module
    # A module that was made at run time: its name says nothing of its maker.
    makers = (each for each in used if packages.owner_of_module(each) not in (None, raiser))
    return next(makers, module)


def _imported_from(place: Frame) -> str | None:
    found = re.match(r"from (?P<dots>\.*)(?P<module>[\w.]*) import", place.code)
    if found and found["dots"]:  # a relative import stays in its own package
        return place.module.partition(".")[0] or None
    return found["module"] if found else None


def _called_package(failure: Failure, place: Frame, packages: Packages) -> Distribution | None:
    """Another package that the failed line misuses, or else the raiser, if it was called into."""
    if failure.root.type in ("TypeError", "AttributeError") and not place.code.startswith("raise"):
        for owner in map(packages.owner_of_module, place.uses):
            if owner and owner is not failure.raiser:
                return owner
    return failure.raiser if failure.place and len(failure.owners) > 1 else None


def _mentioned(failure: Failure, packages: Packages) -> Iterable[Distribution]:
    """Dependencies that the message names, as a version check's does."""
    prose = re.sub(r"\S*[/\\]\S*", " ", failure.root.message).lower().replace("_", "-")
    words = set(re.findall(r"[a-z][a-z0-9-]*", prose))
    for name in sorted(packages.builds_on(failure.raiser)):
        other = packages.get(name)
        if other and other is not failure.raiser:
            aliases = {name, *(module.lower().replace("_", "-") for module in other.modules[:1])}
            if aliases & words:
                yield other


def _telling_line(said: str) -> str:
    """Of a long message, the line that holds the loader's own words, or else its beginning."""
    lines = [line.strip() for line in said.splitlines() if line.strip()]
    original = [line for line in lines if line.startswith("Original error was")]
    return original[0] if original else " ".join(lines[:2])

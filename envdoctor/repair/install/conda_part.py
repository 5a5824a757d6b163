"""The part of a request that is conda's: its own packages, and new ones where it has most."""

import re
from collections.abc import Sequence

from packaging.requirements import Requirement

from envdoctor.collect.installs import read_installs
from envdoctor.collect.packages.conda import find_conda
from envdoctor.installers.client import Index
from envdoctor.knowledge.builds import framework_parts
from envdoctor.model.actions import Install
from envdoctor.model.installed import Packages
from envdoctor.model.packages import Distribution, canonical
from envdoctor.model.repair import Change
from envdoctor.model.requirements import parse_version, satisfies, spec_name
from envdoctor.model.snapshot import Snapshot
from envdoctor.repair.install.order import Order
from envdoctor.repair.install.variant import Variant
from envdoctor.repair.plan.candidates import Cure, Unfit, Unreachable
from envdoctor.repair.rehearse.operations import perform
from envdoctor.repair.rehearse.rehearsal import Rehearsal
from envdoctor.rules.project_names import conda_name
from envdoctor.rules.sources import SEEDS


class CondaPart:
    def __init__(
        self,
        rehearsal: Rehearsal,
        order: Order,
        start: Snapshot,
        named: Sequence[Requirement],
        index: Index,
    ) -> None:
        self._rehearsal, self._order, self._start = rehearsal, order, start
        self._index = index
        self._named = [each for each in named if not each.url]
        self._installed = Packages(start).by_name
        self.is_in_use = bool(start.conda_packages)
        # conda's name for each project that it has, or has brought in an earlier try.
        self._known = {canonical(each.name): each.name for each in start.conda_packages}
        self._known |= {n: d.conda_package for n, d in self._installed.items() if d.conda_package}
        self._new: set[str] = set()  # to be looked for in the channels
        self._newest: set[str] = set()  # of which they have no later release
        if self._takes_new_packages():
            # A framework comes as wheels, whose build can be chosen for the machine.
            elsewhere = {*self._installed, *framework_parts(), *index.settings.sources}
            self._new = {canonical(each.name) for each in self._named} - elsewhere

    def _takes_new_packages(self) -> bool:
        patient, order = self._rehearsal.clone.original, self._order
        declared = self._rehearsal.sources.project.declared
        if not self.is_in_use or order.names_sources or order.without_dependencies:
            return False
        by_conda = [bool(d.conda_package) for n, d in self._installed.items() if n not in SEEDS]
        has_most = 2 * sum(by_conda) >= len(by_conda) and not declared.options.places
        return has_most and bool(find_conda(patient.environ, patient.prefix))

    def install(self, variant: Variant) -> list[Change]:
        """What the channels lack, or have as something else, is left to pip."""
        while specs := self._specs(variant):
            names = frozenset(canonical(each.name) for each in self._named)
            again = self._order.reinstalls
            cure = Cure((Install(specs, again, conda=True),), "", names)
            try:
                changes = perform(self._rehearsal, cure, self._start, set())
            except Unfit as error:
                if isinstance(error, Unreachable) or variant.limits or not self._give_up(error):
                    raise
            else:
                if not (unsuited := self._unsuited()):
                    return changes
                self._new -= unsuited
            self._rehearsal.clone.tidy()
        return []

    def _specs(self, variant: Variant) -> tuple[str, ...]:
        order, specs = self._order, []
        for each in (*self._named, *map(Requirement, variant.added)):
            name = canonical(each.name)
            old = self._installed.get(name)
            if name in self._new:
                specs.append(_spec(conda_name(name), each))
            elif old and old.conda_package:
                if order.reinstalls or not satisfies(old.version, str(each.specifier)):
                    specs.append(_spec(old.conda_package, each))
                elif order.upgrades and each in self._named and name not in self._newest:
                    # A bare name would leave it as it is.
                    is_held = f"{name}=={old.version}" in variant.limits
                    later = Requirement(f"{name}{'>=' if is_held else '>'}{old.version}")
                    later.specifier &= each.specifier
                    specs.append(_spec(old.conda_package, later))
                elif each not in self._named:
                    specs.append(_spec(old.conda_package, each))
        specs += order.declared.conda
        limits = [*order.declared.constraints, *map(Requirement, variant.limits)] if specs else []
        own = ((self._known.get(canonical(each.name)), each) for each in limits)
        return _merged([*specs, *(_spec(name, each) for name, each in own if name)])

    def _give_up(self, error: Unfit) -> bool:
        """Ask for less, if there is anything that conda need not do."""
        said = set(map(canonical, re.findall(r"[\w.-]*\w", str(error))))
        upgraded = {canonical(each.name) for each in self._named if self._order.upgrades}
        upgraded = (upgraded & self._known.keys()) - self._newest - self._new
        open_ones = self._new | upgraded
        blamed = {n for n in open_ones if canonical(self._known.get(n) or conda_name(n)) in said}
        self._new -= blamed or open_ones
        self._newest |= (blamed or open_ones) & upgraded
        return bool(open_ones)

    def _unsuited(self) -> set[str]:
        """New ones that are not the project of that name, or that bring what pip has put here."""
        now = read_installs(self._rehearsal.clone.patient, self._start.interpreter).distributions
        brought = {each.name: each.conda_package for each in now if each.conda_package}
        self._known |= brought
        by_pip = {name for name, each in self._installed.items() if not each.conda_package}
        if by_pip & brought.keys():
            return set(self._new)
        namesakes = {each.name for each in now if each.name in self._new and self._differs(each)}
        return namesakes | (self._new - brought.keys())

    def _differs(self, condas: Distribution) -> bool:
        """The user's index has the name without this release, as a private project would."""
        project = self._index.project_if_served(condas.name)
        version = parse_version(condas.version)
        return bool(project and version and not project.release(version.public))


def _spec(name: str, requirement: Requirement) -> str:
    return name + str(requirement.specifier).replace("===", "==")


def _merged(specs: Sequence[str]) -> tuple[str, ...]:
    """Of two specifications for one package, mamba heeds only the last."""
    merged: dict[str, str] = {}
    for spec in dict.fromkeys(specs):
        name, limit = spec_name(spec), spec.removeprefix(spec_name(spec))
        if name not in merged or merged[name] == name:
            merged[name] = spec
        elif limit:
            merged[name] += f",{limit}"
    return tuple(merged.values())

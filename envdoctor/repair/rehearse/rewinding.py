"""Takes back, on the clone, any chosen part of the differences from a saved state."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from envdoctor.base.text import listing
from envdoctor.base.urls import local_path
from envdoctor.base.versions import local_label
from envdoctor.collect.installs import inventory_of
from envdoctor.collect.project.declared import Declared
from envdoctor.examine.state_file import StateFile
from envdoctor.installers.client import Index
from envdoctor.installers.project import with_options
from envdoctor.installers.settings import IndexSettings
from envdoctor.knowledge.builds import torch_family
from envdoctor.model.actions import Action, Install, Uninstall
from envdoctor.model.installed import Packages
from envdoctor.model.packages import Distribution, canonical
from envdoctor.model.repair import Change
from envdoctor.model.requirements import parse_or_none
from envdoctor.model.saved_state import Drift, Pin
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.sources import Source
from envdoctor.model.tags import supported_tags
from envdoctor.repair.plan.bisection import Group
from envdoctor.repair.plan.candidates import Cure, Unfit, Unreachable
from envdoctor.repair.plan.provenance import foreign_origin
from envdoctor.repair.plan.sources import AllowedSources, with_own_index
from envdoctor.repair.rehearse.operations import perform
from envdoctor.repair.rehearse.rehearsal import Rehearsal
from envdoctor.repair.rehearse.swap import PackageSwap
from envdoctor.rules.builds.target import target_of
from envdoctor.rules.drift import same_version

_CONDA_WORD = re.compile(r"\w[\w.+!]*(-[\w.+!]*)*")


class Rewinder:
    """Each part is a layer of the clone, so that a trial installs only what the last one lacked.

    `start` is the clone's snapshot with no layer.
    """

    def __init__(
        self, rehearsal: Rehearsal, start: Snapshot, file: StateFile, drifts: Iterable[Drift]
    ) -> None:
        self._dialogue, self._saved = rehearsal.dialogue, file.declared
        self._rehearsal = replace(
            rehearsal,
            sources=_sources(rehearsal, start, file.declared),
            dialogue=replace(rehearsal.dialogue, may_download=self._may_download),
        )
        self._clone, self._start = rehearsal.clone, start
        self._recorded = Packages(file.snapshot).by_name if file.snapshot else {}
        self._layers: list[tuple[Group, list[Change]]] = []
        self._fetched: set[str] = set()  # keys that have been on the copy
        self._built: set[str] = set()  # keys whose old release may be compiled
        self._answer: bool | None = None  # to a large download, where there is no need to ask
        self._has_declined = False
        self.drifts = {each.key: each for each in drifts}
        self.refused: dict[str, str] = {}  # by key: why it cannot be taken back
        self.has_own_sources = file.declared.names_sources

    @property
    def shown(self) -> Group:
        return frozenset().union(*(keys for keys, _ in self._layers))

    @property
    def changes(self) -> tuple[Change, ...]:
        """conda may have moved a package in several layers."""
        net: dict[tuple[str, bool], Change] = {}
        for change in (change for _, changes in self._layers for change in changes):
            key = change.name, change.manager in ("pip", "uv")
            if (first := net.pop(key, None)) is None:
                net[key] = change
            elif first.old != change.new or change.kind == "reinstall":
                kind = Change.of(change.name, first.old, change.new, "").kind
                why = first.irreplaceable or change.irreplaceable
                net[key] = replace(change, kind=kind, old=first.old, irreplaceable=why)
        return tuple(net[key] for key in sorted(net))

    def listed(self) -> Snapshot:
        """The clone's packages as they are now, with nothing examined."""
        found = inventory_of(self._clone.patient, self._start.interpreter)
        return replace(
            self._start,
            distributions=tuple(item.distribution for item in found.installed),
            conda_packages=tuple(item.package for item in found.conda),
        )

    def show(self, keys: Group) -> None:
        """Have just these taken back. Raises Unfit."""
        while not self.shown <= keys:
            self._layers.pop()
            self._clone.revert()
        if rest := keys - self.shown:
            self._add(sorted(rest))

    def add_what_can_be(self, keys: Sequence[str]) -> None:
        """The others are found by the installer's complaint or by halving, and go to `refused`."""
        try:
            self.show(self.shown.union(keys))
        except Unreachable:
            raise
        except Unfit as error:
            if len(keys) > 1:
                words = set(map(canonical, re.findall(r"\w[\w-]*", str(error))))
                named = [key for key in keys if self.drifts[key].name in words]
                first = named if len(named) == 1 else keys[: len(keys) // 2]
                self.add_what_can_be(first)
                self.add_what_can_be([key for key in keys if key not in first])
            elif self._may_build(keys[0]):
                self._built.add(keys[0])
                self.add_what_can_be(keys)
            else:
                self.refused[keys[0]] = self._clone.outward.text(str(error))

    def _wants_wheel(self, key: str) -> bool:
        """A build of what is compiled can take an hour, so the user is told of it first."""
        now, pin = Packages(self._start).get(key), self.drifts[key].then
        is_compiled = bool(now and any("-any" not in tag for tag in now.tags))
        return is_compiled and bool(pin and not pin.url) and key not in self._built

    def _may_build(self, key: str) -> bool:
        pin, python = self.drifts[key].then, self._start.interpreter
        if not (pin and python and self._wants_wheel(key)):
            return False
        index = Index(with_options(self._rehearsal.settings, self._saved.options))
        project = index.project_if_served(pin.name, f"=={pin.version}")
        tags = supported_tags(python)
        file = project.best_file(f"=={pin.version}", python.version, tags) if project else None
        notice = f"{pin.name} {pin} has no wheel for this Python, and a build may take long"
        return bool(file and not file.tags and self._dialogue.may_build(notice))

    def _may_download(self, question: str) -> bool:
        if self._answer is None:
            self._answer = not self._has_declined and self._dialogue.may_download(question)
            self._has_declined = not self._answer
        return self._answer

    def _add(self, keys: Sequence[str]) -> None:
        self._clone.tidy()
        self._answer = self._fetched.issuperset(k for k in keys if self.drifts[k].then) or None
        try:
            changes = self._take_back([self.drifts[key] for key in keys])
        except Unfit:
            self._clone.tidy()
            raise
        self._clone.seal()
        self._fetched.update(keys)
        self._layers.append((frozenset(keys), changes))

    def _take_back(self, drifts: Sequence[Drift]) -> list[Change]:
        now = self.listed()
        # The user has named this state, so a package may give way whatever it came from.
        cure = Cure((), "", frozenset(each.name for each in drifts), guess=True)
        changes = []
        if actions := tuple(_for_conda(drifts, now)):
            changes = perform(self._rehearsal, replace(cure, actions=actions), now, set())
            now = self.listed()
        pins = [each.then for each in drifts if each.then and not each.conda]
        going = {each.name for each in drifts if not (each.then or each.conda)}
        pins += self._overwritten_by(going, now, {each.name for each in drifts})
        wanted = {pin.name: _requirement(pin, Packages(now).versions) for pin in pins}
        asking = Install(tuple(map(str, wanted.values())))
        swap = PackageSwap(self._rehearsal, replace(cure, actions=(asking,)), now, set())
        swap.remove(going)
        if pins:
            assert now.interpreter
            installer = self._rehearsal.installer(now.interpreter.release)
            wheels = {name for name in wanted if name in self.drifts and self._wants_wheel(name)}
            swap.put(replace(installer, settings=self._settings(pins)), wanted, wheels)
            arrived = Packages(self.listed()).by_name
            for pin in pins:
                _require_as_saved(pin, arrived.get(pin.name), self._recorded.get(pin.name))
        return changes + swap.changes

    def _overwritten_by(self, going: set[str], now: Snapshot, seen_to: set[str]) -> Iterator[Pin]:
        """Those whose files a newcomer replaced do not get them back by its going."""
        before, present = Packages(self._start), Packages(now)
        pairs = ((before.at(o.winner).name, before.at(o.loser).name) for o in self._start.overlaps)
        for name in {loser for winner, loser in pairs if winner in going} - seen_to:
            if (each := present.get(name)) and not (each.conda_package or foreign_origin(each)):
                yield Pin(name, each.version)

    def _settings(self, pins: Sequence[Pin]) -> IndexSettings:
        allowed = self._rehearsal.sources
        allowed.require_understood()
        allowed.require_known_source([pin.name for pin in pins if not pin.url])
        settings = allowed.for_packages([pin.name for pin in pins])
        settings = with_options(settings, self._saved.options)
        tied = [Source(p.name, "the saved state", p.url, p.editable) for p in pins if p.url]
        settings = settings.with_sources(tied)
        self.has_own_sources |= bool(tied)
        # torch 2.5.1+cu121 came from PyTorch's own index, named once on a command line.
        own = target_of(self._start.host, None, environ=settings.environ).torch_index
        for pin in (each for each in pins if own and each.name in torch_family()):
            if (label := local_label(pin.version)) and not _is_served(pin, Index(settings)):
                settings = with_own_index(settings, f"{own}/{label}", [pin.name])
                self.has_own_sources = True
        return settings


def _sources(rehearsal: Rehearsal, snapshot: Snapshot, saved: Declared) -> AllowedSources:
    """The project's sources hold, under those of the saved state. Its limits do not."""
    project = rehearsal.sources.project
    own = project.declared
    declared = replace(
        own,
        sources=[*saved.sources, *own.sources],
        channels=[*saved.channels, *own.channels],
        hashes=own.hashes | saved.hashes,
        requirements=[],
        constraints=[],
        overrides=[],
        conda=[],
    )
    project = replace(project, declared=declared, likely_limits_hold=False)
    return AllowedSources(project, rehearsal.clone.original, snapshot)


def _require_as_saved(pin: Pin, new: Distribution | None, recorded: Distribution | None) -> None:
    """No file names the index that a package came from, but a snapshot knows what was in it."""
    if not new or (pin.version and not same_version(new.version, pin.version)):
        found = new.version if new else "another project"
        raise Unfit(f"the source of {pin.name} now gives {found}, and not {pin.version}")
    if pin.url or not recorded or recorded.is_repackaged or not recorded.has_record:
        return
    # A wheel that is built from source may get a module that holds its version, or lack one.
    is_other_size = abs(new.code_bytes - recorded.code_bytes) > recorded.code_bytes // 20 + 1000
    is_other = is_other_size or set(new.modules) != set(recorded.modules)
    if is_other and set(new.tags) == set(recorded.tags):
        raise Unfit(
            f"the index's {new} holds other code than the snapshot's, which came from another"
            " place. Name that index in your installer's settings"
        )


def _is_served(pin: Pin, index: Index) -> bool:
    project = index.project_if_served(pin.name, f"=={pin.version}")
    return bool(project and project.matching(f"=={pin.version}"))


def _requirement(pin: Pin, installed: dict[str, str]) -> Requirement:
    if pin.url and pin.url.startswith("file:") and not os.path.exists(local_path(pin.url)):
        raise Unfit(f"it came from {pin.url}, which is not here, and no other source may serve")
    # An index that has 2.5.1+cpu would give it for ==2.5.1.
    sign = "===" if "+" in installed.get(pin.name, "") else "=="
    text = pin.name + (sign + pin.version if pin.version and not pin.url else "")
    requirement = parse_or_none(text)
    is_address = not pin.url or (pin.url.isprintable() and parse_or_none(f"a @ {pin.url}"))
    if not (requirement and requirement.name == pin.name and is_address) or requirement.marker:
        raise Unfit(f"`{pin.url or text}` is nothing that can be installed")
    return requirement


def _for_conda(drifts: Sequence[Drift], now: Snapshot) -> Iterator[Action]:
    present, projects = {each.name: each for each in now.conda_packages}, Packages(now).by_name
    going = [each.name for each in drifts if each.conda and not each.then]
    # Where pip had it then, conda's copy makes way.
    replaced = (projects.get(each.name) for each in drifts if each.then and not each.conda)
    going += [each.conda_package for each in replaced if each and each.conda_package]
    if going := [name for name in going if name in present]:
        yield Uninstall(tuple(going), conda=True)
    for drift in (each for each in drifts if each.conda):
        if not (pin := drift.then):
            continue
        words, old = [drift.name, *filter(None, [pin.version, pin.build])], present.get(drift.name)
        if not all(map(_CONDA_WORD.fullmatch, words)) or pin.channel.startswith("-"):
            raise Unfit(f"`{listing(words)}` is nothing that conda can install")
        channel = f"{pin.channel}::" if pin.channel not in ("", old and old.channel) else ""
        is_there = bool(old and old.version == pin.version and pin.build in ("", old.build))
        if not (old and is_there and old.metadata_present):  # or conda has moved it with another
            yield Install((channel + "=".join(words),), reinstall=is_there, conda=True)

"""Swap distributions in the clone, sparing those that could not be had again."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from packaging.requirements import Requirement

from envdoctor.base.files import list_folder
from envdoctor.base.sizes import disk_size
from envdoctor.base.text import listing
from envdoctor.collect.packages.metadata import read_installed
from envdoctor.installers.client import Index
from envdoctor.installers.settings import IndexSettings
from envdoctor.model.actions import Install, Rebuild
from envdoctor.model.installed import Packages
from envdoctor.model.interpreter import Interpreter
from envdoctor.model.packages import Distribution, canonical
from envdoctor.model.repair import Change
from envdoctor.model.requirements import parse_or_none, satisfies
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.tags import supported_tags
from envdoctor.repair.apply import records, tree
from envdoctor.repair.plan import provenance
from envdoctor.repair.plan.candidates import (
    Cure,
    Drags,
    Repeated,
    Unfit,
    Unreachable,
    is_framework,
)
from envdoctor.repair.plan.cuda_wheels import is_cuda_wheel, left_behind
from envdoctor.repair.plan.limits import limits_of
from envdoctor.repair.plan.sources import with_own_index
from envdoctor.repair.rehearse import edits, site_packages
from envdoctor.repair.rehearse.caches import cache_folder
from envdoctor.repair.rehearse.disk_space import require_space
from envdoctor.repair.rehearse.extension import Builder
from envdoctor.repair.rehearse.losses import Losses, Outgoing
from envdoctor.repair.rehearse.rehearsal import Rehearsal
from envdoctor.repair.rehearse.versions import Selector
from envdoctor.repair.rehearse.wheels import WheelInstaller

_LARGE_DOWNLOAD = 300 * 10**6  # bytes, above which the user is asked before the rehearsal
_UNPACKED_PER_BYTE = 2  # at least, for a wheel


class PackageSwap:
    """One cure's removals and installs of Python distributions."""

    def __init__(
        self, rehearsal: Rehearsal, cure: Cure, snapshot: Snapshot, tried: set[object]
    ) -> None:
        self.rehearsal, self.cure, self.snapshot, self._tried = rehearsal, cure, snapshot, tried
        self._root = rehearsal.clone.root
        self._present = Packages(snapshot).by_name
        self._losses = Losses(rehearsal.clone, cure, snapshot)
        self._outgoing = self._losses.outgoing
        self._arrived: dict[str, Change] = {}
        self._limits = limits_of(rehearsal.sources.project.binding, snapshot)
        self._index = rehearsal.index  # the one that serves what is being installed
        self._sourced: set[str] = set()  # these come from the very place that is on record

    @property
    def changes(self) -> list[Change]:
        manager = self.rehearsal.settings.installer
        removals = [
            Change.of(name, gone.distribution.version, None, manager, None, gone.irreplaceable)
            for name, gone in self._outgoing.items()
            if name not in self._arrived
        ]
        return [self._losses.with_edits(each) for each in (*removals, *self._arrived.values())]

    def remove(self, names: Collection[str], returning: Collection[str] = ()) -> None:
        """Every copy inside the environment, other than conda's."""
        copies = [
            each
            for each in self.snapshot.distributions
            if each.name in names and each.name in self._present and not each.conda_package
        ]
        for each in copies:
            if each.name not in self._outgoing:
                active = self._present[each.name]
                in_use = each if active.conda_package else active
                self._outgoing[each.name] = self._losses.inspect(in_use)
            if each.name not in returning:
                self._losses.lose(each.name, self._outgoing[each.name].edits)
            if each.editable:
                site_packages.unlink_checkout(self._root, self._site(), each.name)
        self._present = {n: each for n, each in self._present.items() if n not in names}
        leaving = [(each, self._sweep(each, each.name in returning)) for each in copies]
        unlisted = site_packages.remove_distributions(self._root, leaving, self._present.values())
        for name, paths in unlisted.items():
            if own := [path.rpartition("-packages/")[2] for path in paths]:
                self._losses.note_loss(name, f"holds {listing(own, 3)}, which it does not list")

    def _sweep(self, each: Distribution, returning: bool) -> site_packages.Sweep:
        """Stray modules may be the fault. Other unlisted files may be the user's data."""
        if not returning and each.name not in self._requested():
            return "all"  # or it would still import
        return "code" if each.name in self.cure.at_fault or not each.has_record else "nothing"

    def make_way_for_conda(self, packages: Collection[str]) -> None:
        """conda does not know of what pip has put over its packages, and would leave half of it."""
        theirs = (each for each in self.snapshot.conda_packages if each.name in packages)
        present = filter(None, (self._present.get(n) for p in theirs for n in p.distributions))
        if names := [each.name for each in present if not each.conda_package]:
            self.remove(names, returning=names)
            for name in names:
                self._losses.lose(name, self._outgoing[name].edits)

    def vet_conda(self, changes: Iterable[Change]) -> Iterator[Change]:
        """conda heeds neither the project's files nor patches, so its choice is judged after."""
        packages = {each.name: each for each in self.snapshot.conda_packages}
        for change in changes:
            version = (change.new or "").partition("=")[0]
            for limit in self._limits if change.kind == "replace" else ():
                if limit.name == change.name and not limit.admits(version):
                    raise Unfit(f"{limit}, and conda chose {version}")
            if old := packages.get(change.name):
                self._losses.carry_conda_edits(old, change)
            yield self._losses.with_edits(change)

    def install(self, actions: Sequence[Install]) -> None:
        if not actions:
            return
        self.rehearsal.sources.require_understood()
        asked = [(self._parse(text), action) for action in actions for text in action.requirements]
        # A reinstall to another build is a move, and may need other dependencies.
        same = [each for each, action in asked if action.reinstall and self._is_installed_as(each)]
        moving = [
            self._exact(each) if a.reinstall else each for each, a in asked if each not in same
        ]
        binary = {canonical(each.name) for each, action in asked if action.binary_only}
        installer = self.rehearsal.installer(self._python.release)
        installer = replace(installer, settings=self._settings(asked, same))
        binary -= {name for name, source in installer.settings.sources.items() if source.url}
        chosen = {canonical(each.name): each for each in self._select(installer, moving, binary)}
        installer = installer.with_sources_of(list(map(str, chosen.values())))
        again = [self._bare(each) for each in same]
        chosen = {canonical(each.name): each for each in again} | chosen
        if chosen:
            self._require_new(chosen, tuple(filter(None, (each.index_url for each in actions))))
            self.put(installer, chosen, binary)

    def _settings(
        self, asked: list[tuple[Requirement, Install]], same: list[Requirement]
    ) -> IndexSettings:
        allowed = self.rehearsal.sources
        moving = [canonical(each.name) for each, _ in asked if each not in same]
        allowed.require_known_source(moving)
        settings = allowed.for_packages([canonical(each.name) for each, _ in asked])
        for wanted, action in asked:
            old = self._old(canonical(wanted.name))
            if old and (source := allowed.source_of(old, wanted in same, action.binary_only)):
                settings = settings.with_sources([source])
        for url in {action.index_url for _, action in asked if action.index_url}:
            names = (canonical(each.name) for each, action in asked if action.index_url == url)
            settings = with_own_index(settings, url, names)
        return settings

    def _old(self, name: str) -> Distribution | None:
        gone = self._outgoing.get(name)
        return gone.distribution if gone else self._present.get(name)

    def rebuild(self, action: Rebuild) -> None:
        self.rehearsal.sources.require_understood()
        self._sourced = {action.name}  # the builder sees to that
        builder, name = Builder(self.rehearsal, action, self.snapshot), action.name
        old = self._losses.inspect(self._present[name])
        prefix = self.rehearsal.runner.folder("unpacked")
        if not old.irreplaceable and any(each.path.endswith(".py") for each in old.edits):
            patch = edits.describe(old.edits)
            raise Unfit(f"{old.distribution} {patch}, which a new build would lose")
        try:
            manager = builder.build(prefix)
            self._admit(prefix, {name}, {name: old}, unlisted=set(), manager=manager)
            self._arrived = {n: replace(each, compiled=True) for n, each in self._arrived.items()}
        finally:
            tree.remove(prefix)

    def _select(
        self, installer: WheelInstaller, wanted: list[Requirement], binary: set[str]
    ) -> list[Requirement]:
        if not wanted:
            return []
        self.rehearsal.progress(f"Resolving {listing(map(str, wanted))}")
        locked = self.rehearsal.sources.project.declared.locked_versions
        absent = [f"{name}=={v}" for name, v in locked.items() if not self._old(name)]
        selector = Selector(
            installer, self._present, self._python.markers, self._limits, self.cure.limits, absent
        )
        compiled = {n for n, d in self._present.items() if any("-any" not in t for t in d.tags)}
        try:
            chosen = selector.select(wanted, binary | compiled)
        except Unfit as error:
            if self.cure.guess or isinstance(error, Unreachable) or compiled <= binary:
                raise
            chosen = selector.select(wanted, binary)
        else:
            binary |= compiled if self.cure.guess else set()
        exact = {canonical(each.name) for each in wanted if "===" in str(each)}
        return [self._exact(each, each.name in exact) for each in map(Requirement, chosen)]

    def _require_new(self, chosen: dict[str, Requirement], indexes: tuple[str, ...]) -> None:
        unasked = chosen.keys() - self._requested()
        dragged = sorted(unasked & self._present.keys())
        has_rivals = self.cure.guess or any(map(is_framework, dragged))
        if dragged and has_rivals and not self.cure.drags:
            raise Drags(dragged)
        # The whole state, which another order of the same changes leads to as well.
        staying = (each.pin for name, each in self._present.items() if name not in chosen)
        pins = frozenset([*staying, *map(str, chosen.values())])
        if (key := (pins, indexes, frozenset(self._outgoing), self.cure.fresh)) in self._tried:
            raise Repeated
        self._tried.add(key)

    def put(
        self, installer: WheelInstaller, chosen: dict[str, Requirement], binary: set[str]
    ) -> None:
        """Install just these, with nothing resolved. Those in `binary` must be wheels."""
        by_url = (name for name, each in chosen.items() if each.url)
        self._sourced = {*installer.settings.sources, *by_url}
        same_index = installer.settings == self.rehearsal.settings
        index = self._index = self.rehearsal.index if same_index else Index(installer.settings)
        sizes = _download_sizes(index, chosen, self._python)
        replaced = {n: self._losses.inspect(self._present[n]) for n in chosen if n in self._present}
        replaced |= {name: self._outgoing[name] for name in chosen if name in self._outgoing}
        sources = installer.settings.sources
        direct = {n for n, each in chosen.items() if each.url or (n in sources and sources[n].url)}
        indexed = {name: old.distribution for name, old in replaced.items() if name not in direct}
        unlisted = {name for name, old in indexed.items() if provenance.is_unlisted(index, old)}
        # Building a source archive runs its code, before anything shows whose it is.
        doubtful = unlisted | {name for name, old in indexed.items() if old.direct_url}
        doubtful |= indexed.keys() if self.rehearsal.sources.is_in_doubt else set()
        wanted = list(map(str, chosen.values()))
        self._agree(sum(filter(None, sizes.values())), wanted)
        self.rehearsal.progress(f"On the copy: installing {listing(wanted)}")
        prefix = self.rehearsal.runner.folder("unpacked")
        try:
            only_wheels = (binary | doubtful) & chosen.keys() - direct
            fresh = self.cure.fresh or any(map(self._losses.has_spoiled_cache, replaced.values()))
            manager = installer.unpack(wanted, prefix, only_wheels, fresh)
            self._admit(prefix, chosen.keys(), replaced, unlisted, manager)
        finally:
            tree.remove(prefix)
        for name, change in self._arrived.items():
            self._arrived[name] = replace(change, download_bytes=sizes.get(name))

    def _admit(
        self,
        prefix: str,
        chosen: Collection[str],
        replaced: dict[str, Outgoing],
        unlisted: set[str],
        manager: str,
    ) -> None:
        """Move what was unpacked under `prefix` into the clone, in the place of `replaced`."""
        unpacked = site_packages.unpacked_site(prefix)
        names = [name for name in list_folder(str(unpacked)) if name.endswith("-info")]
        arrivals = [read_installed(str(unpacked), name).distribution for name in names]
        for new in arrivals:
            if old := replaced.get(new.name):
                self._arrived[new.name] = self._replacement(old, new, new.name in unlisted, manager)
            else:
                self._arrived[new.name] = Change.of(new.name, None, new.version, manager)
        self._outgoing |= replaced
        self.remove({*chosen, *self._orphans(arrivals)}, returning=chosen)
        site_packages.move_in(unpacked, self._root, self._site())
        self._losses.carry_edits(arrivals, replaced, self._site())

    def _replacement(
        self, old: Outgoing, new: Distribution, unlisted: bool, manager: str
    ) -> Change:
        was, why = old.distribution, old.irreplaceable
        if unlisted and not was.unreadable:
            why = why or "is a version that the index does not have"
            self._losses.require_fault(was.name, why)
        if was.origin and was.origin == new.origin:
            # Its folder or file may have changed since, and the old code then exists nowhere else.
            why = why if provenance.module_hashes(new) != old.hashes else None
        elif new.name not in self._sourced:
            if provenance.is_namesake(was, old.hashes, new):
                raise Unfit(
                    f"the index's {new} holds other code than the installed one, which came from"
                    " another place. Name that index in your installer's settings, or the project"
                    " that names it with --project"
                )
            is_same = provenance.is_same_project(was, old.identity, new, bool(why), not unlisted)
            if not is_same and (
                why or not provenance.is_listed_alike(self._index, was, old.identity)
            ):
                origin = why or "describes itself differently"
                raise Unfit(f"{was} {origin}, and the index's {new.name} may be another project")
        copies = [d for d in self.snapshot.distributions if d.name == new.name]
        versions = dict.fromkeys(d.version for d in copies if d.location == was.location)
        return Change.of(new.name, " and ".join(versions), new.version, manager, irreplaceable=why)

    def _orphans(self, arrivals: list[Distribution]) -> set[str]:
        if not any(is_cuda_wheel(each.name) for each in arrivals):
            return set()
        replaced = [each.distribution for each in self._outgoing.values()]
        new = {each.name: each for each in arrivals}
        return left_behind(replaced, self._present | new, self.snapshot) - new.keys()

    def _agree(self, size: int, wanted: list[str]) -> None:
        settings, what = self.rehearsal.settings, listing(wanted, 2)
        require_space(self._root, size * _UNPACKED_PER_BYTE, what, settings.environ)
        if size > _LARGE_DOWNLOAD:
            cache = cache_folder(settings.installer, settings.environ)
            require_space(cache, size, f"the cache of {what}", settings.environ)
            question = f"Download up to {disk_size(size)} to try {listing(wanted, 3)} on a copy?"
            if not self.rehearsal.dialogue.may_download(question):
                raise Unfit("you declined the download")

    def _requested(self) -> set[str]:
        texts = (text for each in self.cure.installs for text in each.requirements)
        return {canonical(each.name) for each in map(parse_or_none, texts) if each}

    def _is_installed_as(self, requirement: Requirement) -> bool:
        old, specifier = self._old(canonical(requirement.name)), str(requirement.specifier)
        if old is None or requirement.extras or not satisfies(old.version, specifier):
            return False
        return "+" not in old.version or specifier in ("", f"=={old.version}")

    def _bare(self, requirement: Requirement) -> Requirement:
        """A reinstall with no version is of the installed one."""
        old = self._present.get(canonical(requirement.name))
        if old and satisfies(old.version, str(requirement.specifier)):
            return parse_or_none(old.pin) or requirement
        return requirement

    def _exact(self, requirement: Requirement, anyway: bool = False) -> Requirement:
        """`torch==2.5.1` is also met by 2.5.1+cpu; `torch===2.5.1` is not."""
        old = self._present.get(canonical(requirement.name))
        if anyway or (old and "+" in old.version):
            return Requirement(re.sub(r"(?<!=)==(?=[\w.!]+$)", "===", str(requirement)))
        return requirement

    def _site(self) -> str:
        if not (folder := records.inside(self._root, f"{self._python.site_packages[-1]}/x")):
            raise Unfit("its site-packages is a link to a folder outside the environment")
        return folder.removesuffix("/x")

    @property
    def _python(self) -> Interpreter:
        if self.snapshot.interpreter is None:
            raise Unfit("the interpreter does not start")
        return self.snapshot.interpreter

    @staticmethod
    def _parse(text: str) -> Requirement:
        if (requirement := parse_or_none(text)) is None or requirement.url:
            raise Unfit(f"`{text}` is not a requirement that an index can serve")
        return requirement


def _download_sizes(
    index: Index, chosen: dict[str, Requirement], python: Interpreter
) -> dict[str, int | None]:
    """As far as the index says."""
    tags = supported_tags(python)

    def size_of(name: str) -> int | None:
        specifier = str(chosen[name].specifier)
        project = index.project_if_served(name, specifier)
        file = project.best_file(specifier, python.version, tags) if project else None
        return file.size if file else None

    with ThreadPoolExecutor(8) as pool:
        return dict(zip(chosen, pool.map(size_of, chosen), strict=True))

"""A copy of an environment to rehearse on, whose changes can be taken back one by one."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from envdoctor.base.files import read_bytes, read_text
from envdoctor.base.immutable import immutable
from envdoctor.collect.environments.patient import Patient
from envdoctor.repair.apply import records, tree
from envdoctor.repair.apply.journal import Changes
from envdoctor.repair.apply.tree import Entry, Manifest
from envdoctor.repair.rehearse import outside
from envdoctor.repair.rehearse.disk_space import require_space
from envdoctor.repair.rehearse.relocate import Relocation

_LARGEST_SCRIPT = 1 << 20
_SCRIPT_FOLDERS = ("bin/", "Scripts/", "local/bin/", "condabin/", "etc/")
_SETTINGS = (".pth", ".egg-link", ".cfg", ".conf", ".cache", ".compiled", ".lock", "/dir")
_FOLDER_BYTES = 4096


@immutable
class _Layer:
    """What one cure wrote. Its files are kept under `folder`, where nothing runs."""

    folder: str
    entries: dict[str, Entry | None]


class Clone:
    """It shares no file with the original, a cache or its own layers: any import may write."""

    def __init__(self, original: Patient, workspace: str, parts: Iterable[str] = ("",)) -> None:
        self.original = original
        self.workspace = workspace
        self._source = os.path.realpath(original.prefix)
        # Longer than the original's path, which can then take its place inside a binary.
        longest = len(os.fsencode(original.prefix)) + 1 - len(os.fsencode(f"{workspace}/env"))
        self.root = os.path.join(workspace, "env" + "_" * min(max(longest, 0), 200))
        self._parts = tuple(parts)
        self._origin = tree.scan(self._source, self._parts)
        self.inward = Relocation([original.prefix, self._source, *self._aliases()], self.root)
        self.outward = Relocation([self.root], original.prefix)
        mirror = os.path.join(workspace, "outside")
        self._links = outside.Links(self._source, self.root, mirror, self._covers)
        self._backups: dict[str, str] = {}  # for a file that is not the original's, its tree
        self._layers: list[_Layer] = []
        self._current: Manifest = {}  # the clone with its layers, and nothing else

    def rewind(self, before: tree.Wanted, saved: str) -> None:
        """Have `create` make the environment as it was before a repair, from its backup."""
        for path, entry in before.items():
            if entry is None:
                self._origin.pop(path, None)
            elif entry.kind != "file" or os.path.lexists(f"{saved}/{path}"):
                self._origin[path], self._backups[path] = entry, saved
        gone = {path for path, entry in before.items() if not tree.is_folder(entry)}
        self._origin = {p: e for p, e in self._origin.items() if gone.isdisjoint(tree.parents(p))}

    def create(self, reflinks: bool) -> None:
        """`reflinks` says whether copies in the workspace take no room."""
        wanted = {path: self._localized(path, entry) for path, entry in self._origin.items()}
        self._require_space(reflinks)
        os.mkdir(self.root)
        if owner := tree.entry_at(self._source):
            tree.give(self.root, owner.user, owner.group)
        files = [path for path, entry in wanted.items() if entry.kind == "file"]
        tree.write(self.root, {p: e for p, e in wanted.items() if e.kind != "file"}, self._bring)
        for folder in {os.path.dirname(path) for path in files} - wanted.keys():
            os.makedirs(f"{self.root}/{folder}", exist_ok=True)  # deleted since a backup was made
        tree.in_parallel(lambda path: self._bring(path, f"{self.root}/{path}"), files)
        self._links.copy()
        self._current = tree.scan(self.root)

    @property
    def patient(self) -> Patient:
        """The clone as its user would have it: their variables lead here, not to the original."""
        environ = {
            name: os.pathsep.join(map(self.counterpart, value.split(os.pathsep)))
            for name, value in self.original.environ.items()
        }
        executable = self.inward.text(self.original.executable)
        return replace(self.original, executable=executable, environ=environ)

    def counterpart(self, text: str) -> str:
        """A path's counterpart in the clone, or itself if the clone does not cover it.

        The path may be one word of several, as in `-isystem PREFIX/include`.
        """
        moved = self.inward.text(text)
        if self._parts == ("",) or os.path.lexists(moved):
            return moved
        counterparts = re.findall(rf"{re.escape(self.root)}[^\s'\",;=]*", moved)
        return moved if all(map(os.path.lexists, counterparts)) else text

    @property
    def depth(self) -> int:
        return len(self._layers)

    def tidy(self) -> None:
        """Take back all that was written outside a layer."""
        self._restore(())

    @property
    def has_lost_a_release(self) -> bool:
        """Whether one that a layer installed has been replaced outside a layer."""
        paths = (p for layer in self._layers for p in layer.entries if p.endswith(".dist-info"))
        return any(p in self._current and not os.path.lexists(f"{self.root}/{p}") for p in paths)

    def seal(self) -> bool:
        """End the layer. False if nothing was written."""
        found = tree.scan(self.root)
        entries = tree.differences(self._current, found)
        folder = os.path.join(self.workspace, f"layer-{len(self._layers)}")
        self._layers.append(_Layer(folder, entries))
        files = [path for path, entry in entries.items() if entry and entry.kind == "file"]
        for each in {folder, *(os.path.dirname(f"{folder}/{path}") for path in files)}:
            os.makedirs(each, exist_ok=True)

        def keep(path: str) -> None:
            # The layer takes the file itself, which an installer may have linked to its cache.
            os.rename(f"{self.root}/{path}", f"{folder}/{path}")
            tree.copy(f"{folder}/{path}", f"{self.root}/{path}")

        tree.in_parallel(keep, files)
        self._current = found
        self._notice(files)
        return bool(entries)

    def revert(self) -> None:
        """Take back the newest layer."""
        layer = self._layers.pop()
        self._restore(layer.entries)
        tree.remove(layer.folder)

    def _restore(self, paths: Iterable[str]) -> None:
        """Make `paths`, and whatever has changed unasked, what the layers say."""
        changed = {*paths, *tree.differences(self._current, tree.scan(self.root))}
        tree.write(self.root, {path: self._entry(path) for path in changed}, self._bring)
        self._notice(changed)

    def _notice(self, paths: Iterable[str]) -> None:
        view = tree.View(self.root)
        for path in paths:
            if entry := view.entry(path):
                self._current[path] = entry
            else:
                self._current.pop(path, None)

    def sealed(self, path: str) -> tuple[str, Entry | None]:
        """`path` as it was before the open layer, and the tree that still has its contents."""
        if layer := self._layer_of(path):
            return layer.folder, layer.entries[path]
        return self._backups.get(path, self._source), self._origin.get(path)

    def was_there(self, path: str) -> bool:
        """Before any layer."""
        return path in self._origin

    def bring_back(self, path: str, place: str) -> None:
        """Put at `place` the file that `path` was before the open layer."""
        tree.write(self.root, {place: self._entry(path)}, lambda _, to: self._bring(path, to))

    def export(self, staged: str) -> Changes:
        """Build under `staged` the files of all layers, as the original needs them."""
        after = {path: entry for layer in self._layers for path, entry in layer.entries.items()}
        for path, entry in after.items():
            if entry and entry.kind == "link":
                after[path] = entry._replace(target=self._target_outside(path, entry))
        files = {path: entry for path, entry in after.items() if entry and entry.kind == "file"}
        os.mkdir(staged)
        tree.write(staged, files, lambda p, to: tree.link_or_copy(f"{self.sealed(p)[0]}/{p}", to))
        moved = {path for path in files if self._move_out(f"{staged}/{path}")}
        records.correct(staged, files, moved)
        after |= {path: tree.entry_at(f"{staged}/{path}") for path in files}
        view = tree.View(self._source)
        before = {p: self._origin.get(p) if self._covers(p) else view.entry(p) for p in after}
        differing = [path for path in after if after[path] != before[path]]
        return Changes({p: before[p] for p in differing}, {p: after[p] for p in differing})

    def _target_outside(self, path: str, link: Entry) -> str:
        old = self._origin.get(path)
        if old and old.kind == "link" and self._localized(path, old).target == link.target:
            return old.target
        return self._links.real(self.outward.text(link.target))

    def _covers(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{part}/") or not part for part in self._parts)

    def _move_out(self, path: str) -> bool:
        # Python corrects the file name in bytecode as it loads it.
        if path.endswith(".pyc") or not self.outward.is_named_in(path):
            return False
        with open(path, "rb") as file:
            data = file.read()
        moved = self.outward.binary(data) if b"\0" in data else self.outward.script(data)
        tree.replace_contents(path, moved)
        return True

    def _layer_of(self, path: str) -> _Layer | None:
        return next((layer for layer in reversed(self._layers) if path in layer.entries), None)

    def _entry(self, path: str) -> Entry | None:
        if layer := self._layer_of(path):
            return layer.entries[path]
        return self._localized(path, self._origin[path]) if path in self._origin else None

    def _localized(self, path: str, entry: Entry) -> Entry:
        if entry.kind == "folder":
            return entry._replace(mode=entry.mode | 0o700)
        if entry.kind == "link":
            return entry._replace(target=self._links.target(path, entry.target))
        return entry

    def _bring(self, path: str, destination: str) -> None:
        root, entry = self.sealed(path)
        assert entry is not None
        tree.copy_or_blank(f"{root}/{path}", destination)
        if not self._layer_of(path) and self._may_name_prefix(path, entry):
            with contextlib.suppress(PermissionError):
                self._move_in(path, destination)

    def _may_name_prefix(self, path: str, entry: Entry) -> bool:
        if entry.size > _LARGEST_SCRIPT or path.startswith("conda-meta/"):
            return False
        if _is_script_or_setting(path):
            return True
        # Any text may name a system's prefix, such as /usr, and mean no file of the clone's.
        is_own_prefix = self._parts == ("",) or "conda-meta" in self._parts
        return is_own_prefix and not tree.is_bytecode(path) and "-info/" not in path

    def _move_in(self, path: str, copy: str) -> None:
        data = read_bytes(copy)
        if os.name != "nt" and not self.inward.may_be_in(data):  # there, case does not count
            return
        moved = self.inward.program(data)
        if moved != data and (_is_script_or_setting(path) or not self._is_shipped(path, data)):
            tree.replace_contents(copy, moved)

    def _is_shipped(self, path: str, data: bytes) -> bool:
        """A wheel was built elsewhere, so what reads like this prefix, as /venv may, is not."""
        listed = self._wheel_files.get(path)
        return listed is not None and listed.sha256 == hashlib.sha256(data).hexdigest()

    @cached_property
    def _wheel_files(self) -> dict[str, records.Listed]:
        folders = (path for path in self._origin if path.endswith(".dist-info"))
        lists = (records.listed_by_wheel(self._source, folder) for folder in folders)
        return {path: listed for each in lists for path, listed in each.items()}

    def _aliases(self) -> set[str]:
        """Scripts name the environment as it was called on the day of their install."""
        texts = list(self.original.environ.values())
        for path, entry in self._origin.items():
            is_small = entry.kind == "file" and entry.size <= _LARGEST_SCRIPT
            if is_small and _is_script_or_setting(path):
                is_program = path.startswith(_SCRIPT_FOLDERS) and "activate" not in path
                texts.append(read_text(f"{self._source}/{path}", 512 if is_program else 1 << 16))
        return outside.aliases(self._source, texts)

    def _require_space(self, reflinks: bool) -> None:
        entries = [*self._origin.values(), *self._links.entries]
        size = sum(_FOLDER_BYTES for entry in entries if entry.kind == "folder")
        if not reflinks:
            size += sum(entry.size for entry in entries)
        purpose = "a copy of the environment"
        require_space(self.workspace, size, purpose, self.original.environ, len(entries))


def _is_script_or_setting(path: str) -> bool:
    return path.startswith(_SCRIPT_FOLDERS) or path.endswith(_SETTINGS) or "/__editable__" in path

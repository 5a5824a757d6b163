"""A cheap copy of an environment to rehearse on, whose changes can be taken back one by one."""

import os
from collections.abc import Iterable

from envdoctor.collect.files import read_bytes
from envdoctor.collect.patient import Patient
from envdoctor.immutable import immutable
from envdoctor.repair import records, tree
from envdoctor.repair.journal import Changes
from envdoctor.repair.relocate import Relocation
from envdoctor.repair.room import require_room
from envdoctor.repair.tree import Entry, Manifest

_LARGEST_SCRIPT = 1 << 20
_SCRIPT_FOLDERS = ("bin/", "Scripts/", "local/bin/", "condabin/", "etc/")
_SETTINGS = (".pth", ".egg-link", ".cfg", ".conf", ".cache", ".compiled", ".lock", "/dir")
_FOLDER_BYTES = 4096


@immutable
class _Layer:
    """What one cure wrote. Its files have a second name under `folder`."""

    folder: str
    entries: dict[str, Entry | None]


class Clone:
    """Files are hard links to the original's, except those that something may rewrite in place."""

    def __init__(self, original: Patient, workspace: str, parts: Iterable[str] = ("",)) -> None:
        self.original = original
        self.workspace = workspace
        self._source = os.path.realpath(original.prefix)
        # Longer than the original's path, which can then take its place inside a binary.
        longest = len(os.fsencode(original.prefix)) + 1 - len(os.fsencode(f"{workspace}/env"))
        self.root = os.path.join(workspace, "env" + "_" * min(max(longest, 0), 200))
        self.inward = Relocation([original.prefix, self._source], self.root)
        self.outward = Relocation([self.root], original.prefix)
        self._parts = tuple(parts)
        self._origin = tree.scan(self._source, self._parts)
        self._layers: list[_Layer] = []
        self._current: Manifest = {}

    def create(self, links: bool) -> None:
        """`links` says whether the workspace can hold hard links to the original."""
        self._require_room(links)
        os.mkdir(self.root)
        if owner := tree.entry_at(self._source):
            tree.give(self.root, owner.user, owner.group)
        wanted = {path: self._localized(entry) for path, entry in self._origin.items()}
        tree.write(self.root, wanted, self._bring)

    @property
    def patient(self) -> Patient:
        """The clone as its user would have it: their variables lead here, not to the original."""
        environ = {
            name: os.pathsep.join(map(self.counterpart, value.split(os.pathsep)))
            for name, value in self.original.environ.items()
        }
        executable = self.inward.text(self.original.executable)
        return Patient(executable, environ, self.original.cwd)

    def counterpart(self, path: str) -> str:
        """A path's twin in the clone, or itself if the clone does not cover it."""
        moved = self.inward.text(path)
        return moved if self._parts == ("",) or os.path.lexists(moved) else path

    @property
    def depth(self) -> int:
        return len(self._layers)

    def mark(self) -> None:
        """Begin a layer. What the checks have left in the clone by now is no part of it."""
        self._current = tree.scan(self.root)

    def seal(self) -> bool:
        """End the layer. False if nothing was written."""
        entries = tree.differences(self._current, tree.scan(self.root))
        folder = os.path.join(self.workspace, f"layer-{len(self._layers)}")
        self._layers.append(_Layer(folder, entries))
        os.mkdir(folder)
        files = {path: entry for path, entry in entries.items() if entry and entry.kind == "file"}
        tree.write(folder, files, lambda path, to: _share(self.root, path, files[path], to))
        return bool(entries)

    def revert(self) -> None:
        """Take back the newest layer."""
        layer = self._layers.pop()
        wanted = {path: self._entry(path) for path in layer.entries}
        for path in tree.scan(self.root):  # and what imports have since put into its folders
            gone = (p for p in tree.parents(path) if p in wanted and not tree.is_folder(wanted[p]))
            if path not in wanted and any(gone):
                wanted[path] = None
        tree.write(self.root, wanted, self._bring)
        tree.remove(layer.folder)

    def sealed(self, path: str) -> tuple[str, Entry | None]:
        """`path` as it was before the open layer, and the tree that still has its contents."""
        if layer := self._layer_of(path):
            return layer.folder, layer.entries[path]
        return self._source, self._origin.get(path)

    def bring_back(self, path: str, place: str) -> None:
        """Put at `place` the file that `path` was before the open layer."""
        tree.write(self.root, {place: self._entry(path)}, lambda _, to: self._bring(path, to))

    def export(self, staged: str) -> Changes:
        """Build under `staged` the files of all layers, as the original needs them."""
        after = {path: entry for layer in self._layers for path, entry in layer.entries.items()}
        for path, entry in after.items():
            if entry and entry.kind == "link":
                after[path] = entry._replace(target=self.outward.text(entry.target))
        files = {path: entry for path, entry in after.items() if entry and entry.kind == "file"}
        os.mkdir(staged)
        tree.write(staged, files, self._bring)
        moved = {path for path in files if self._move_out(f"{staged}/{path}")}
        records.correct(staged, files, moved)
        after |= {path: tree.entry_at(f"{staged}/{path}") for path in files}
        view = tree.View(self._source)
        before = {p: self._origin.get(p) if self._covers(p) else view.entry(p) for p in after}
        differing = [path for path in after if after[path] != before[path]]
        return Changes({p: before[p] for p in differing}, {p: after[p] for p in differing})

    def _covers(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{part}/") or not part for part in self._parts)

    def _move_out(self, path: str) -> bool:
        # Python corrects the file name in bytecode as it loads it.
        if (
            path.endswith(".pyc")
            or _is_downloaded_library(path)
            or not self.outward.is_named_in(path)
        ):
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
        return self._localized(self._origin[path]) if path in self._origin else None

    def _localized(self, entry: Entry) -> Entry:
        if entry.kind == "folder":
            return entry._replace(mode=entry.mode | 0o700)
        return entry._replace(target=self.inward.text(entry.target)) if entry.target else entry

    def _bring(self, path: str, destination: str) -> None:
        layer = self._layer_of(path)
        entry = layer.entries[path] if layer else self._origin[path]
        assert entry is not None
        copied = _share(layer.folder if layer else self._source, path, entry, destination)
        if copied and not layer and not path.startswith("conda-meta/"):
            data = read_bytes(destination)
            moved = self.inward.launcher(data) if b"\0" in data else self.inward.script(data)
            if moved and moved != data:
                tree.replace_contents(destination, moved)

    def _require_room(self, links: bool) -> None:
        sizes = [
            _FOLDER_BYTES if entry.kind == "folder" else entry.size
            for path, entry in self._origin.items()
            if not links or entry.kind == "folder" or _is_rewritten(path, entry)
        ]
        purpose = "a copy of the environment to rehearse on"
        require_room(self.workspace, sum(sizes), purpose, self.original.environ, len(sizes))


def _is_downloaded_library(path: str) -> bool:
    """Spares reading gigabytes. Beyond its clone, layer and staged names, it has one in a cache."""
    status = os.stat(path)
    return status.st_nlink > 3 and status.st_size > 32 << 20


def _is_rewritten(path: str, entry: Entry) -> bool:
    """Whether an installer or its hooks may write into this file, or it may name its prefix."""
    if path.startswith("conda-meta/"):
        return True
    named = path.startswith(_SCRIPT_FOLDERS) or path.endswith(_SETTINGS)
    return (named or "/__editable__" in path) and entry.size <= _LARGEST_SCRIPT


def _share(root: str, path: str, entry: Entry, destination: str) -> bool:
    """Link the file, or copy it if it may be rewritten, which makes this True."""
    if rewritten := _is_rewritten(path, entry):
        tree.copy(f"{root}/{path}", destination)
    else:
        tree.link_or_copy(f"{root}/{path}", destination)
    return rewritten

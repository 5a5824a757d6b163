"""Write a rehearsed change into the environment, and take it back.

No installer ever runs on the environment itself. So every path that will be written is known, and
is journalled and saved, before the first of them changes.
"""

import dataclasses
import os
import posixpath
from collections.abc import Iterable, Sequence

from envdoctor.base.errors import DoctorError
from envdoctor.base.text import count, listing
from envdoctor.model.repair import RepairRecord
from envdoctor.repair.apply import conda_history, locks, project_files, tree
from envdoctor.repair.apply.journal import Attempt, Changes, Stage
from envdoctor.repair.apply.reinstalls import without_reinstalled
from envdoctor.repair.apply.tree import Entry, View, Wanted


def apply(
    attempt: Attempt,
    record: RepairRecord,
    changes: Changes,
    staged: str,
    rewrites: Sequence[project_files.Rewrite] = (),
) -> None:
    """Turn `changes.before` into `changes.after`, with the files under `staged`.

    On any failure the environment is put back before the error goes on.
    """
    root = attempt.journal.prefix
    view = View(root)
    if foreign := _foreign(view, changes.after, [changes.before]):
        raise DoctorError(
            f"{listing(foreign, 3)} changed in {root} in the meantime. Nothing was changed;"
            " run the same command again"
        )
    after = _bystanders(view, changes.after) | changes.after
    before = {path: view.entry(path) for path in after}
    _require_writable(view, after)
    locks.require_unlocked(root, after)
    size = _save(root, before, attempt.choose_saved())
    files = project_files.prepare(attempt, rewrites)
    record = dataclasses.replace(record, saved_bytes=size, files=tuple(f.path for f in files))
    attempt.store(record, Changes(before, after), files)
    attempt.enter(Stage.APPLYING)
    try:
        tree.write(root, after, lambda path, to: tree.link_or_copy(f"{staged}/{path}", to))
        project_files.write(rewrites)
    except BaseException:
        restore(attempt)
        raise


def conflicts(attempt: Attempt) -> list[str]:
    """The paths that undoing would overwrite, and that something else has changed since."""
    return [*project_files.conflicts(attempt), *_conflicts_inside(attempt)]


def _conflicts_inside(attempt: Attempt) -> list[str]:
    changes = attempt.changes()
    accepted: list[Wanted] = [changes.after, changes.before]
    if attempt.stage is not Stage.APPLIED:  # caught between a removal and a creation
        accepted.append(dict.fromkeys(changes.after))
    foreign = _foreign(View(attempt.journal.prefix), changes.before, accepted)
    if conda_history.HISTORY in foreign and conda_history.without_cure(attempt, changes):
        foreign.remove(conda_history.HISTORY)
    if foreign and attempt.project_files():
        return without_reinstalled(foreign, attempt.journal.prefix, changes)
    return foreign


def spoiled(attempt: Attempt) -> list[str]:
    """The saved files that are gone, or were written to through another of their hard links."""
    saved, view = attempt.saved, View(attempt.journal.prefix)
    return project_files.spoiled(attempt) + sorted(
        path
        for path, entry in attempt.changes().before.items()
        if entry
        and entry.kind == "file"
        and not tree.is_bytecode(path)
        and not _same_contents(tree.entry_at(f"{saved}/{path}"), entry)
        and not tree.alike(view.entry(path), entry)
    )


def restore(attempt: Attempt) -> str | None:
    """Put back what the attempt changed, and leave it as one that changed nothing.

    Anything of someone else's that stands in the way is kept in the folder that is returned.
    """
    root, saved = attempt.journal.prefix, attempt.saved
    changes, view = attempt.changes(), View(root)
    before = changes.before
    locks.require_unlocked(root, (p for p in before if view.entry(p) != before[p]))
    kept_in = None
    foreign, edited = _conflicts_inside(attempt), project_files.conflicts(attempt)
    if foreign or edited:
        kept_in = _fresh_name(os.path.join(attempt.journal.folder, f"set-aside-{attempt.number}"))
        _save(root, {path: view.entry(path) for path in foreign}, kept_in)
        project_files.set_aside(edited, kept_in)
    wanted = _bystanders(view, before) | before
    for path, entry in before.items():
        if entry and entry.kind == "file" and not os.path.lexists(f"{saved}/{path}"):
            del wanted[path]
    # A link that has since taken a folder's place must not lead the restored files outside.
    for folder in {parent for path in before if before[path] for parent in tree.parents(path)}:
        if folder not in wanted and (entry := view.entry(folder)) and not tree.is_folder(entry):
            wanted[folder] = entry._replace(kind="folder", mode=0o755, target="")
    log = conda_history.without_cure(attempt, changes)
    attempt.enter(Stage.UNDOING)
    if log:
        del wanted[conda_history.HISTORY]
        conda_history.put_back(attempt, log)
    tree.write(root, wanted, lambda path, to: _bring_back(f"{saved}/{path}", to, before[path]))
    project_files.restore(attempt)
    attempt.enter(Stage.PLANNING)
    return kept_in


def _bring_back(source: str, destination: str, entry: Entry | None) -> None:
    if entry is None or tree.alike(tree.entry_at(source), entry):
        tree.link_or_copy(source, destination)
    else:  # its mode was changed through another link, which must keep the new one
        tree.copy(source, destination)
        os.chmod(destination, entry.mode)


def _same_contents(saved: Entry | None, entry: Entry) -> bool:
    return saved is not None and (saved.size, saved.modified) == (entry.size, entry.modified)


def _foreign(view: View, wanted: Wanted, accepted: Sequence[Wanted]) -> list[str]:
    """What writing `wanted` would destroy that none of the `accepted` states accounts for."""
    # A folder is no loss by itself, and some packages make an empty one when they are first used.
    extra = (path for path in _bystanders(view, wanted) if not tree.is_folder(view.entry(path)))
    found = [path for path in extra if not path.endswith(tree.PARTIAL)]
    for path in wanted:
        entry = view.entry(path)
        if not any(_matches(entry, state[path]) for state in accepted):
            found.append(path)
    folders = {parent for path in wanted for parent in tree.parents(path)} - wanted.keys()
    found += [path for path in folders if view.entry(path) and not view.has_folder(path)]
    return sorted(path for path in found if not tree.is_bytecode(path))


def _matches(entry: Entry | None, expected: Entry | None) -> bool:
    # A folder gets its mode a moment after it is made.
    return tree.alike(entry, expected) or (tree.is_folder(entry) and tree.is_folder(expected))


def _bystanders(view: View, wanted: Wanted) -> dict[str, Entry | None]:
    """What else has to go: the contents of folders that go, and bytecode of sources that change."""
    found: list[str] = []
    stems: dict[str, set[str]] = {}
    for path, entry in wanted.items():
        if not tree.is_folder(entry) and tree.is_folder(view.entry(path)):
            inside = [f"{path}/{name}" for name in view.names(path)]
            others = [each for each in inside if each not in wanted]
            found += [each for each in tree.scan(view.root, others) if each.startswith(f"{path}/")]
        elif path.endswith(".py"):
            folder, name = posixpath.split(path)
            stems.setdefault(posixpath.join(folder, "__pycache__"), set()).add(name[:-3])
            found += [path + end for end in "co" if view.entry(path + end)]
    for cache, modules in stems.items():
        names = view.names(cache)
        stale = [f"{cache}/{name}" for name in names if name.split(".")[0] in modules]
        found += stale
        if stale and len(stale) == len(names):
            found.append(cache)
    needed = {parent for path in wanted if wanted[path] for parent in tree.parents(path)}
    return {path: None for path in found if path not in wanted and path not in needed}


def _require_writable(view: View, paths: Iterable[str]) -> None:
    folders = {posixpath.dirname(path) for path in paths}
    places = [os.path.join(view.root, each) for each in sorted(folders) if view.has_folder(each)]
    if closed := [place for place in places if not os.access(place, os.W_OK | os.X_OK)]:
        raise DoctorError(
            f"cannot write to {count(len(closed), 'folder')} that the cure changes, such as"
            f" {closed[0]}. Nothing was changed"
        )


def _save(root: str, entries: Wanted, folder: str) -> int:
    """Keep the files among `entries` under `folder`, on the disk. Returns their size."""
    files = {path: entry for path, entry in entries.items() if entry and entry.kind == "file"}
    folders = sorted({"", *(parent for path in files for parent in tree.parents(path))})
    for each in folders:
        os.makedirs(os.path.join(folder, each), exist_ok=True)

    def keep(path: str) -> None:
        # Through another name, in a cache or after a reinstall from it, it could still be changed.
        if os.lstat(f"{root}/{path}").st_nlink > 1:
            tree.copy(f"{root}/{path}", f"{folder}/{path}")
            copied.append(path)
        elif not tree.link_or_copy(f"{root}/{path}", f"{folder}/{path}"):
            copied.append(path)

    copied: list[str] = []
    tree.in_parallel(keep, list(files))
    tree.in_parallel(lambda path: tree.flush(f"{folder}/{path}"), copied)
    for each in [*folders, os.pardir]:
        tree.flush(os.path.join(folder, each))
    return sum(entry.size for entry in files.values())


def _fresh_name(path: str) -> str:
    while os.path.lexists(path):
        path += "+"
    return path

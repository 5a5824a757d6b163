"""The files of the user's project that a repair rewrites, journalled beside the environment's.

They are compared by their contents, since a checkout or an editor changes their times.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable, Sequence
from functools import partial

from envdoctor.base.errors import DoctorError
from envdoctor.base.files import file_digest
from envdoctor.base.immutable import immutable
from envdoctor.repair.apply import tree
from envdoctor.repair.apply.journal import Attempt, ProjectFile


@immutable
class Rewrite:
    path: str  # absolute, and no link
    old: bytes | None  # None for a new file
    new: bytes


def prepare(attempt: Attempt, rewrites: Sequence[Rewrite]) -> list[ProjectFile]:
    """Keep the files as they are, for the journal. The project is not yet touched."""
    files = []
    for number, each in enumerate(rewrites):
        file = ProjectFile(each.path, _digest(each.old), _digest(each.new))
        if _digest_at(each.path) != file.before:
            raise DoctorError(
                f"{each.path} changed in the meantime. Nothing was changed;"
                " run the same command again"
            )
        if each.old is not None:
            tree.copy(each.path, _saved(attempt, number))
            tree.flush(_saved(attempt, number))
        files.append(file)
    return files


def write(rewrites: Sequence[Rewrite]) -> None:
    for each in rewrites:
        _put(each.path, partial(_create, each))


def conflicts(attempt: Attempt) -> list[str]:
    """Those that have been edited, moved or deleted since."""
    files = attempt.project_files()
    return [each.path for each in files if _digest_at(each.path) not in (each.before, each.after)]


def spoiled(attempt: Attempt) -> list[str]:
    return [
        each.path
        for number, each in enumerate(attempt.project_files())
        if each.before not in (_digest_at(_saved(attempt, number)), _digest_at(each.path))
    ]


def set_aside(paths: Sequence[str], folder: str) -> None:
    for path in filter(os.path.isfile, paths):
        kept = os.path.join(folder, "project", os.path.splitdrive(path)[1].lstrip("/\\"))
        os.makedirs(os.path.dirname(kept), exist_ok=True)
        tree.copy(path, kept)
        tree.flush(kept)


def restore(attempt: Attempt) -> None:
    """Running this again after an interruption finishes the job."""
    lost = spoiled(attempt)
    for number, each in enumerate(attempt.project_files()):
        if not os.path.isdir(os.path.dirname(each.path)):
            continue
        tree.remove(_partial(each.path))
        if each.path in lost or _digest_at(each.path) == each.before:
            continue
        if each.before is None:
            os.unlink(each.path)
        else:  # a link needs no room on a full disk
            _put(each.path, partial(tree.link_or_copy, _saved(attempt, number)))


def _put(path: str, create: Callable[[str], object]) -> None:
    tree.remove(place := _partial(path))
    create(place)
    tree.flush(place)
    os.replace(place, path)
    tree.flush(os.path.dirname(path))


def _create(rewrite: Rewrite, place: str) -> None:
    with open(place, "xb") as file:
        if old := tree.entry_at(rewrite.path):  # before the text, which may hold a login
            tree.give(place, old.user, old.group)
            os.chmod(place, old.mode)
        elif folder := tree.entry_at(os.path.dirname(place)):
            tree.give(place, folder.user, folder.group)
        file.write(rewrite.new)


def _partial(path: str) -> str:
    return os.path.join(os.path.dirname(path), tree.PARTIAL)


def _saved(attempt: Attempt, number: int) -> str:
    return os.path.join(attempt.folder, f"project-file-{number}")


def _digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


def _digest_at(path: str) -> str | None:
    """Empty for what is there, and is no file that can be read."""
    if not os.path.lexists(path):
        return None
    with contextlib.suppress(OSError):
        return file_digest(path).hex() if os.path.isfile(path) else ""
    return ""

"""Compares installed files with their installer's record. Sizes first; hashes only on suspicion."""

import base64
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import combinations

from envdoctor.base.files import file_digest, read_text
from envdoctor.collect.native.elf import NotElf, TruncatedElf, read_elf
from envdoctor.collect.packages.conda import CondaInstalled
from envdoctor.collect.packages.inventory import Inventory
from envdoctor.collect.packages.metadata import LIBRARY, MODULE_ENDINGS, Installed, Recorded
from envdoctor.model.packages import AlteredFile, Damage, Overlap
from envdoctor.model.paths import module_name

SAMPLE = 12
# Files whose loss no import notices; people delete them to slim an image.
_INESSENTIAL_FOLDER = re.compile(
    r"(^|/)(tests?|testing|testsuite|docs?|examples?|benchmarks?|include|__pycache__)/"
    r"|^(\.\./|bin/|share/|[^/]*\.(dist-info|egg-info|data)/)"
)
_INESSENTIAL = re.compile(
    rf"{_INESSENTIAL_FOLDER.pattern}"
    r"|(^|/)(__pycache__|test_[^/]*|conftest\.py|setup\.py|py\.typed"
    r"|(README|LICENSE|COPYING|NOTICE)[^/]*)$"
    r"|\.(pyi|pxd|pyx|pxi|h|hpp|cuh|c|cc|cpp|f|f90|a|md|rst|cmake|map|po|mo|exe|pth)$"
)
_NAMESPACE_STUB = re.compile(r"declare_namespace|extend_path")
_MOST_HASHED = 512 << 20  # bytes for one distribution


def is_library(name: str) -> bool:
    return bool(LIBRARY.search(name))


def inspect_files(item: Installed, inventory: Inventory) -> Damage:
    """One listing for each folder, and one size for each file of code."""
    location, by_folder = item.distribution.location, item.folders
    missing, strays, overriding = [], [], []
    for folder, listed in by_folder.items():
        if folder and _INESSENTIAL_FOLDER.search(folder + "/"):
            continue
        start, base = (f"{folder}/" if folder else ""), f"{location}/{folder}".rstrip("/") + "/"
        try:
            present = set(os.listdir(base) if folder else inventory.listings[location])
        except OSError:
            present = set()
        present.discard("__pycache__")
        if present == listed:
            continue
        missing += [start + file for file in listed - present]
        stub = f"{start}__init__.py"
        if missing[-1:] == [stub] and _is_shared_stub(item, stub, inventory):
            missing.pop()
        for file in present - listed if folder else ():
            stem = file.partition(".")[0]
            if file.endswith(MODULE_ENDINGS) and not inventory.lists(item, start + file):
                strays.append(base + file)
            if f"{stem}.py" in listed and _outranks_source(base, file, start, by_folder):
                overriding.append(base + file)
    altered = [] if item.distribution.conda_package else list(_of_another_size(item, set(missing)))
    missing = [os.path.join(location, name) for name in missing if not _INESSENTIAL.search(name)]
    return _damage(missing, altered, strays, overriding)


def _of_another_size(item: Installed, missing: set[str]) -> Iterator[AlteredFile]:
    files, location = item.files, item.distribution.location
    for name in [name for name in files if name[-3:] == ".py"] + item.libraries:
        if "/tests/" in name or (recorded := files[name][1]) < 0:
            continue
        size = _size(path := f"{location}/{name}")
        if size != recorded and name not in missing and not _INESSENTIAL.search(name):
            is_cut = size == 0 or (not path.endswith(".py") and _is_truncated(path))
            yield AlteredFile(path, size, recorded, is_cut)


def inspect_conda_files(conda: CondaInstalled) -> Damage:
    """Code that is gone, and libraries that are cut short. conda rewrites too much for more."""
    if not conda.package.metadata_present:  # pip has replaced it, which is another matter
        return Damage()
    missing, altered = [], []
    for name in conda.files:
        if name.endswith(".py") or is_library(name):
            path = f"{conda.prefix}/{name}"
            if not os.path.lexists(path):
                if not _INESSENTIAL.search(name):
                    missing.append(path)
            elif is_library(name) and not os.path.islink(path) and _is_truncated(path):
                altered.append(AlteredFile(path, os.path.getsize(path), -1, True))
    return _damage(missing, altered, [], [])


def files_with_wrong_hash(item: Installed) -> list[str]:
    code = [n for n in item.files if not _INESSENTIAL.search(n) and item.files[n][0]]
    budget, wrong = _MOST_HASHED, []
    for name in sorted(code, key=lambda name: item.files[name][1]):
        budget -= item.files[name][1]
        if budget > 0 and _matches(item.path(name), item.files[name]) is False:
            wrong.append(item.path(name))
    return wrong[:SAMPLE]


def find_overlaps(inventory: Inventory) -> Iterator[Overlap]:
    pairs = {pair for owners in inventory.by_top.values() for pair in combinations(owners, 2)}
    for first, second in sorted(pairs, key=lambda pair: [i.distribution.name for i in pair]):
        if first.distribution.name == second.distribution.name:
            continue
        differing = sorted(
            name
            for name in first.files.keys() & second.files.keys()
            if first.files[name] != second.files[name]
            and (name.endswith(".py") or is_library(name))
            and not _INESSENTIAL.search(name)
            and not _is_namespace_stub(first, second, name)
        )
        if differing:
            yield _overlap(first, second, differing)


def _overlap(first: Installed, second: Installed, differing: list[str]) -> Overlap:
    def intact(item: Installed) -> int:
        smallest = sorted(differing, key=lambda name: item.files[name][1])[:3]
        return sum(bool(_matches(item.path(name), item.files[name])) for name in smallest)

    loser, winner = sorted((first, second), key=intact)
    modules = [n for n in loser.files if n.endswith(MODULE_ENDINGS) and not _INESSENTIAL.search(n)]
    tops = {name.partition("/")[0] for name in differing}
    modules = [name for name in modules if name.partition("/")[0] in tops]
    orphans = [name for name in modules if name not in winner.files]
    public = sorted((n for n in orphans if "/_" not in n.replace("/__init__", "")), key=len)
    return Overlap(
        winner=winner.distribution.metadata_path,
        loser=loser.distribution.metadata_path,
        files=tuple(winner.path(name) for name in sorted(differing, key=len)[:SAMPLE]),
        file_count=len(differing),
        entry_differs=any(module_name(name) in loser.distribution.modules for name in differing),
        orphans=tuple(module_name(name) for name in public[:SAMPLE]),
        orphan_share=len(orphans) / max(len(modules), 1),
    )


def _is_namespace_stub(first: Installed, second: Installed, name: str) -> bool:
    """The __init__.py of a folder that is meant to be shared."""
    if not name.endswith("__init__.py"):
        return False
    size = max(first.files[name][1], second.files[name][1])
    if size < 2:
        return True
    text = read_text(first.path(name), 1 << 16)
    code = re.sub(r'(?s)""".*?"""|#[^\n]*', "", text).strip()
    return bool(_NAMESPACE_STUB.search(code) and len(code) < 400) or (size < 1500 and not code)


def _is_shared_stub(item: Installed, name: str, inventory: Inventory) -> bool:
    """Uninstalling one sharer of a folder takes its __init__.py along, which Python 3 can bear."""
    sharers = inventory.by_top.get(item.path(name.partition("/")[0]), ())
    size = item.files[name][1]
    return size == 0 or (len(sharers) > 1 and 0 < size < 1000)


def _outranks_source(base: str, file: str, start: str, by_folder: dict[str, set[str]]) -> bool:
    """Python takes a package, then an extension module, before a source file of the same name."""
    if file.endswith((".so", ".pyd")):
        return True
    unlisted_folder = "." not in file and start + file not in by_folder
    return unlisted_folder and os.path.exists(f"{base}{file}/__init__.py")


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:  # a dead link, or a loop of them
        return 0


def _is_truncated(path: str) -> bool:
    if path.endswith((".pyd", ".dll")):
        from envdoctor.collect.native.pe import is_truncated

        return is_truncated(path)
    try:
        read_elf(path)
    except NotElf as error:
        return isinstance(error, TruncatedElf)
    return False


def _matches(path: str, recorded: Recorded) -> bool | None:
    """None where there is nothing to compare."""

    algorithm, _, expected = recorded[0].partition("=")
    try:
        if not os.path.isfile(path) or not expected:
            return None
        if recorded[1] not in (-1, os.path.getsize(path)):
            return False
        digest = file_digest(path, algorithm)
    except (OSError, ValueError, TypeError):
        return None
    forms = (base64.urlsafe_b64encode(digest).decode().rstrip("="), digest.hex())
    return expected.rstrip("=") in forms


def _damage(
    missing: list[str], altered: list[AlteredFile], strays: Iterable[str], overriding: Iterable[str]
) -> Damage:
    if os.name == "nt":  # the checks compare these with the paths in tracebacks
        missing, strays, overriding = (
            list(map(os.path.normpath, paths)) for paths in (missing, strays, overriding)
        )
        altered = [replace(file, path=os.path.normpath(file.path)) for file in altered]
    missing.sort(key=lambda path: (not is_library(path), not path.endswith(".py"), len(path), path))
    altered.sort(key=lambda file: (not file.truncated, file.path))
    return Damage(
        missing=tuple(missing[:SAMPLE]),
        missing_count=len(missing),
        altered=tuple(altered[:SAMPLE]),
        altered_count=len(altered),
        strays=tuple(sorted(strays)[: 4 * SAMPLE]),
        overriding=tuple(sorted(overriding)[: 20 * SAMPLE]),
    )

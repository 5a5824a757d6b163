"""What builds at run time leave behind, and which packages start them. All is only read."""

import ast
import contextlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal

from envdoctor.base.files import list_folder, read_text
from envdoctor.base.folders import xdg_folder
from envdoctor.base.python_source import parse_python
from envdoctor.base.versions import Numbers
from envdoctor.collect.children import Children
from envdoctor.collect.host.procfs import mount_of, open_files
from envdoctor.collect.host.toolchain import HOME_VARIABLES, read_toolchain
from envdoctor.collect.native.torch_abi import abi_of_torch
from envdoctor.collect.packages.inventory import Inventory
from envdoctor.collect.packages.metadata import Installed
from envdoctor.collect.packages.source_imports import unguarded_imports
from envdoctor.model.interpreter import Interpreter
from envdoctor.model.toolchain import BuildLock, RuntimeBuild, Toolchain

_LOADERS = ("load", "load_inline")
_FOR_ONE_PYTHON = re.compile(r"py\d+t?_\w+")
_SHARED_DISKS = re.compile(r"nfs\d?|lustre|gpfs|beegfs|cifs|smb\d?|ceph|panfs|wekafs|9p|fuse\..*")
_LONGEST_BUILD = 3600  # seconds without a write, where the holder may be out of sight
_MOST_FILES, _MOST_BYTES = 3000, 1 << 20
_SMALL_PACKAGE = 40  # modules; in a larger one, what a function builds is one feature of many


def collect_toolchain(
    children: Children, inventory: Inventory, interpreter: Interpreter, quick: bool
) -> Toolchain:
    torch, environ = inventory.get("torch"), children.patient.environ
    folder = torch.path("torch") if torch else ""
    cuda = abi_of_torch(folder).cuda if torch else ()
    named = any(map(environ.get, HOME_VARIABLES))
    toolchain = read_toolchain(
        environ,
        interpreter.prefix,
        folder,
        cuda=bool(cuda or named),
        ask=not quick,
        owner=children.owner,
    )
    if not torch:
        return toolchain
    return replace(toolchain, locks=tuple(stale_locks(environ, folder, interpreter, cuda)))


def stale_locks(
    environ: Mapping[str, str], torch_folder: str, interpreter: Interpreter, cuda: Numbers
) -> Iterator[BuildLock]:
    """PyTorch's lock is the file's existence, so a build that is killed never gives it up."""
    cache = xdg_folder("CACHE", environ)
    root = environ.get("TORCH_EXTENSIONS_DIR") or os.path.join(cache, "torch_extensions")
    own = "py{}{}t?_".format(*interpreter.release) + (
        f"cu{''.join(map(str, cuda))}" if cuda else r"(?!cu\d)\w+"
    )
    folders = []
    for name in list_folder(root):
        path = os.path.join(root, name)
        if re.fullmatch(own, name):
            folders += [os.path.join(path, each) for each in list_folder(path)]
        elif not _FOR_ONE_PYTHON.fullmatch(name):
            folders.append(path)
    locks = [path for folder in folders if os.path.isfile(path := os.path.join(folder, "lock"))]
    if locks and "FileBaton(" in read_text(os.path.join(torch_folder, "utils/cpp_extension.py")):
        held = {path for _, path in open_files()}
        for lock in (lock for lock in locks if os.path.realpath(lock) not in held):
            with contextlib.suppress(OSError):  # its build has just ended
                idle = _idle_seconds(os.path.dirname(lock))
                if idle > _LONGEST_BUILD or _holder_would_be_seen(lock):
                    yield BuildLock(lock, os.path.basename(os.path.dirname(lock)), idle)


def _idle_seconds(folder: str) -> int:
    written = (os.lstat(os.path.join(folder, name)).st_mtime for name in list_folder(folder))
    return max(0, int(time.time() - max(written, default=time.time())))


def _holder_would_be_seen(lock: str) -> bool:
    """Not if it may be another user's process, or one on another node of a cluster."""
    if not (mount := mount_of(lock)) or _SHARED_DISKS.fullmatch(mount[1]):
        return False
    return os.geteuid() in (0, os.stat(lock).st_uid)


def runtime_builds(item: Installed) -> Iterator[RuntimeBuild]:
    sources = {module: name for module, name in item.modules.items() if name.endswith(".py")}
    imported: list[str] | None = None
    for module, name in list(sources.items())[:_MOST_FILES]:
        text = read_text(item.path(name), _MOST_BYTES)
        if "cpp_extension" not in text or re.search(r"(^|/)(tests?|examples?|setup)\b", name):
            continue
        for call, place in _load_calls(text):
            imported = unguarded_imports(item) if imported is None else imported
            when: Literal["import", "use", "maybe"] = "maybe"
            if place == "top" and module in imported:
                when = "import"
            elif place != "guarded" and len(sources) <= _SMALL_PACKAGE and not item.libraries:
                when = "use"
            given = [*(word.value for word in call.keywords if word.arg == "name"), *call.args]
            first = given[0] if given else None
            title = str(first.value) if isinstance(first, ast.Constant) else ""
            cuda = bool(re.search(r"\.cu['\"]|cuda_sources|with_cuda ?= ?True", text))
            yield RuntimeBuild(item.path(name), call.lineno, title, cuda, when)


def _load_calls(source: str) -> Iterator[tuple[ast.Call, str]]:
    """Each with where it stands: at the `top`, in a `function`, or `guarded`."""
    try:
        tree = parse_python(source)
    except SyntaxError:
        return
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").endswith("cpp_extension"):
            names |= {each.asname or each.name for each in node.names if each.name in _LOADERS}
        elif isinstance(node, ast.alias) and node.name.endswith("cpp_extension"):
            names |= {f"{node.asname or 'cpp_extension'}.{loader}" for loader in _LOADERS}
    names |= {f"cpp_extension.{loader}" for loader in _LOADERS}
    pending: list[tuple[ast.AST, str]] = [(tree, "top")]
    for node, place in pending:
        if isinstance(node, ast.Call) and _called(node.func) in names:
            yield node, place
        if isinstance(node, ast.Try) or (isinstance(node, ast.If) and place == "top"):
            place = "guarded"
        elif isinstance(node, ast.FunctionDef | ast.Lambda) and place == "top":
            place = "function"
        pending += [(child, place) for child in ast.iter_child_nodes(node)]


def _called(function: ast.expr) -> str:
    """The last two names of a dotted call."""
    if isinstance(function, ast.Attribute):
        holder = getattr(function.value, "id", None) or getattr(function.value, "attr", "")
        return f"{holder}.{function.attr}"
    return function.id if isinstance(function, ast.Name) else ""

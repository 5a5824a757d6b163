"""Give a venv, in its clone, a working interpreter and scripts that point at it."""

import os
import re
from collections.abc import Iterator, Mapping

from envdoctor.base import process
from envdoctor.base.files import read_bytes, read_text
from envdoctor.base.versions import dotted, numbers
from envdoctor.collect.environments.patient import on_path
from envdoctor.collect.environments.pythons import installed_pythons
from envdoctor.installers.uv import find_python
from envdoctor.model.interpreter import Environment
from envdoctor.repair.apply import records, tree
from envdoctor.repair.apply.tree import Entry, View
from envdoctor.repair.rehearse.relocate import Relocation, retargeted

_ASK = (
    "import sys; print(sys.executable, sys.version.split()[0], sys.prefix == sys.base_prefix,"
    " 'free-threading' in sys.version)"
)
_PATIENCE = 30.0
_SCRIPTS = "Scripts" if os.name == "nt" else "bin"


def find_base(version: str, hint: str | None, environ: Mapping[str, str]) -> tuple[str, str] | None:
    """A working interpreter of that release, outside any venv, and its full version.

    It is free-threaded if, and only if, `version` ends in t.
    """
    release, is_free_threaded = version.removesuffix("t"), version.endswith("t")
    for python in _interpreters(version, hint, environ):
        command = [python, "-I", "-B", "-X", "utf8", "-c", _ASK]
        done = process.run(command, timeout=_PATIENCE, environ=environ)
        said = re.fullmatch(rf"(.+) (\S+) True {is_free_threaded}\n", done.output)
        if said and said[2].startswith(f"{release}."):
            return said[1], said[2]
    return None


def relink(root: str, base: str, version: str) -> None:
    if os.name == "nt":
        _repoint_launchers(root, base)
    else:
        _link(root, base, version)
    _configure(root, base, version)


def _repoint_launchers(root: str, base: str) -> None:
    """venv's python.exe reads its base from pyvenv.cfg; uv's holds the path."""
    for name in ("python.exe", "pythonw.exe"):
        path, target = f"{root}/Scripts/{name}", os.path.join(os.path.dirname(base), name)
        if os.path.isfile(path) and (new := retargeted(read_bytes(path), target)):
            tree.replace_contents(path, new)


def _link(root: str, base: str, version: str) -> None:
    short = dotted(numbers(version)[:2])
    old = [name for name in View(root).names("bin") if re.fullmatch(r"python[\d.]*t?", name)]
    owner = os.stat(root)

    def link(target: str) -> Entry:
        return Entry("link", target=target, user=owner.st_uid, group=owner.st_gid)

    links: dict[str, Entry | None] = {f"bin/{name}": None for name in old}
    links |= {f"bin/python{end}": link("python") for end in (short[0], short)}
    if f"python{short}t" in old:
        links[f"bin/python{short}t"] = link("python")
    tree.write(root, links | {"bin/python": link(base)}, tree.copy)


def _configure(root: str, base: str, version: str) -> None:
    values = {
        "home": os.path.dirname(base),
        **dict.fromkeys(("executable", "base-executable"), base),
        **dict.fromkeys(("version", "version_info"), version),
    }
    lines = [line.partition("=") for line in read_text(f"{root}/pyvenv.cfg").splitlines()]
    config = {key.strip(): value.strip() for key, sign, value in lines if sign}
    config = {"home": "", "include-system-site-packages": "false"} | config
    text = "".join(f"{key} = {values.get(key, value)}\n" for key, value in config.items())
    tree.replace_contents(f"{root}/pyvenv.cfg", os.fsencode(text))


def repoint_scripts(root: str, environment: Environment) -> None:
    """Make the scripts of a moved or copied venv run this one."""
    places = {os.path.dirname(os.path.dirname(each.target)) for each in environment.stale_scripts}
    stale = {records.inside(root, each.path) for each in environment.stale_scripts}
    if not (places := places - {"/"}):
        return
    relocation, view, moved = Relocation(places, root), View(root), set()
    for name in view.names(_SCRIPTS):
        path = f"{_SCRIPTS}/{name}"
        entry = view.entry(path)
        names_the_venv = path in stale or name.lower().startswith("activate")
        if entry and entry.kind == "file" and names_the_venv:
            data = read_bytes(f"{root}/{path}")
            if (new := relocation.program(data)) != data:
                tree.replace_contents(f"{root}/{path}", new)
                moved.add(path)
    sites = [f"lib/{name}/site-packages" for name in view.names("lib")] + ["Lib/site-packages"]
    lists = [f"{path}/RECORD" for site in sites for path in records.metadata_in(view, site)]
    records.correct(root, [path for path in lists if view.entry(path)], moved)


def _interpreters(version: str, hint: str | None, environ: Mapping[str, str]) -> Iterator[str]:
    yield from filter(None, [hint])
    yield from on_path(f"python{version}", environ)  # the machine's own choice comes first
    # Elsewhere than on Windows the path names the release, which spares starting each one.
    yield from (path for path in installed_pythons(environ) if os.name == "nt" or version in path)
    yield from filter(None, [find_python(version, environ)])

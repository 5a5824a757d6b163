"""Settings, compiler and compile cache of Theano and its successors. All are only read."""

import configparser
import glob
import json
import os
import re
import shlex
import time
from collections.abc import Iterator

from envdoctor.base.files import read_bytes
from envdoctor.base.folders import home_folder
from envdoctor.base.process import run
from envdoctor.base.text import decode, shorten
from envdoctor.collect.children import Children
from envdoctor.collect.environments.patient import on_path
from envdoctor.collect.native.elf import NotElf, read_elf
from envdoctor.collect.packages.integrity import SAMPLE
from envdoctor.model.interpreter import Interpreter
from envdoctor.model.theano import Setting, TheanoSetup

_STALE_LOCK_SECONDS = 3600


def parse_flags(text: str, source: str) -> Iterator[Setting]:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = ",", True, ""
    try:
        pairs = list(lexer)
    except ValueError:
        pairs = text.split(",")
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if equals:
            yield Setting(name.strip().lower().replace("__", "."), value.strip(), source)


def parse_settings_file(data: bytes, path: str) -> Iterator[Setting]:
    """Raises configparser.Error."""
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(decode(data), path)
    for section in parser.sections():
        start = "" if section == "global" else f"{section.lower()}."
        for name, value in parser.items(section):
            yield Setting(start + name.replace("__", "."), value, path)


def collect_theano(module: str, children: Children, interpreter: Interpreter) -> TheanoSetup:
    environ, name = children.patient.environ, module.upper()
    home = home_folder(environ)

    def expand(path: str) -> str:
        return os.path.join(children.patient.cwd, re.sub(r"^~(?=/|$)", lambda _: home, path))

    listed = environ.get(f"{name}RC", f"~/.{module}rc").split(os.pathsep)
    files = tuple(filter(os.path.isfile, map(expand, listed)))
    settings: dict[str, Setting] = {}
    unreadable = []
    for path in files:
        try:
            data = read_bytes(path, 1 << 20)
            if json.detect_encoding(data) != "utf-8":  # all that Theano reads
                unreadable.append((path, "it starts with a byte-order mark"))
            settings |= {setting.name: setting for setting in parse_settings_file(data, path)}
        except (OSError, configparser.Error) as error:
            unreadable.append((path, shorten(str(error), 160)))
    flags = parse_flags(environ.get(f"{name}_FLAGS", ""), f"{name}_FLAGS")
    settings |= {setting.name: setting for setting in flags}
    values = {key: setting.value for key, setting in settings.items()}

    wanted = values.get("cxx", "g++")
    found = on_path(wanted, environ) if os.sep not in wanted else filter(os.path.isfile, [wanted])
    compiler = next(found, None) if wanted else None
    base = expand(values.get("base_compiledir", f"~/.{module}"))
    caches = (
        [expand(values["compiledir"])] if "compiledir" in values else _caches(base, interpreter)
    )
    return TheanoSetup(
        module=module,
        files=files,
        unreadable=tuple(unreadable),
        settings=tuple(settings.values()),
        compiler=compiler,
        unlinkable=tuple(_unlinkable(children, compiler, values.get("blas.ldflags", ""))),
        cache=base,
        corrupt_modules=tuple(path for cache in caches for path in _corrupt(cache))[:SAMPLE],
        stale_locks=tuple(filter(_is_stale, (f"{cache}/lock_dir" for cache in caches))),
    )


def _caches(base: str, interpreter: Interpreter) -> list[str]:
    """Each Python has its own, named for its version."""
    return glob.glob(f"{glob.escape(base)}/compiledir_*-{interpreter.version}-*")


def _corrupt(cache: str) -> Iterator[str]:
    for path in sorted(glob.glob(f"{glob.escape(cache)}/*/*.so")):
        try:
            read_elf(path)
        except NotElf:
            yield path


def _is_stale(lock: str) -> bool:
    try:
        return time.time() - os.path.getmtime(f"{lock}/lock") > _STALE_LOCK_SECONDS
    except OSError:
        return False


def _unlinkable(children: Children, compiler: str | None, ldflags: str) -> Iterator[str]:
    """The compiler is asked where it would find each library; nothing is compiled."""
    words = [word.strip("'\"") for word in ldflags.split()]
    folders = [word[2:] for word in words if word.startswith("-L")]
    for name in (word[2:] for word in words if word.startswith("-l") and compiler):
        files = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
        if any(os.path.exists(os.path.join(folder, file)) for folder in folders for file in files):
            continue
        commands = ([compiler or "", f"-print-file-name={file}"] for file in files)
        answers = (
            run(c, timeout=10, environ=children.environ(), owner=children.owner) for c in commands
        )
        local = any(os.path.exists(f"/usr/local/lib/{file}") for file in files)  # ld's own default
        unfound = (done.ok and not os.path.isabs(done.output.strip()) for done in answers)
        if not local and all(unfound):
            yield name

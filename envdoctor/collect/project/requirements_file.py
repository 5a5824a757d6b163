"""pip's requirements format, and what `pip freeze` and `conda list` write in its place."""

import optparse
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NoReturn
from urllib.parse import unquote, urljoin

from packaging.utils import parse_sdist_filename

from envdoctor.base.errors import DoctorError
from envdoctor.base.text import shorten
from envdoctor.base.urls import as_url, expanded, is_remote, local_path, located, without_login
from envdoctor.collect.project import conda_specs, setuptools_files
from envdoctor.collect.project.declared import Declared, require_short
from envdoctor.collect.project.formats import as_text, file_text, folder_of
from envdoctor.model.packages import canonical
from envdoctor.model.sources import Source

Fetch = Callable[[str], bytes]

FILE_LIMIT = 100  # files that one file may bring in with -r and -c

_ARCHIVES = (".whl", ".tar.gz", ".zip", ".tar.bz2", ".tgz", ".tar.xz", ".tar")
_NAMED = re.compile(r"([\w.-]+)\s*(\[[^]]*\])?\s*@\s*(?=[\w+]+:|[./~$])")
_EGG = re.compile(r"[#&]egg=([\w.-]+)(\[[\w,-]+\])?[^&\s]*")
_MARKER = re.compile(r"""\s+;|;(?=\s|\w+\s*[<>=!]=?\s*["'])""")  # an address may hold a ; too
# What could be a source or a limit, in a file that may be no requirements file at all.
_MATTERS = re.compile(r"^-|://|[<>=~!]=|[<>]")
# `pip freeze` gives a conda package as the folder in which it was built, on a public build farm.
_BUILD_FARM = re.compile(
    r"file:///(?:\w(?::|%3A)/(?:ci\w*|b|bld|miniconda3?)/|tmp/build/|tmp/abs_|opt/conda/conda-bld/"
    r"|Users/(?:runner|builder|ktietz|cbouss\w*)/|opt/concourse/|work/(?:ci|perseverance|mkl)"
    r"|home/(?:conda|builder|task_\w+|linux1|ktietz)/|(?:.*/)?(?:croot|feedstock_root)[\w-]*/)"
)
_WORK_FOLDER = re.compile(r"(?:_\d{9,}|/rattler-build_[\w.-]+)/work\b")


class RequirementsReader:
    """`fetch` gets a file that is included by its URL; without it, such a file is a problem."""

    def __init__(self, declared: Declared, environ: Mapping[str, str], fetch: Fetch | None) -> None:
        self._declared, self._environ, self._fetch = declared, environ, fetch
        self._seen: set[tuple[str, bool]] = set()
        self.is_side_file = False

    def read(self, path: str, constraining: bool = False) -> None:
        key = (path if is_remote(path) else os.path.realpath(path), constraining)
        if key in self._seen:
            return
        self._seen.add(key)
        if len(self._seen) > FILE_LIMIT:
            raise ValueError(f"more than {FILE_LIMIT} files include one another, the limit")
        self.read_lines(self._text(path), path, constraining)

    def read_lines(self, text: str, path: str, constraining: bool = False) -> None:
        self._declared.files.setdefault(path, "constraints" if constraining else "list")
        from_conda = "conda create --name <env> --file" in text[:500] or "@EXPLICIT" in text
        for number, line in logical_lines(text):
            blocks = not self.is_side_file or bool(_MATTERS.search(line))
            with self._declared.reading(without_login(path), number, blocks):
                if not conda_specs.read_exported(self._declared, line, path, from_conda):
                    self.line(portable(line), path, constraining)

    def line(self, line: str, path: str, constraining: bool = False) -> None:
        if not line.replace("\t", " ").isprintable():
            raise ValueError(f"{shorten(line, 80)!r} holds a control character")
        wanted, *rest = re.split(r"(?:^|\s)(?=-)", line, maxsplit=1)
        require_short(wanted.rstrip())
        options = _parse_options("".join(rest))
        if wanted.strip():
            self._requirement(wanted.strip(), options.hash or [], path, constraining)
            return
        for place in options.editable or ():
            self._place(place, path, editable=True)
        self._index_options(options, path)
        for places, as_constraints in ((options.requirement, False), (options.constraint, True)):
            for place in places or ():
                try:
                    self.read(self._included(place, path), as_constraints)
                except (DoctorError, ValueError) as error:
                    raise ValueError(f"{without_login(place)}: {error}") from None

    def _text(self, path: str) -> str:
        if not is_remote(path):
            return file_text(path)
        if not self._fetch:
            raise ValueError("it is on the network, which this command does not use")
        return as_text(self._fetch(path))

    def _included(self, place: str, path: str) -> str:
        place = expanded(place, self._environ)
        if is_remote(path):
            return urljoin(path, place)
        if place.startswith("file://"):
            return local_path(place)
        return located(place.removeprefix("file:"), folder_of(path))  # as old conda files have it

    def _requirement(self, text: str, hashes: list[str], path: str, constraining: bool) -> None:
        declared = self._declared
        if not re.search(r"[@/\\]|^\$", text):  # in an address it may be a secret, and stays
            text = expanded(text, self._environ)
        if named := _NAMED.match(text):
            text = _direct_requirement(named, text, folder_of(path))
        elif re.match(r"[.~$]|file:|[^;]*[/\\]", text) or text.endswith(_ARCHIVES):
            place, *marker = re.split(r"\s*;\s+|\s+;\s*", text, maxsplit=1)
            name = (_egg(place) if "://" in place else "") or (
                marker and self._name_of(located(place, folder_of(path)))
            )
            if not name:
                if marker or constraining:
                    raise ValueError(f"write `NAME @` before {shorten(without_login(place), 80)}")
                self._place(place, path, editable=False)
                return
            text = " ; ".join([f"{name} @ {as_url(located(place, folder_of(path)))}", *marker])
        added = declared.add(text, path, declared.constraints if constraining else None)
        if hashes:
            pin = canonical(added.name) + str(added.specifier)
            declared.hashes.setdefault(pin, []).extend(hashes)

    def _place(self, written: str, path: str, editable: bool) -> None:
        """A folder, a file or a URL that stands with no name."""
        declared = self._declared
        if named := _NAMED.match(written):
            written = f"{written[named.end() :]}{named[2] or ''}"
        if written.startswith("file:") and not written.startswith("file://"):
            written = written.removeprefix("file:")
        egg = _egg(written)
        if egg and "://" not in written:  # a path has no fragment
            written = _EGG.sub(lambda found: found[2] or "", written)
        place = located(written, folder_of(path))
        (declared.editable if editable else declared.unnamed).append(place)
        bare = re.sub(r"\[[\w,\s-]*\]$", "", place)
        name = named[1] if named else egg.partition("[")[0] or self._name_of(bare)
        if name:
            declared.place_names[place] = canonical(name)
            declared.origins.setdefault(canonical(name), path)
        # A repository is mostly named after its package. If it is not, this tie is never used.
        name = name or re.sub(r"(\.git)?(@.*)?$", "", bare.partition("#")[0].split("/")[-1])
        declared.sources.append(Source(canonical(name), path, as_url(bare), editable))

    @staticmethod
    def _name_of(place: str) -> str:
        if os.path.isdir(local_path(place)):
            return setuptools_files.project_name(local_path(place))
        filename = os.path.basename(unquote(re.split("[?#]", place)[0]))
        if filename.endswith(".whl"):
            return filename.partition("-")[0]
        try:
            return parse_sdist_filename(filename)[0]
        except ValueError:
            return ""

    def _index_options(self, given: optparse.Values, path: str) -> None:
        options, folder = self._declared.options, folder_of(path)
        if given.index_url:
            options.index_url = located(given.index_url, folder)
            options.extras_before_index = len(options.extra_index_urls)
        options.extra_index_urls += [located(url, folder) for url in given.extra_index_url or ()]
        options.find_links += [located(link, folder) for link in given.find_links or ()]
        options.trusted_hosts += given.trusted_host or ()
        options.formats += given.formats
        options.no_index |= bool(given.no_index)
        options.pre |= bool(given.pre) or ":all:" in (given.all_releases or ())
        options.prefer_binary |= bool(given.prefer_binary)


def _direct_requirement(named: re.Match[str], text: str, folder: str) -> str:
    name, (place, *marker) = named[1] + (named[2] or ""), _MARKER.split(text[named.end() :])
    if place.startswith("file:") and not os.path.exists(local_path(place)):
        if _BUILD_FARM.match(place) and _WORK_FOLDER.search(place):
            wheel = re.search(r"/\w+-(\d[\w.]*)-[^/]*\.whl", place)
            return f"{name}=={wheel[1]}" if wheel else name
        if "/conda-bld/" in place:
            raise ValueError(
                f"{name} came from a conda channel that this file does not name;"
                " `conda env export` writes one that does"
            )
    return " ;".join([f"{name} @ {as_url(located(place.strip(), folder))}", *marker])


def _egg(place: str) -> str:
    found = _EGG.search(place)
    return found[1] + (found[2] or "") if found else ""


def portable(line: str) -> str:
    """With a Windows path, and git's `user@host:path`, as pip takes them everywhere today."""
    if os.name != "nt" and "://" not in line:
        line = re.sub(r"\\(?=[\w.])", "/", line)
    return re.sub(r"\bgit\+([\w.-]+@[\w.-]+):/?", r"git+ssh://\1/", line)


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines without comments, with continued ones joined, and the number where each starts."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(parts).strip():
                yield number - len(parts) + 1, whole
            parts = []


class _Parser(optparse.OptionParser):
    """The one that pip uses, so that abbreviations and `-ipath` read the same."""

    def error(self, message: str) -> NoReturn:
        if unknown := re.match(r"no such option: (.*)", message):
            message = f"{unknown[1]} is not an option of a requirements file"
        raise ValueError(message)


def _parse_options(text: str) -> optparse.Values:
    words = shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    options = _parser().get_default_values()
    options.formats = []
    _, rest = _parser().parse_args(words, options)
    if rest and options.editable:  # uv's `-e name @ url`, or a path with a space
        options.editable[-1] = " ".join([options.editable[-1], *rest])
    elif rest:
        raise ValueError(f"`{shorten(without_login(' '.join(rest)), 80)}` follows no option")
    return options


@cache
def _parser() -> _Parser:
    def note_format(option: optparse.Option, name: str, value: str, parser: Any) -> None:
        parser.values.formats.append((option.get_opt_string()[2:], value))

    parser = _Parser(add_help_option=False)
    parser.add_option("-i", "--index-url", "--pypi-url")
    for names in (
        *("-r --requirement", "-c --constraint", "-e --editable", "-f --find-links"),
        *("--extra-index-url", "--trusted-host", "--hash", "--all-releases", "--only-final"),
        *("-C --config-settings", "--global-option", "--install-option", "--use-feature"),
        *("--allow-external", "--allow-unverified"),  # in old files, and of no effect now
    ):
        parser.add_option(*names.split(), action="append")
    for name in ("--only-binary", "--no-binary"):
        parser.add_option(name, action="callback", callback=note_format, type="string")
    for names in (
        *("--no-index", "--pre", "--prefer-binary", "--require-hashes", "--no-require-hashes"),
        *("--no-deps", "-U --upgrade"),  # not pip's, but common in environment.yml
    ):
        parser.add_option(*names.split(), action="store_true")
    return parser

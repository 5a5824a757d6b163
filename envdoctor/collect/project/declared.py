"""What a project's files ask for, and from where. Each format has a module that fills this in."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from envdoctor.base.errors import DoctorError
from envdoctor.base.text import shorten
from envdoctor.model.packages import canonical
from envdoctor.model.requirements import satisfies
from envdoctor.model.sources import Source, Strategy

LINE_LIMIT = 4096  # characters of one requirement, without its hashes

Manager = Literal["pip", "uv", "poetry", "pdm", "pipenv", "pixi"]
FileKind = Literal["list", "constraints", "conda", "toml", "script"]


@dataclass
class IndexOptions:
    """Places may hold `${VARIABLE}`, and logins. An empty index URL stands for PyPI."""

    index_url: str | None = None
    extra_index_urls: list[str] = field(default_factory=list)
    extras_before_index: int = 0  # pip forgets those that stand before --index-url; uv does not
    find_links: list[str] = field(default_factory=list)
    trusted_hosts: list[str] = field(default_factory=list)
    formats: list[tuple[str, str]] = field(default_factory=list)  # only-binary or no-binary, names
    no_index: bool = False
    pre: bool = False
    prefer_binary: bool = False
    strategy: Strategy | None = None
    exclude_newer: str | None = None
    names: dict[str, str] = field(default_factory=dict)  # of indexes, by URL
    flat: list[str] = field(default_factory=list)  # those that are one page or folder of files

    @property
    def places(self) -> list[str]:
        return list(filter(None, [self.index_url, *self.extra_index_urls, *self.find_links]))

    def words(self) -> Iterator[tuple[str, str]]:
        """Each option of a requirements file with its value, in an order that means the same."""
        earlier = self.extra_index_urls[: self.extras_before_index]
        yield from (("--extra-index-url", url) for url in earlier)
        if self.index_url:
            yield "--index-url", self.index_url
        yield from (("--extra-index-url", url) for url in self.extra_index_urls[len(earlier) :])
        if self.no_index:
            yield "--no-index", ""
        yield from (("--find-links", link) for link in self.find_links)
        yield from (("--trusted-host", host) for host in self.trusted_hosts)
        yield from ((f"--{kind}", names) for kind, names in self.formats)


@dataclass
class Problem:
    file: str
    text: str  # it names the file, and the line where that is known
    blocks: bool = True  # it may hide a source or a limit


@dataclass
class Declared:
    name: str = ""  # for its environment
    project_name: str = ""  # as a package
    version: str = ""  # only of a published source archive
    is_packaged: bool = False
    python: str = ""  # a specifier
    usual_python: str = ""  # X.Y, from .python-version
    requirements: list[Requirement] = field(default_factory=list)
    extras: dict[str, list[Requirement]] = field(default_factory=dict)
    groups: dict[str, list[Requirement]] = field(default_factory=dict)
    default_groups: list[str] = field(default_factory=list)  # those that its manager installs
    constraints: list[Requirement] = field(default_factory=list)
    overrides: list[Requirement] = field(default_factory=list)
    alternatives: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Poetry's `a || b`
    hashes: dict[str, list[str]] = field(default_factory=dict)  # by `name==version`
    locked: dict[str, list[str]] = field(default_factory=dict)  # versions in its lock file
    unnamed: list[str] = field(default_factory=list)  # URLs, and absolute paths to install from
    editable: list[str] = field(default_factory=list)  # the same, given with -e
    place_names: dict[str, str] = field(default_factory=dict)  # of those two, where files tell
    conda: list[str] = field(default_factory=list)  # conda specifications other than Python's
    locked_conda: dict[str, set[str]] = field(default_factory=dict)  # versions, by name
    channels: list[str] = field(default_factory=list)

    manager: Manager = "pip"  # whose rules its indexes follow
    manager_folder: str | None = None  # where that manager finds the project's settings
    options: IndexOptions = field(default_factory=IndexOptions)
    sources: list[Source] = field(default_factory=list)

    files: dict[str, FileKind] = field(default_factory=dict)  # all that were read, but its lock
    origins: dict[str, str] = field(default_factory=dict)  # the file that first names each project
    side_files: list["Declared"] = field(default_factory=list)  # such as requirements-dev.txt
    scripts: list["Declared"] = field(default_factory=list)  # each has its own environment
    problems: list[Problem] = field(default_factory=list)

    @property
    def optional(self) -> list[Requirement]:
        lists = [*self.extras.values(), *self.groups.values()]
        found = [requirement for each in lists for requirement in each]
        for side in self.side_files:
            found += [*side.requirements, *side.optional]
        return found

    @property
    def names(self) -> set[str]:
        """All that its own files name."""
        return set(self.origins)

    @property
    def locked_versions(self) -> dict[str, str]:
        """Those that are the same on every platform, and that the requirements still admit."""
        single = {name: each[0] for name, each in self.locked.items() if len(set(each)) == 1}
        for wanted in (*self.requirements, *self.constraints):
            name = canonical(wanted.name)
            if name in single and not satisfies(single[name], str(wanted.specifier)):
                del single[name]
        return single

    @property
    def names_sources(self) -> bool:
        own = canonical(self.project_name)
        is_tied = any(source.name != own for source in self.sources)
        return is_tied or bool(self.options.places) or any("://" in c for c in self.channels)

    @property
    def blocking_problem(self) -> str | None:
        return next((each.text for each in self.problems if each.blocks), None)

    @property
    def is_empty(self) -> bool:
        return not (self.requirements or self.conda or self.unnamed or self.editable)

    def add(self, text: str, path: str, into: list[Requirement] | None = None) -> Requirement:
        """Note a requirement: among the main ones, unless `into` is another of these lists."""
        requirement = parse_requirement(text)
        name = canonical(requirement.name)
        self.origins.setdefault(name, path)
        (self.requirements if into is None else into).append(requirement)
        if requirement.url:
            self.sources.append(
                Source(name, path, requirement.url, marker=str(requirement.marker or ""))
            )
        return requirement

    def limit_python(self, specifier: str) -> None:
        self.python = str(SpecifierSet(self.python) & modernised(specifier))

    def origin(self, name: str) -> str:
        files = (each.origins.get(name) for each in (self, *self.side_files))
        return next(filter(None, files), "your project")

    @contextlib.contextmanager
    def reading(self, path: str, line: int = 0, blocks: bool = True) -> Iterator[None]:
        """What cannot be understood is noted, and the rest of the file is still read."""
        where = f"{path}, line {line}" if line else path
        try:
            yield
        except RecursionError:
            self.problems.append(Problem(path, f"{where} is nested too deeply", blocks))
        except (DoctorError, ValueError) as error:
            self.problems.append(Problem(path, f"{where}: {shorten(str(error))}", blocks))


def parse_requirement(text: str) -> Requirement:
    require_short(text)
    if not text.replace("\t", " ").strip().isprintable():
        raise DoctorError(f"{shorten(text, 80)!r} holds a control character")
    try:
        return Requirement(modernised(text.strip()))
    except (InvalidRequirement, RecursionError):
        hint = "; a version follows ==" if re.match(r"[\w.-]+\s*[= ]\s*\d", text.strip()) else ""
        raise DoctorError(f"`{shorten(text, 80)}` is not a requirement{hint}") from None


def require_short(text: str) -> None:
    if len(text) > LINE_LIMIT:
        raise DoctorError(f"a requirement is longer than {LINE_LIMIT} characters, the limit")


def modernised(text: str) -> str:
    """pip took `>=1.0.*` and `>=1.4+cpu` until 24.1, so older projects have them."""
    return re.sub(r"([<>]=?\s*\d[\w.]*?)(?:\.\*|\+[\w.]+)", r"\1", text)


def with_extras(name: str, extras: object) -> str:
    if isinstance(extras, list | set | tuple) and extras:
        return f"{name}[{','.join(sorted(map(str, extras)))}]"
    return name

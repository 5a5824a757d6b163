"""What the user asks to have installed, in the words of `pip install`."""

import optparse
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from packaging.requirements import Requirement

from envdoctor.base.errors import DoctorError
from envdoctor.base.immutable import immutable
from envdoctor.base.redact import redact
from envdoctor.base.text import shorten
from envdoctor.base.urls import as_url, expanded, local_path, located, without_login
from envdoctor.collect.environments.patient import Patient
from envdoctor.collect.project.conda_specs import add_conda
from envdoctor.collect.project.declared import Declared
from envdoctor.collect.project.reader import read_folder
from envdoctor.collect.project.requirements_file import RequirementsReader
from envdoctor.installers.machine import parse_cutoff
from envdoctor.installers.project import fetcher, with_options
from envdoctor.installers.settings import IndexSettings
from envdoctor.model.packages import canonical
from envdoctor.model.requirements import holds, parse_or_none, satisfies

_COMMAND_LINE = "the command line"
# Those that a requirements file may hold too. Its reader reads them.
_FILES = ("-r --requirement", "-c --constraint", "-e --editable")
_SOURCES = (
    *("-i --index-url", "--extra-index-url", "-f --find-links", "--trusted-host"),
    *("--only-binary", "--no-binary", "--all-releases"),
)
_SOURCE_FLAGS = ("--no-index", "--pre", "--prefer-binary")
_FLAGS = (
    *("-U --upgrade", "--no-deps --no-dependencies", "--require-hashes", "--no-cache-dir"),
    *("--no-build-isolation", "--force-reinstall"),
    "-I --ignore-installed",  # as a reinstall: one version is never laid over another's files
)
_VALUES = ("--proxy", "--cert", "--client-cert", "--uploaded-prior-to")
# These change only what pip prints, or how patiently it works.
_IDLE_FLAGS = (
    *("-q --quiet", "--no-input", "--no-color", "--disable-pip-version-check", "--compile"),
    *("--no-compile", "--no-warn-script-location", "--no-warn-conflicts", "--no-clean"),
    *("--require-virtualenv", "--use-pep517", "--no-user", "--no-python-version-warning"),
    "--ignore-requires-python",  # a release for another Python is never taken
)
_IDLE_VALUES = (
    *("--progress-bar", "--root-user-action", "--retries", "--resume-retries", "--default-timeout"),
    *("--exists-action", "--cache-dir", "--use-feature"),
)
_ELSEWHERE = "installs outside the environment, where nothing can be tried first or undone"
_REFUSED = {
    **dict.fromkeys(("-t --target", "--user", "--prefix", "--root"), _ELSEWHERE),
    **dict.fromkeys(
        ("--platform", "--python-version", "--implementation", "--abi"),
        "is for another machine; `envdoctor setup --download` collects files for one",
    ),
    "--break-system-packages": "is for a system's own Python, which is never changed",
}


@immutable
class Order:
    words: tuple[str, ...]  # as they were typed
    declared: Declared
    requested: tuple[str, ...]  # for the project's files: what is named outside any file
    given: optparse.Values

    def __str__(self) -> str:
        return shorten(" ".join(self.public_words), 120)

    @property
    def public_words(self) -> tuple[str, ...]:
        return tuple(redact(without_login(word)) for word in self.words)

    @property
    def upgrades(self) -> bool:
        return bool(self.given.upgrade)

    @property
    def reinstalls(self) -> bool:
        return bool(self.given.force_reinstall or self.given.ignore_installed)

    @property
    def without_dependencies(self) -> bool:
        return bool(self.given.no_deps)

    @property
    def needs_hashes(self) -> bool:
        return bool(self.given.require_hashes or self.declared.hashes)

    @property
    def build_options(self) -> tuple[str, ...]:
        """As both pip and uv spell them."""
        settings = (f"--config-settings={each}" for each in self.given.config_settings or ())
        return (*settings, *(["--no-build-isolation"] if self.given.no_build_isolation else []))

    @property
    def names_sources(self) -> bool:
        """Whether it says how packages are to be had, which then rules out conda's channels."""
        options = self.declared.options
        return bool([*options.words()] or options.pre or self.needs_hashes or self.build_options)

    def named(self, markers: Mapping[str, str]) -> list[Requirement]:
        """The requirements that hold for an interpreter, without their markers."""
        found = [
            Requirement(str(r)) for r in self.declared.requirements if holds(r.marker, markers)
        ]
        for each in found:
            each.marker = None
        return found

    def hashes_of(self, name: str, version: str) -> list[str]:
        """Without a version, those of a requirement by URL."""
        pins = ((Requirement(pin), hashes) for pin, hashes in self.declared.hashes.items())
        own = (h for r, h in pins if r.name == name and satisfies(version, str(r.specifier)))
        return next(own, [])

    def over(self, settings: IndexSettings) -> IndexSettings:
        """The user's settings under its options."""
        given, declared, cwd = self.given, self.declared, settings.cwd or "."
        cutoff = given.uploaded_prior_to
        places = [expanded(each.place, settings.environ) for each in declared.sources]
        placed = {source.name for source in declared.sources}
        # On a command line, --index-url leaves pip the extra indexes of its settings.
        kept = settings.extra_index_urls if given.index_url else ()
        settings = with_options(settings, declared.options)
        return replace(
            settings,
            extra_index_urls=tuple(dict.fromkeys((*kept, *settings.extra_index_urls))),
            sources={name: each for name, each in settings.sources.items() if name not in placed},
            logins=(*places, *settings.logins),
            proxy=given.proxy or settings.proxy,
            cert=located(given.cert, cwd) if given.cert else settings.cert,
            client_cert=(given.client_cert and located(given.client_cert, cwd))
            or settings.client_cert,
            exclude_newer=parse_cutoff(cutoff, False) if cutoff else settings.exclude_newer,
        )


def read_order(words: Sequence[str], patient: Patient) -> Order:
    """`words` are the arguments of `pip install`."""
    lines: list[str] = []
    given, wanted = _parser(lines).parse_args(list(words))
    declared, path = Declared(), os.path.join(patient.cwd, _COMMAND_LINE)
    fetch = fetcher(patient.environ, patient.cwd, patient.prefix)
    reader = RequirementsReader(declared, patient.environ, fetch)
    try:
        for text in wanted:
            _read_requirement(text.strip(), declared, reader, path, patient)
        places = (p for p in declared.unnamed if p in declared.place_names and "[" not in p)
        requested = [*map(str, declared.requirements)]
        requested += (f"{declared.place_names[place]} @ {as_url(place)}" for place in places)
        for line in sorted(lines, key=lambda line: not line.startswith("--index-url")):
            reader.line(line, path)
    except ValueError as error:
        raise DoctorError(shorten(str(error))) from None
    for group in given.group or ():
        declared.requirements += _group(group, patient)
    if declared.problems:
        raise DoctorError(declared.problems[0].text)
    if declared.is_empty and not any(line.startswith("--requirement") for line in lines):
        raise DoctorError("name what to install, as in `envdoctor install scikit-learn`")
    for place in (*declared.unnamed, *declared.editable):
        path = local_path(place).partition("[")[0]
        if os.path.isabs(path) and not (os.path.exists(path) or os.path.exists(place)):
            raise DoctorError(f"{path} does not exist")
    return Order(tuple(words), declared, tuple(requested), given)


def _read_requirement(
    text: str, declared: Declared, reader: RequirementsReader, path: str, patient: Patient
) -> None:
    is_conda = os.path.isdir(os.path.join(patient.prefix, "conda-meta"))
    is_spec = "::" in text or ("=" in text and "/" not in text and not parse_or_none(text))
    if not text or text.startswith("-"):
        raise ValueError(f"`{text}` is not a requirement")
    if is_conda and is_spec:
        add_conda(declared, text, path)
    elif text.endswith(".txt") and os.path.isfile(located(text, patient.cwd)):
        raise ValueError(f"{text} is a file of requirements; put -r before it")
    elif " -" in text and os.path.exists(place := located(text, patient.cwd)):
        reader.line(as_url(place), path)  # or the rest of its name would be read as an option
    else:
        reader.line(text, path)


def _group(text: str, patient: Patient) -> list[Requirement]:
    """`text` is NAME or PATH/pyproject.toml:NAME."""
    file, _, name = text.rpartition(":")
    folder = os.path.dirname(located(file or "pyproject.toml", patient.cwd))
    groups = {canonical(n): g for n, g in read_folder(folder, patient.environ).groups.items()}
    if canonical(name) not in groups:
        raise DoctorError(f"the project in {folder} has no dependency group called {name}")
    return groups[canonical(name)]


class _Parser(optparse.OptionParser):
    """The one that pip uses, so that abbreviations read the same."""

    def error(self, message: str) -> NoReturn:
        raise DoctorError(f"{redact(message)}; see `envdoctor install --help`")


def _parser(lines: list[str]) -> _Parser:
    """It adds to `lines` the options that it leaves to the reader of requirements files."""

    def pass_on(option: optparse.Option, _: str, value: str | None, parser: Any) -> None:
        lines.append(shlex.join(filter(None, [option.get_opt_string(), value])))
        if option.dest:
            setattr(parser.values, option.dest, value)

    def refuse(option: optparse.Option, written: str, _: None, parser: Any, why: str) -> None:
        raise DoctorError(f"{written} {why}")

    parser = _Parser(add_help_option=False)
    for names in (*_FILES, *_SOURCES):
        parser.add_option(*names.split(), action="callback", callback=pass_on, type="string")
    for name in _SOURCE_FLAGS:
        parser.add_option(name, action="callback", callback=pass_on)
    for names, why in _REFUSED.items():
        parser.add_option(*names.split(), action="callback", callback=refuse, callback_args=(why,))
    for names in (*_FLAGS, *_IDLE_FLAGS):
        parser.add_option(*names.split(), action="store_true")
    for name in (*_VALUES, *_IDLE_VALUES):
        parser.add_option(name)
    parser.add_option("-C", "--config-settings", action="append")
    parser.add_option("--group", action="append")
    parser.add_option("--upgrade-strategy", choices=("only-if-needed", "eager"))
    return parser

"""Where packages come from: for resolving now, and as lines of the script's requirements."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from envdoctor.base.redact import redact
from envdoctor.base.urls import (
    as_url,
    expanded,
    is_remote,
    local_path,
    login_of,
    named_url,
    same_place,
    variables_in,
    without_token,
)
from envdoctor.collect.project.declared import Declared
from envdoctor.collect.project.formats import is_pypi
from envdoctor.collect.project.manifests import read_toml, strings
from envdoctor.errors import DoctorError
from envdoctor.installers.client import Index
from envdoctor.installers.machine import read_settings
from envdoctor.installers.project import project_settings
from envdoctor.installers.releases import File
from envdoctor.installers.resolve import Pin
from envdoctor.installers.settings import IndexSettings, default_index_url
from envdoctor.model.gpu import dotted, numbers
from envdoctor.model.interpreter import Interpreter
from envdoctor.model.packages import canonical
from envdoctor.model.requirements import parse_or_none
from envdoctor.model.sources import Source
from envdoctor.model.tags import platforms, supported_tags
from envdoctor.rules.sources import Installer
from envdoctor.setup.site import Site

_AT_ONCE = 8


def settings_for(
    installer: Installer,
    declared: Declared,
    sources: Mapping[str, Source],
    site: Site,
    environ: Mapping[str, str],
    cwd: str,
) -> IndexSettings:
    """The user's own settings, under those of their project."""

    def reachable(places: Sequence[str]) -> tuple[str, ...]:
        """Another machine does not have the folders that this one's settings name."""
        own = declared.options.places
        return tuple(p for p in places if site.is_here or is_remote(p) or p in own)

    if site.target.system == "Darwin":  # without this, uv assumes an old macOS
        release = dotted(numbers(platforms(site.interpreter((3, 0)))[0].replace("_", "."))[:2])
        environ = {"MACOSX_DEPLOYMENT_TARGET": release, **environ}
    settings = project_settings(installer, declared, sources, environ, cwd, cwd)
    return replace(
        settings,
        extra_index_urls=reachable(settings.extra_index_urls),
        find_links=settings.find_links if settings.no_index else reachable(settings.find_links),
        constraints=reachable(settings.constraints),
    )


def file_of(index: Index, line: str, python: Interpreter) -> File:
    """The wheel that the installer would take for a requirement, or else the source archive."""
    name, specifier = re.findall(r"([\w.-]+)(.*)", line)[0]
    project = index.project(name, specifier)
    if (
        file := project.best_file(specifier, python.version, supported_tags(python))
        if project
        else None
    ):
        return file
    raise DoctorError(f"the index has no file of {line} for this Python")


def files_to_name(
    pins: Sequence[Pin], index: Index, installer: Installer, declared: Declared, python: Interpreter
) -> dict[str, str]:
    """The address of each pin that the script's `installer` would look for in another place.

    It knows the machine's settings, and with pip the options of a requirements file.
    """
    settings, unknown = index.settings, []
    if not (declared.manager == installer == "pip"):
        machine = read_settings(installer, settings.environ, os.path.abspath(os.sep))
        known = (*machine.index_urls, *machine.links, default_index_url())
        places = (*settings.index_urls, *settings.links)
        unknown = [
            place
            for place in places
            if settings.is_projects("", place) or not any(same_place(place, k) for k in known)
        ]
    asked = [pin for pin in pins if not pin.direct and (unknown or pin.name in settings.sources)]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        files = pool.map(lambda pin: file_of(index, f"{pin.name}=={pin.version}", python), asked)
    return {
        pin.name: file.url.partition("#")[0] + (f"#sha256={file.sha256}" if file.sha256 else "")
        for pin, file in zip(asked, files, strict=True)
        if file.source in unknown or pin.name in settings.sources
    }


class RequirementLines:
    """Writes pins and options for a script that may be shared, so with no secret in them.

    The machine's own index settings are left out: pip and uv apply them wherever it runs.
    """

    def __init__(
        self, declared: Declared, index: Index, installer: Installer, files: Mapping[str, str]
    ) -> None:
        """`installer` is the script's."""
        self.declared, self._installer, self._files = declared, installer, files
        self._index, self._settings = index, index.settings
        self.private: dict[str, str] = {}  # the variable that stands for each secret URL

    def lines(self, pins: Sequence[Pin], links: Sequence[str]) -> tuple[str, ...]:
        if not pins:
            return ()
        options = [*self._options(pins), *(f"--find-links {self.place(link)}" for link in links)]
        return (*dict.fromkeys(options), *(self._pin(pin) + self._hashes(pin) for pin in pins))

    @property
    def has_private_https(self) -> bool:
        settings = self._settings
        places = (
            *settings.index_urls,
            *settings.links,
            *(s.place for s in settings.sources.values()),
        )
        return any(each.startswith("https:") and not is_pypi(each) for each in places)

    def place(self, place: str) -> str:
        has_login = without_token(place) != place and not variables_in(place)
        if os.path.isabs(place) or not (has_login or redact(place) != place):
            return as_url(place)
        place = expanded(place, self._settings.environ)
        name = next((name for name, url in self.private.items() if url == place), None)
        self.private[name := name or f"PRIVATE_URL_{len(self.private) + 1}"] = place
        return f"${{{name}}}"

    def _options(self, pins: Sequence[Pin]) -> Iterator[str]:
        options = self.declared.options
        if self.declared.manager == "pip":
            for option, value in options.words():
                if option.endswith("-binary"):  # uv takes one name at a time
                    yield from (f"{option} {name}" for name in value.split(","))
                else:
                    yield f"{option} {self.place(value)}".rstrip()
            return
        yield from (f"--trusted-host {host}" for host in options.trusted_hosts)
        # Each pin has its address. A build also needs tools, which it finds through indexes.
        built = [pin for pin in pins if not pin.wheel]
        settings = self._settings
        own = [url for url in settings.index_urls if settings.is_projects("", url)]
        for url in (each for each in own if built and each not in settings.flat):
            place = self.place(settings.signed_in(url))
            if url == settings.index_urls[-1] and (
                self._installer == "uv" or len(own) == len(settings.index_urls)
            ):
                yield f"--index-url {place}"
            elif self._installer == "uv":
                yield f"--extra-index-url {place}"
        if self._installer == "pip" and len(settings.index_urls) > 1:
            self._refuse_private_build_tools(built)

    def _refuse_private_build_tools(self, built: Sequence[Pin]) -> None:
        """pip cannot be told to prefer one index, so a build would take a public namesake."""
        for pin in built:
            path = os.path.join(local_path(pin.direct or ""), "pyproject.toml")
            lines = strings(read_toml(path), "build-system", "requires") if pin.direct else []
            for tool in filter(None, map(parse_or_none, lines)):
                project = self._index.project(tool.name)
                source = project.files[0].source if project else ""
                if (
                    self._settings.is_projects("", source)
                    and source != self._settings.index_urls[-1]
                ):
                    raise DoctorError(
                        f"{pin.name} is built with {tool.name}, which is from the project's own"
                        " index, and pip cannot be kept to that. Use --manager uv"
                    )

    def _pin(self, pin: Pin) -> str:
        if url := self._files.get(pin.name):
            return _direct(pin.name, self._with_login(url))
        if not pin.direct:
            return str(pin)
        # uv reports a URL without its login, which the script will need again.
        written = (each.url or "" for each in self.declared.sources if each.name == pin.name)
        url = next((u for u in written if redact(u) != u or variables_in(u)), None)
        place = self.place(url) if url else self._with_login(pin.direct)
        return f"-e {place}" if pin.editable else _direct(pin.name, place)

    def _with_login(self, url: str) -> str:
        """One variable holds a server with its login, for all of its files."""
        url = self._settings.signed_in(url)
        server = re.match(r"[\w+]+://[^/]+", url)
        if not (server and login_of(url)) or redact(path := url[server.end() :]) != path:
            return self.place(url)
        return self.place(server[0]) + path

    def _hashes(self, pin: Pin) -> str:
        """pip checks hashes for all or for none, so those that the file lacks are the index's."""
        declared = self.declared.hashes
        if not declared:
            return ""
        keys = (f"{pin.name}=={pin.version}", canonical(pin.name))
        hashes = next(filter(None, map(declared.get, keys)), pin.hashes)
        if not hashes:
            raise DoctorError(
                f"the requirements have hashes, and pip checks none beside {pin.name}, which cannot"
                " have one; leave it out, and install it afterwards"
            )
        return "".join(f" --hash={each}" for each in hashes)


def _direct(name: str, place: str) -> str:
    """pip before 23.3 prints the password in an address that follows a name."""
    return place if variables_in(place) else named_url(name, place)

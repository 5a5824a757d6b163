"""Where packages come from: for resolving now, and as lines of the script's requirements."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envdoctor.base.redact import redact
from envdoctor.collect.project.declared import Declared
from envdoctor.installers.resolve import Pin
from envdoctor.installers.settings import IndexSettings, Installer, read_settings
from envdoctor.model.gpu import dotted, numbers
from envdoctor.model.packages import canonical
from envdoctor.model.tags import platforms
from envdoctor.setup.site import Site

_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")


def settings_for(
    installer: Installer, declared: Declared, site: Site, environ: Mapping[str, str], cwd: str
) -> IndexSettings:
    """The user's own settings, under those of their requirements file."""

    def expanded(places: Sequence[str]) -> list[str]:
        return [_VARIABLE.sub(lambda m: environ.get(m[1], m[0]), place) for place in places]

    def reachable(places: Sequence[str]) -> list[str]:
        """Another machine does not have this one's folders."""
        return [p for p in places if site.is_here or p.startswith(("http://", "https://"))]

    if site.target.system == "Darwin":  # without this, uv assumes an old macOS
        release = dotted(numbers(platforms(site.interpreter((3, 0)))[0].replace("_", "."))[:2])
        environ = {"MACOSX_DEPLOYMENT_TARGET": release, **environ}
    own = read_settings(installer, environ, cwd)
    return replace(
        own,
        index_url=expanded([declared.index_url])[0] if declared.index_url else own.index_url,
        extra_index_urls=(*reachable(own.extra_index_urls), *expanded(declared.extra_index_urls)),
        find_links=(
            *(own.find_links if own.no_index else reachable(own.find_links)),
            *expanded(declared.find_links),
        ),
        constraints=tuple(reachable(own.constraints)),
        trusted_hosts=(*own.trusted_hosts, *declared.trusted_hosts),
        no_index=own.no_index or declared.no_index,
        pre=own.pre or declared.pre,
    )


class RequirementLines:
    """Writes pins and options for a script that may be shared, so with no secret in them.

    The machine's own index settings are left out: pip and uv apply them wherever it runs.
    """

    def __init__(self, declared: Declared) -> None:
        self.declared = declared
        self.private: dict[str, str] = {}  # the variable that stands for each secret URL

    def lines(self, pins: Sequence[Pin], links: Sequence[str]) -> tuple[str, ...]:
        return (*self._options(links), *map(self._pin, pins)) if pins else ()

    def _options(self, links: Sequence[str]) -> Iterator[str]:
        declared = self.declared
        yield from ["--no-index"] * declared.no_index
        for option, places in (
            ("--index-url", [declared.index_url] if declared.index_url else []),
            ("--extra-index-url", declared.extra_index_urls),
            ("--find-links", [*declared.find_links, *links]),
        ):
            yield from (f"{option} {self.place(place)}" for place in dict.fromkeys(places))
        yield from (f"--trusted-host {host}" for host in declared.trusted_hosts)
        yield from (f"--no-binary {names}" for names in declared.no_binary)

    def _pin(self, pin: Pin) -> str:
        if not pin.direct:
            return str(pin)
        # uv reports a URL without its login, which the script will need again.
        written = [
            r.url for r in self.declared.requirements if r.url and canonical(r.name) == pin.name
        ]
        url = next((u for u in written if redact(u) != u or _VARIABLE.search(u)), pin.direct)
        return f"-e {self.place(url)}" if pin.editable else f"{pin.name} @ {self.place(url)}"

    def place(self, place: str) -> str:
        if Path(place).is_absolute():
            return Path(place).as_uri()
        if _VARIABLE.search(place) or redact(place) == place:
            return place.replace(" ", "%20")
        self.private[name := f"PRIVATE_URL_{len(self.private) + 1}"] = place
        return f"${{{name}}}"


def variables_in(lines: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(name for line in lines for name in _VARIABLE.findall(line)))

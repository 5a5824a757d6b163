"""Every installed distribution that the patient can see, and who owns which file."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from envdoctor.base.files import list_folder
from envdoctor.collect.packages.conda import CondaInstalled, read_conda_packages
from envdoctor.collect.packages.metadata import (
    MODULE_ENDINGS,
    Installed,
    read_installed,
    with_files,
)
from envdoctor.model.interpreter import PathEntry
from envdoctor.model.packages import SYSTEM_INSTALLER, canonical
from envdoctor.model.paths import is_within, relative

_SYSTEM_SITE = re.compile(r"/usr/lib(64)?/python[\d.]+/(dist|site)-packages")


class Inventory:
    def __init__(
        self, path: Sequence[PathEntry], prefix: str, only: Callable[[str], bool] = lambda _: True
    ) -> None:
        """`only` chooses by the path of the metadata, among those that are not conda's."""
        self.path = tuple(path)
        self.prefix = prefix
        self.listings = {entry.path: list_folder(entry.path) for entry in path}
        self.conda = list(read_conda_packages(prefix))
        self._conda_by_metadata = {os.path.normcase(m): p for p in self.conda for m in p.metadata}
        self.installed = [  # in sys.path order; a name can come more than once
            self._read(entry, name)
            for entry in path
            if entry.origin not in ("cwd", "stdlib")
            for name in filter(_is_metadata, self.listings[entry.path])
            if self._conda_of(metadata := os.path.join(entry.path, name)) or only(metadata)
        ]
        self._by_name = {item.distribution.name: item for item in reversed(self.installed)}

    def get(self, name: str) -> Installed | None:
        """The copy of a distribution that comes first on sys.path."""
        return self._by_name.get(canonical(name))

    def at(self, metadata_path: str) -> Installed:
        return next(i for i in self.installed if i.distribution.metadata_path == metadata_path)

    def owner(self, path: str) -> str | None:
        """The name of the distribution, or else the conda package, that installed a file."""
        for item in self.by_top.get(self._top(path), ()):
            if relative(path, item.distribution.location) in item.files:
                return item.distribution.name
        return self._conda_libraries.get(os.path.normcase(path))

    def lists(self, beside: Installed, name: str) -> bool:
        """Whether any distribution in the same place as `beside` lists the file `name`."""
        top = os.path.join(beside.distribution.location, name.partition("/")[0])
        return any(name in item.files for item in self.by_top.get(top, ()))

    def libraries(self, file_name: str) -> list[tuple[Installed, str]]:
        """The shared libraries of that name inside distributions, each with its full path."""
        return [(item, item.path(name)) for item, name in self._libraries.get(file_name, ())]

    def _read(self, entry: PathEntry, name: str) -> Installed:
        item = read_installed(entry.path, name)
        distribution = item.distribution
        outside_site = entry.origin in ("pth", "pythonpath") and "-packages" not in entry.path
        if outside_site and not distribution.has_record and name != "EGG-INFO":
            item.distribution = replace(distribution, editable=True)  # `setup.py develop`
        if _SYSTEM_SITE.fullmatch(entry.path) and distribution.installer not in ("pip", "uv"):
            # The system's packagers strip, patch and move files after the wheel's record is made.
            files = {name: ("", -1) for name in item.files if name.endswith(MODULE_ENDINGS)}
            item = Installed(replace(distribution, installer=SYSTEM_INSTALLER), files)
        if conda := self._conda_of(distribution.metadata_path):
            item = self._from_conda(item, conda)
        return item

    def _conda_of(self, metadata_path: str) -> CondaInstalled | None:
        return self._conda_by_metadata.get(os.path.normcase(metadata_path))

    def _from_conda(self, item: Installed, conda: CondaInstalled) -> Installed:
        """conda rewrites files as it builds and installs, so the wheel's record no longer holds."""
        site = relative(item.distribution.location, conda.prefix) + "/"
        names = [
            name[len(site) :] for name in conda.files if name.startswith((site, site.capitalize()))
        ]
        if len(conda.metadata) > 1 and item.files:
            names = [name for name in names if name in item.files]
        files = {name: ("", item.files.get(name, ("", -1))[1]) for name in names}
        distribution = replace(
            item.distribution, conda_package=conda.package.name, direct_url=None, editable=False
        )
        return with_files(distribution, files)

    def _top(self, path: str) -> str:
        """The top-level folder or file of the innermost sys.path entry that holds `path`."""
        entry = max((e for e in self.listings if is_within(path, e)), key=len, default="")
        return os.path.join(entry, relative(path, entry).partition("/")[0])

    @cached_property
    def by_top(self) -> dict[str, list[Installed]]:
        """Who has files under each top-level path."""
        tops: dict[str, list[Installed]] = {}
        for item in self.installed:
            names = {folder.partition("/")[0] for folder in item.folders if folder}
            names.update(item.folders.get("", ()))
            for top in names - {"..", "bin", "__pycache__"}:
                tops.setdefault(os.path.join(item.distribution.location, top), []).append(item)
        return tops

    @cached_property
    def _libraries(self) -> dict[str, list[tuple[Installed, str]]]:
        libraries: dict[str, list[tuple[Installed, str]]] = {}
        for item in self.installed:
            for name in item.libraries:
                libraries.setdefault(name.rpartition("/")[2], []).append((item, name))
        return libraries

    @cached_property
    def _conda_libraries(self) -> dict[str, str]:
        return {
            os.path.normcase(os.path.join(self.prefix, name)): conda.package.name
            for conda in self.conda
            for name in conda.files
            if ".so" in name or name.endswith(".dll")
        }


def _is_metadata(name: str) -> bool:
    is_set_aside = name.startswith(("~", "-", "."))
    return (name.endswith((".dist-info", ".egg-info")) and not is_set_aside) or name == "EGG-INFO"

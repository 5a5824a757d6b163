"""For a folder of PYTHONPATH in which the user's own files lie beside installed packages."""

import sys

MYPY = False
if MYPY:
    from typing import Any, List

# These are subclassed, not wrapped: pkg_resources and pkgutil go by a finder's class.
if sys.version_info[0] == 2:
    Finder = __import__("pkgutil").ImpImporter  # type: Any
    LOADERS = []  # type: List[Any]
else:
    from importlib import machinery

    Finder = machinery.FileFinder
    LOADERS = [
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    ]


class InstalledOnly(Finder):  # type: ignore[misc]
    def __init__(self, folder, installed):
        # type: (str, List[str]) -> None
        Finder.__init__(self, folder, *LOADERS)
        self.installed = installed

    def find_spec(self, name, target=None):
        # type: (str, Any) -> Any
        return Finder.find_spec(self, name, target) if name in self.installed else None

    def find_module(self, name, *path):
        # type: (str, Any) -> Any
        return Finder.find_module(self, name, *path) if name in self.installed else None


def admit_only(installed, folder):
    # type: (List[str], str) -> None
    """From now on, no other top-level module is found in `folder`."""

    def hook(entry):
        # type: (str) -> Any
        if entry != folder:
            raise ImportError(entry)
        return InstalledOnly(folder, installed)

    sys.path_hooks.insert(0, hook)
    sys.path_importer_cache.pop(folder, None)

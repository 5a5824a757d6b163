"""What the interpreter says about itself. It imports nothing but the standard library."""

import os
import platform
import site
import sys
import sysconfig

MYPY = False
if MYPY:
    from typing import Any, Callable, Dict, List

CS_GNU_LIBC_VERSION = 2  # Python 2 has no name for it
PYTHON_2 = sys.version_info < (3,)
# Built only where their system library's headers were there, and loaded only where it still is.
OPTIONAL_MODULES = ["zlib", "_ssl", "_ctypes", "_sqlite3"]
OPTIONAL_MODULES += ["bz2"] if PYTHON_2 else ["_bz2", "_lzma"]


def implementation():
    # type: () -> str
    return platform.python_implementation().lower()


def abi():
    # type: () -> str
    if implementation() != "cpython":
        return "_".join((sysconfig.get_config_var("SOABI") or "none").split("-")[:2])
    flags = getattr(sys, "abiflags", "m" if sys.version_info < (3, 8) else "")
    if sysconfig.get_config_var("Py_GIL_DISABLED") and "t" not in flags:  # Windows has no abiflags
        flags += "t"
    if PYTHON_2 and sys.maxunicode > 0xFFFF:
        flags += "u"
    return "cp%d%d%s" % (sys.version_info[0], sys.version_info[1], flags)


def libc():
    # type: () -> List[str]
    try:
        found = (os.confstr(CS_GNU_LIBC_VERSION) or "").split()
    except (AttributeError, OSError, ValueError):
        found = []
    if found[:1] == ["glibc"]:
        return found
    return ["musl" if "musl" in str(sysconfig.get_config_var("HOST_GNU_TYPE")) else "", ""]


def extension_suffixes():
    # type: () -> List[str]
    if PYTHON_2:
        imp = __import__("imp")
        return [suffix for suffix, _, kind in imp.get_suffixes() if kind == imp.C_EXTENSION]
    return list(__import__("_imp").extension_suffixes())


def markers():
    # type: () -> Dict[str, str]
    version = getattr(getattr(sys, "implementation", None), "version", (0, 0, 0))
    return {
        "implementation_name": implementation(),
        "implementation_version": "%d.%d.%d" % tuple(version[:3]),
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_release": platform.release(),
        "platform_system": platform.system(),
        "platform_version": platform.version(),
        "python_full_version": "%d.%d.%d" % sys.version_info[:3],
        "python_version": "%d.%d" % sys.version_info[:2],
        "sys_platform": sys.platform,
    }


def describe(startup):
    # type: (Dict[str, Any]) -> Dict[str, Any]
    paths = sysconfig.get_paths()
    return {
        "executable": sys.executable,
        "version": "%d.%d.%d" % sys.version_info[:3],
        "prefix": sys.prefix,
        "base_prefix": getattr(sys, "real_prefix", getattr(sys, "base_prefix", sys.prefix)),
        "implementation": implementation(),
        "platform": sysconfig.get_platform(),
        "pointer_bits": 64 if sys.maxsize > 2**32 else 32,
        "abi": abi(),
        "libc": libc(),
        "markers": markers(),
        "extension_suffixes": extension_suffixes(),
        "path": startup["path"],
        "preloaded": startup["modules"] + list(sys.builtin_module_names),
        "stdlib_modules": list(getattr(sys, "stdlib_module_names", ())),
        "paths": paths,
        "stdlib": os.path.dirname(os.path.realpath(platform.__file__)),
        "site_folders": getattr(site, "getsitepackages", list)(),
        "user_site": getattr(site, "USER_SITE", None),
    }


def main(request, emit):
    # type: (Dict[str, Any], Callable[[Dict[str, Any]], None]) -> None
    sys.path[:] = request["startup"]["safe_path"]
    emit(describe(request["startup"]))
    for name in OPTIONAL_MODULES if implementation() == "cpython" else []:
        try:
            __import__(name)
        except Exception as error:
            emit({"broken": name, "error": str(error)})

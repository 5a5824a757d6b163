"""What a compiled file was built for, and whose BLAS it is. Every system's linker shares this."""

import contextlib
import os
import re
import struct
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from envdoctor.base.files import read_bytes, read_text
from envdoctor.base.versions import numbers
from envdoctor.collect.native.elf import Elf, NotElf, read_elf
from envdoctor.collect.native.loader import Loader
from envdoctor.collect.packages.integrity import SAMPLE
from envdoctor.collect.packages.inventory import Inventory
from envdoctor.collect.packages.metadata import Installed
from envdoctor.model.interpreter import Interpreter
from envdoctor.model.native import ForeignBinary, LinkProblem, NativeCode
from envdoctor.model.paths import basename, module_name, relative

_TAGGED_EXTENSION = re.compile(r"\.(cpython-\d|cp\d\d|pypy\d|abi3t?\b)[^/]*$|\.pyd$")
_PYTHON_TAG = re.compile(r"\.(?:cpython-|cp)(\d)(\d+)(t?)")
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")
_UNIVERSAL_ENTRY_BYTES = {b"\xca\xfe\xba\xbe": 20, b"\xca\xfe\xba\xbf": 32}
_MACH_O_CPUS = {7: "i386", 18: "ppc", 0x01000007: "x86_64", 0x0100000C: "arm64"}
_NUMPY_API = b"_ARRAY_API is NULL pointer"  # from import_array(); pybind11 and Rust lack it
_VENDOR_SYMBOLS = {
    b"openblas_get_config": "OpenBLAS",
    b"openblas_get_config64_": "OpenBLAS",
    b"scipy_openblas_get_config": "OpenBLAS",
    b"scipy_openblas_get_config64_": "OpenBLAS",
    b"MKL_Get_Max_Threads": "MKL",
    b"mkl_serv_get_max_threads": "MKL",
    b"bli_info_get_version_str": "BLIS",
    b"ATL_buildinfo": "ATLAS",
    b"flexiblas_current_backend": "FlexiBLAS",
    b"armplversion": "Arm Performance Libraries",
    b"__kmpc_fork_call": "LLVM OpenMP",
    b"GOMP_parallel_start": "GNU OpenMP",
}


class Binary(Protocol):
    path: str

    def has_constant(self, text: bytes) -> bool: ...


def is_extension(path: str, elf: Elf | NotElf) -> bool:
    """Whether Python would import it, as against a library that something links or opens."""
    name = path.rpartition("/")[2]
    if _TAGGED_EXTENSION.search(name):
        return True
    stem, _, ending = name.partition(".")
    if ending != "so" or not stem.isidentifier():
        return False
    if isinstance(elf, NotElf):
        return not stem.startswith("lib")
    entries = (f"{start}{stem}".encode() for start in ("PyInit_", "PyModExport_", "init"))
    return bool(elf.defines(list(entries)))


def foreignness(
    path: str, elf: Elf | NotElf, interpreter: Interpreter, loader: Loader
) -> ForeignBinary | None:
    if isinstance(elf, NotElf):
        system = None if read_text(path, 4) == "\x7fELF" else built_for(path)
        return ForeignBinary(path, "system" if system else "invalid", system or str(elf))
    if not loader.fits(elf):
        return ForeignBinary(path, "cpu", f"Linux on {elf.machine}")
    if interpreter.libc == "glibc" and any("libc.musl" in n or n == "libc.so" for n in elf.needed):
        return ForeignBinary(path, "libc", "musl Linux, such as Alpine")
    if mistagged := other_python(path, interpreter):
        return mistagged
    stem, _, ending = path.rpartition("/")[2].partition(".")
    entries = {2: f"init{stem}".encode(), 3: f"PyInit_{stem}".encode()}
    defined = elf.defines(entries.values()) if ending == "so" else ()
    majors = [major for major, entry in entries.items() if entry in defined]
    if majors and interpreter.release[0] not in majors:
        return ForeignBinary(path, "python", f"Python {majors[0]}")
    return None


def other_python(path: str, interpreter: Interpreter) -> ForeignBinary | None:
    """An extension module whose name keeps this interpreter from seeing it."""
    name = basename(path)
    _, dot, ending = name.partition(".")
    if not _TAGGED_EXTENSION.search(name) or dot + ending in interpreter.extension_suffixes:
        return None
    tag = _PYTHON_TAG.search(name)
    python = f"Python {tag[1]}.{tag[2]}{tag[3]}" if tag else ending
    same = python == f"Python {interpreter.build}"
    return ForeignBinary(path, "python", ending if same else python)


def native_code(
    item: Installed, extensions: Sequence[str], foreign: Sequence[ForeignBinary]
) -> NativeCode:
    """A foreign file does not count where one of the loadable `extensions` is the same module."""
    location = item.distribution.location
    modules = {module_name(relative(path, location)) for path in extensions} if foreign else ()
    lost = [each for each in foreign if module_name(relative(each.path, location)) not in modules]
    return NativeCode(
        distribution=item.distribution.metadata_path,
        loadable_count=len(extensions),
        foreign=tuple(lost[:SAMPLE]),
        foreign_count=len(lost),
    )


def merged_problems(
    stopped: Mapping[LinkProblem, list[str]],
    extensions: Collection[str],
    culprit: Callable[[LinkProblem], str],
    most_binaries: int = SAMPLE,
) -> list[LinkProblem]:
    """One for each `culprit`, with the files that it stops; the most extension modules first."""
    merged: dict[tuple[str, str], tuple[LinkProblem, dict[str, None]]] = {}
    for problem, roots in stopped.items():
        key = (problem.kind, culprit(problem))
        merged.setdefault(key, (problem, {}))[1].update(dict.fromkeys(roots))
    problems = [
        replace(
            problem,
            binaries=tuple(roots)[:most_binaries],
            binary_count=len(roots.keys() & extensions),
        )
        for problem, roots in merged.values()
    ]
    return sorted(problems, key=lambda problem: -problem.binary_count)


def with_numpy_abi(
    code: NativeCode, binaries: Iterable[Binary], inventory: Inventory
) -> NativeCode:
    """Only NumPy 2 refuses by the major: what is built for it also runs on NumPy 1."""
    numpy = inventory.get("numpy")
    has_numpy_2 = numpy and numbers(numpy.distribution.version) >= (2,)
    if has_numpy_2 and inventory.at(code.distribution).distribution.name != "numpy":
        for binary in binaries:
            if abi := numpy_abi(binary):
                return replace(code, numpy_abi=abi, numpy_abi_source=binary.path)
    return code


def numpy_abi(binary: Binary) -> int | None:
    """The NumPy major that it was compiled against; None if it does not use NumPy's C interface."""
    if not binary.has_constant(_NUMPY_API):
        return None
    return 2 if binary.has_constant(b"numpy._core") else 1


def vendor_of(elf: Elf) -> str | None:
    """Whose BLAS or OpenMP runtime this is. File names lie: conda links them all as libblas."""
    exported = elf.defines([*_VENDOR_SYMBOLS, b"dgemm_"])
    vendor = next((name for symbol, name in _VENDOR_SYMBOLS.items() if symbol in exported), None)
    if vendor == "LLVM OpenMP" and "iomp" in os.path.basename(os.path.realpath(elf.path)):
        return "Intel OpenMP"  # the same code base, and the same symbols
    # Tuned kernels for even one family of processors take several megabytes.
    is_plain = b"dgemm_" in exported and os.path.getsize(elf.path) < 2 << 20
    return vendor or ("reference BLAS" if is_plain else None)


def built_for(path: str) -> str | None:
    """The system and processor of a compiled file, in words; None for any other file."""
    from envdoctor.collect.native.pe import NotPe, read_pe
    from envdoctor.model.windows import windows_on

    if cpus := mach_o_cpus(path):
        return f"macOS on {' and '.join(cpus)}"
    with contextlib.suppress(NotElf):
        return f"Linux on {read_elf(path).machine}"
    with contextlib.suppress(NotPe):
        return windows_on(read_pe(path).machine)
    return "Windows" if read_text(path, 2) == "MZ" else None


def mach_o_cpus(path: str) -> tuple[str, ...]:
    """The processors that a file for macOS has code for: several if it is universal."""
    try:
        head = read_bytes(path, 512)
        if head[:4] in _MACH_O:
            numbers = list(struct.unpack_from("<I", head, 4))
        else:
            step, (count,) = _UNIVERSAL_ENTRY_BYTES[head[:4]], struct.unpack_from(">I", head, 4)
            # Java's classes start alike, and have a version of 45 or more where this count is.
            numbers = [struct.unpack_from(">I", head, 8 + step * n)[0] for n in range(count)]
    except (OSError, KeyError, struct.error):
        return ()
    return tuple(_MACH_O_CPUS.get(number, f"processor {number:#x}") for number in numbers)

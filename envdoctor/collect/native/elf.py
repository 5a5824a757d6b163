"""Reads what the dynamic loader reads of an ELF file, without loading it.

Written on struct and mmap because pyelftools was measured 40 times slower at this job.
"""

import contextlib
import mmap
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from envdoctor.base.files import mapped

MAGIC = b"\x7fELF"
MACHINES = {3: "i686", 21: "ppc64", 22: "s390x", 40: "arm", 62: "x86_64", 183: "aarch64"}
MACHINES |= {243: "riscv64", 258: "loongarch64"}

_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PT_GNU_PROPERTY = 1, 2, 3, 0x6474E553
_DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ = 1, 4, 5, 6, 10
_DT_SONAME, _DT_RPATH, _DT_RUNPATH, _DT_GNU_HASH = 14, 15, 29, 0x6FFFFEF5
_DT_VERSYM, _DT_VERDEF, _DT_VERNEED = 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE
_ADDRESS_TAGS = (_DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH, _DT_VERSYM)
_SHT_DYNSYM, _STB_LOCAL, _STB_GLOBAL, _VER_FLG_WEAK = 11, 0, 1, 2
_SYMBOL_LAYOUTS = {
    (order, bits): struct.Struct(order + layout)
    for order in "<>"
    for bits, layout in ((64, "IBxH16x"), (32, "I8xBxH"))
}
_X86_ISA_NEEDED = struct.pack("<II", 0xC0008002, 4)
_MOST_ENTRIES = 4096  # of any one linked list, so that a corrupt file cannot loop
_CORRUPT = (struct.error, IndexError, KeyError, ValueError, OverflowError, ZeroDivisionError)


class NotElf(Exception):
    """The file is not ELF, or only looks like it. The text says how."""


class TruncatedElf(NotElf):
    pass


@dataclass(eq=False)
class Elf:
    path: str
    bits: int
    order: str  # struct's prefix for its byte order
    machine: str
    soname: str | None = None
    interpreter: str | None = None
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    versions_needed: dict[str, tuple[str, ...]] = field(default_factory=dict)
    versions_defined: frozenset[str] = frozenset()
    cpu_level: int = 0  # the x86-64 level that its notes ask for
    _tables: dict[int, int] = field(default_factory=dict)  # file offsets, by dynamic tag
    _string_bytes: int = 0
    _version_files: dict[int, str] = field(default_factory=dict)
    _known_defined: set[bytes] = field(default_factory=set)

    def sections(self) -> dict[str, tuple[int, int]]:
        """Each section's offset and size, by name; none where the table is gone or corrupt."""
        with contextlib.suppress(NotElf), _mapped(self.path) as data:
            headers, names_index = self._section_headers(data)
            names = headers[names_index][2]
            return {_text(data, names + name): (start, size) for name, _, start, size in headers}
        return {}

    def has_constant(self, text: bytes) -> bool:
        """Whether `text` is in the first 32 MB of its read-only data."""
        with contextlib.suppress(NotElf), _mapped(self.path) as data:
            headers, names_index = self._section_headers(data)
            names = headers[names_index][2]
            for name, _, start, size in headers:
                if data[names + name : names + name + 8] == b".rodata\0":
                    return data.find(text, start, start + min(size, 32 << 20)) >= 0
        return False

    def undefined_symbols(self) -> set[bytes]:
        """The symbols that it cannot load without."""
        with contextlib.suppress(NotElf), _mapped(self.path) as data:
            rows, text = self._symbols(data, self._undefined_bound(data))
            return {
                text[at : text.index(0, at)]
                for at, info, section in rows
                if not section and info >> 4 == _STB_GLOBAL
            }
        return set()

    def symbols_wanted_of(self, soname: str) -> set[bytes]:
        """The undefined symbols whose version names that library."""
        with contextlib.suppress(NotElf), _mapped(self.path) as data:
            count = self._undefined_bound(data)
            rows, text = self._symbols(data, count)
            versions = self._unpack(f"{count}H", data, self._tables[_DT_VERSYM])
            files = map(self._version_files.get, versions)
            return {
                text[at : text.index(0, at)]
                for (at, info, section), file in zip(rows, files, strict=False)
                if file == soname and not section and info >> 4 == _STB_GLOBAL
            }
        return set()

    def exports(self) -> set[bytes]:
        """All that `defines` would find; or nothing, where its section headers are stripped."""
        with contextlib.suppress(NotElf), _mapped(self.path) as data:
            rows, text = self._symbols(data, self._symbol_count(data))
            return {
                text[at : text.index(0, at)]
                for at, info, section in rows
                if section and info >> 4 != _STB_LOCAL
            }
        return set()

    def defines(self, names: Iterable[bytes]) -> set[bytes]:
        """Those of `names` that it exports."""
        asked = set(names)
        if unknown := asked - self._known_defined:
            with contextlib.suppress(NotElf), _mapped(self.path) as data:
                look_up = self._in_gnu_hash if _DT_GNU_HASH in self._tables else self._in_sysv_hash
                self._known_defined.update(look_up(data, unknown))
        return asked & self._known_defined

    def already_seen_to_define(self, names: set[bytes]) -> set[bytes]:
        """A subset of `defines` that costs no reading."""
        return names & self._known_defined

    def _unpack(self, layout: str, data: mmap.mmap, offset: int) -> tuple[int, ...]:
        return struct.unpack_from(self.order + layout, data, offset)

    def _symbol_layout(self) -> struct.Struct:
        """Name, info and section index."""
        return _SYMBOL_LAYOUTS[self.order, self.bits]

    def _section_headers(self, data: mmap.mmap) -> tuple[list[tuple[int, ...]], int]:
        wide = self.bits == 64
        start, size, count, names = self._unpack("40xQ10xHHH" if wide else "32xI10xHHH", data, 0)
        layout = "II16xQQ" if wide else "II8xII"
        return [self._unpack(layout, data, start + i * size) for i in range(count)], names

    def _undefined_bound(self, data: mmap.mmap) -> int:
        """How many symbols to read to see every undefined one."""
        if _DT_GNU_HASH not in self._tables:
            return self._unpack("II", data, self._tables[_DT_HASH])[1]
        buckets, first_hashed, words, _ = self._unpack("4I", data, self._tables[_DT_GNU_HASH])
        if first_hashed > 1 or buckets > 1 or words > 1:
            return first_hashed  # the undefined ones are not hashed, and come first
        return self._symbol_count(data)  # a library that exports nothing

    def _symbol_count(self, data: mmap.mmap) -> int:
        sizes = [size for _, kind, _, size in self._section_headers(data)[0] if kind == _SHT_DYNSYM]
        return sizes[0] // self._symbol_layout().size

    def _symbols(self, data: mmap.mmap, count: int) -> tuple[Iterator[tuple[int, ...]], bytes]:
        """The first rows of the symbol table, and the text in which they place their names."""
        layout = self._symbol_layout()
        start, strings = self._tables[_DT_SYMTAB], self._tables[_DT_STRTAB]
        rows = layout.iter_unpack(data[start : start + count * layout.size])
        return rows, data[strings : strings + self._string_bytes]

    def _is_definition(self, data: mmap.mmap, index: int, name: bytes) -> bool:
        layout = self._symbol_layout()
        offset, _, section = layout.unpack_from(
            data, self._tables[_DT_SYMTAB] + index * layout.size
        )
        start = self._tables[_DT_STRTAB] + offset
        return bool(section) and data[start : start + len(name) + 1] == name + b"\0"

    def _in_gnu_hash(self, data: mmap.mmap, names: set[bytes]) -> Iterator[bytes]:
        table, word = self._tables[_DT_GNU_HASH], struct.Struct(self.order + "I").unpack_from
        count, first_hashed, bloom_words, _ = self._unpack("4I", data, table)
        buckets = table + 16 + bloom_words * self.bits // 8
        chains = buckets + 4 * (count - first_hashed)
        for name in names:
            code = _gnu_hash(name)
            (index,) = word(data, buckets + 4 * (code % count))
            while index:
                (entry,) = word(data, chains + 4 * index)
                if entry | 1 == code | 1 and self._is_definition(data, index, name):
                    yield name
                    break
                index = 0 if entry & 1 else index + 1

    def _in_sysv_hash(self, data: mmap.mmap, names: set[bytes]) -> Iterator[bytes]:
        table = self._tables[_DT_HASH]
        count, symbols = self._unpack("II", data, table)
        for name in names:
            (index,) = self._unpack("I", data, table + 8 + 4 * (_sysv_hash(name) % count))
            for _ in range(min(symbols, _MOST_ENTRIES)):
                if not index:
                    break
                if self._is_definition(data, index, name):
                    yield name
                    break
                (index,) = self._unpack("I", data, table + 8 + 4 * (count + index))

    def _read_segments(self, data: mmap.mmap) -> None:
        wide = self.bits == 64
        start, size, count = self._unpack("32xQ14xHH" if wide else "28xI10xHH", data, 0)
        if start + size * count > len(data):
            raise TruncatedElf("it ends inside its own headers")
        layout = "I4xQQ8xQ" if wide else "III4xI"
        loads, dynamic = [], None
        for place in range(start, start + size * count, size or 1):
            kind, offset, address, length = self._unpack(layout, data, place)
            if kind == _PT_LOAD:
                if length and offset + length > len(data):
                    raise TruncatedElf(f"it has {len(data):,} of {offset + length:,} or more bytes")
                loads.append((address, offset, length))
            elif kind == _PT_DYNAMIC:
                dynamic = data[offset : offset + min(length, 16 * _MOST_ENTRIES)]
            elif kind == _PT_INTERP:
                self.interpreter = _text(data, offset)
            elif kind == _PT_GNU_PROPERTY and self.machine == "x86_64":
                note = data.find(_X86_ISA_NEEDED, offset, offset + length)
                self.cpu_level = (
                    self._unpack("I", data, note + 8)[0].bit_length() if note > 0 else 0
                )
        if not loads:
            raise NotElf("it has an ELF header and nothing to load")
        if dynamic:
            self._read_dynamic(data, dynamic, loads)

    def _read_dynamic(
        self, data: mmap.mmap, dynamic: bytes, loads: list[tuple[int, int, int]]
    ) -> None:
        def offset_of(address: int) -> int:
            for base, offset, length in loads:
                if base <= address < base + length:
                    return offset + address - base
            raise ValueError(address)

        values, needed = {}, []
        layout = self.order + ("qQ" if self.bits == 64 else "iI")
        for tag, value in struct.iter_unpack(layout, dynamic):
            if tag == 0:
                break
            if tag == _DT_NEEDED:
                needed.append(value)
            values[tag] = value
        self._tables = {tag: offset_of(values[tag]) for tag in _ADDRESS_TAGS if tag in values}
        strings = self._tables[_DT_STRTAB]
        self._string_bytes = values.get(_DT_STRSZ, len(data))
        texts = {
            tag: _text(data, strings + values[tag])
            for tag in (_DT_SONAME, _DT_RPATH, _DT_RUNPATH)
            if tag in values
        }
        self.needed = tuple(_text(data, strings + name) for name in needed)
        self.soname = texts.get(_DT_SONAME)
        self.rpath = tuple(texts[_DT_RPATH].split(":")) if _DT_RPATH in texts else ()
        self.runpath = tuple(texts[_DT_RUNPATH].split(":")) if _DT_RUNPATH in texts else ()
        if _DT_VERNEED in values:
            self._read_versions_needed(data, offset_of(values[_DT_VERNEED]))
        if _DT_VERDEF in values:
            self.versions_defined = frozenset(
                _text(data, strings + self._unpack("I", data, place + auxiliary)[0])
                for place, (auxiliary,) in self._walk("12xII", data, offset_of(values[_DT_VERDEF]))
            )

    def _read_versions_needed(self, data: mmap.mmap, start: int) -> None:
        strings = self._tables[_DT_STRTAB]
        for place, (file_name, auxiliary) in self._walk("4xIII", data, start):
            file, names = _text(data, strings + file_name), []
            for _, (flags, index, name) in self._walk("4xHHII", data, place + auxiliary):
                self._version_files[index] = file
                if not flags & _VER_FLG_WEAK:
                    names.append(_text(data, strings + name))
            self.versions_needed[file] = tuple(names)

    def _walk(self, layout: str, data: mmap.mmap, place: int) -> Iterator[tuple[int, list[int]]]:
        """A linked list whose entries end with the distance to the next."""
        for _ in range(_MOST_ENTRIES):
            *fields, step = self._unpack(layout, data, place)
            yield place, fields
            if not step:
                return
            place += step


def read_elf(path: str) -> Elf:
    """Raises NotElf, also for a file that cannot be read."""
    with _mapped(path) as data:
        if data[:4] != MAGIC:
            raise NotElf("it is not an ELF file")
        if len(data) < 64:
            raise TruncatedElf(f"it has only {len(data)} bytes")
        order = {1: "<", 2: ">"}[data[5]]
        (number,) = struct.unpack_from(order + "H", data, 18)
        machine = MACHINES.get(number, f"ELF machine {number}")
        if machine == "ppc64" and order == "<":
            machine = "ppc64le"
        elf = Elf(path, {1: 32, 2: 64}[data[4]], order, machine)
        elf._read_segments(data)
        return elf


@contextlib.contextmanager
def _mapped(path: str) -> Iterator[mmap.mmap]:
    """Mapped for one use only: each open map holds a file descriptor, and counts as memory."""
    try:
        with mapped(path) as data:
            yield data
    except EOFError:
        raise TruncatedElf("it is empty") from None
    except OSError as error:
        raise NotElf(f"it cannot be read: {error.strerror}") from None
    except _CORRUPT:
        raise NotElf("its ELF tables are corrupt") from None


def _text(data: mmap.mmap, start: int) -> str:
    end = data.find(b"\0", start, start + (1 << 16))
    if end < 0:
        raise ValueError(start)
    return data[start:end].decode("utf-8", "surrogateescape")


@lru_cache(maxsize=1 << 15)
def _gnu_hash(name: bytes) -> int:
    code = 5381
    for byte in name:
        code = (code * 33 + byte) & 0xFFFFFFFF
    return code


@lru_cache(maxsize=1 << 12)
def _sysv_hash(name: bytes) -> int:
    code = 0
    for byte in name:
        code = ((code << 4) + byte) & 0xFFFFFFFF
        code = (code ^ (code >> 24 & 0xF0)) & 0x0FFFFFFF
    return code

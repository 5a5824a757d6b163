"""The parsers, against the system's own tools and against seeded noise."""

import csv
import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fuzzing import assert_read_or_refused, corrupted
from support.patients import compile_c, write

from envdoctor.base.redact import redact
from envdoctor.collect.native.elf import NotElf, read_elf
from envdoctor.collect.native.loader import Loader, read_loader_cache
from envdoctor.collect.packages.metadata import parse_record
from envdoctor.collect.packages.source_imports import imported_names

SITE = Path(sysconfig.get_path("platlib"))
BINARIES = sorted(
    [*SITE.glob("numpy/[lr]*/*.so"), *SITE.glob("numpy.libs/*"), *SITE.glob("psutil/*.so")]
)
_OF_GLIBC = re.compile(r"lib(c|m|dl|rt|util|pthread|mvec)\.so|ld-linux")


def tool(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"no {command[0]} on this machine")
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("path", BINARIES, ids=lambda path: path.name)
def test_elf_agrees_with_readelf(path):
    elf, dynamic = read_elf(str(path)), tool("readelf", "-dW", path)
    assert list(elf.needed) == re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic)
    assert ":".join(elf.rpath) == "".join(re.findall(r"\(RPATH\).*\[(.*)\]", dynamic))
    symbols = tool("readelf", "--dyn-syms", "-W", path)
    rows = re.findall(r"GLOBAL +\w+ +(?:\[.*\] +)?(\w+) ([^@\s]+)", symbols)
    undefined = {name.encode() for section, name in rows if section == "UND"}
    defined = {name.encode() for section, name in rows if section != "UND"}
    assert elf.undefined_symbols() == undefined
    assert defined <= elf.exports() == elf.defines(elf.exports() | undefined)
    of_libc = re.findall(r"GLOBAL +\w+ +UND (\w+)@GLIBC_", symbols)
    wanted_of = [elf.symbols_wanted_of(name) for name in elf.needed if _OF_GLIBC.match(name)]
    assert set().union(*wanted_of) == {name.encode() for name in of_libc}
    assert elf.defines(defined | undefined) == defined
    needs = tool("readelf", "-VW", path).partition("Version needs")[2]
    wanted = [name for names in elf.versions_needed.values() for name in names]
    assert wanted == re.findall(r"Name: (\S+) +Flags: none", needs)


@pytest.mark.parametrize(
    "path", [p for p in BINARIES if p.name.endswith(".so")], ids=lambda path: path.name
)
def test_the_loader_agrees_with_ldd(path):
    loader = Loader(read_elf("/bin/true"), os.environ)
    closure = loader.closure(read_elf(str(path)))
    ours = {os.path.realpath(need.found.path) for need in closure.needs if need.found}
    theirs = set(map(os.path.realpath, re.findall(r"=> (/\S+)", tool("ldd", path))))
    assert ours - {os.path.realpath(loader.executable.interpreter)} == theirs


def test_the_cache_agrees_with_ldconfig():
    listed = re.findall(
        r"^\t(\S+) \((?![^)]*hwcap)[^)]*\) => (.*)$", tool("/sbin/ldconfig", "-p"), re.M
    )
    assert {(n, p) for n, paths in read_loader_cache().items() for p in paths} == set(listed)


@pytest.mark.parametrize("style", ["sysv", "gnu"])
def test_both_hash_tables_and_a_library_that_exports_nothing(tmp_path, style):
    source = "int wanted(void); int given(void) { return wanted(); }"
    compile_c(tmp_path / "a.so", source, f"-Wl,--hash-style={style}")
    compile_c(tmp_path / "b.so", source, f"-Wl,--hash-style={style}", "-fvisibility=hidden")
    shown, hidden = read_elf(str(tmp_path / "a.so")), read_elf(str(tmp_path / "b.so"))
    assert shown.defines([b"given", b"wanted", b"give"]) == {b"given"}
    assert hidden.defines([b"given"]) == hidden.exports() == set()
    assert shown.exports() == {b"given"}
    assert list(shown.undefined_symbols()) == list(hidden.undefined_symbols()) == [b"wanted"]


def test_a_mangled_elf_file_is_read_or_refused(tmp_path):
    whole = compile_c(tmp_path / "a.so", 'int puts(const char *); int f(void) { return puts(""); }')

    def read(data):
        elf = read_elf(str(write(tmp_path / "b.so", data)))
        assert not elf.defines([b"never there"]) and not elf.has_constant(b"never there")
        assert all(isinstance(name, bytes) for name in elf.undefined_symbols() | elf.exports())
        assert elf.symbols_wanted_of("libc.so.6") <= elf.undefined_symbols()
        assert isinstance(elf.sections(), dict)

    assert_read_or_refused(corrupted(whole, 12, cut=True), read, NotElf, examples=400)


@given(
    st.dictionaries(
        st.text('ab ,"é/', min_size=1, max_size=8).map("p/{}".format),
        st.tuples(st.text("aZ0-_", min_size=1).map("sha256={}".format), st.integers(0, 10**6)),
        max_size=5,
    )
)
def test_a_record_is_read_as_the_csv_module_writes_it(rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [name, *recorded] for name, recorded in rows.items()
    )
    assert parse_record(text.getvalue() + "p/x.pyc,,\n\n") == rows


def test_only_unguarded_imports_are_read():
    source = '"""\nimport doc\n"""\nimport a.b as c, d\n'
    source += "from .. import (e,  # f\n g)\ntry:\n import h\nfrom .i import j"
    assert list(imported_names(source, "p.q")) == ["a.b", "d", "p.e", "p.g", "p.q.i.j"]


@pytest.mark.parametrize(
    "text",
    [
        "tokenizers==0.19",
        "ssh://git@host/a",
        "https://${USER}:${PASS}@host",
        "a/token.py",
        sys.prefix,
    ],
)
def test_redaction_leaves_ordinary_text_alone(text):
    assert redact(text) == text

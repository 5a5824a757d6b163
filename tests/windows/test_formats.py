"""The readers of PE files. These need no Wine."""

import contextlib
import random
import subprocess
import sys

import pytest
from support.patients import write
from uv import find_uv_bin
from windows.portable_executables import dll

from envdoctor.collect.native.binaries import built_for, numpy_abi
from envdoctor.collect.native.pe import NotPe, is_truncated, read_pe

SOUND = dll({"a.dll": ["f", 7], "b.dll": ["g"]}, ["h", "i"], version=(14, 38))


@pytest.mark.parametrize("machine", ["x86", "x86_64"])
def test_reading_a_dll(tmp_path, machine):
    data = dll({"a.dll": ["f", 7]}, ["h"], machine=machine, version=(14, 38))
    pe = read_pe(str(write(tmp_path / "x.dll", data)))
    assert (pe.machine, list(pe.imports), pe.version) == (machine, ["a.dll"], (14, 38))
    assert pe.symbols_of("a.dll") == [b"f", 7] and b"h" in pe.exports


def test_a_dll_with_more_symbols_than_pefile_expects(tmp_path):
    names = [f"f{number}" for number in range(9000)]
    data = dll({"a.dll": names[:5000], "b.dll": ["g"]}, names)
    pe = read_pe(str(write(tmp_path / "x.dll", data)))
    assert (len(pe.symbols_of("a.dll")), pe.symbols_of("b.dll")) == (5000, [b"g"])
    assert {name.encode() for name in names} <= pe.exports


@pytest.mark.network
@pytest.mark.parametrize("cpu, machine", [("x86_64", "x86_64"), ("i686", "x86")])
def test_the_files_of_a_real_wheel(tmp_path, cpu, machine):
    options = ["--python-platform", f"{cpu}-pc-windows-msvc", "--python-version", "3.11"]
    command = [find_uv_bin(), "pip", "install", "-q", "--target", tmp_path, "--link-mode=copy"]
    subprocess.run([*command, *options, "numpy==1.26.4"], check=True)
    (path,) = tmp_path.glob("numpy/linalg/_umath_linalg.*.pyd")
    module = read_pe(str(path))
    assert (module.machine, numpy_abi(module)) == (machine, 1)
    assert b"PyInit__umath_linalg" in module.exports
    assert b"PyModule_Create2" in module.symbols_of("python311.dll")
    if machine == "x86_64":  # the other is built without OpenBLAS
        (blas,) = tmp_path.glob("numpy.libs/libopenblas*.dll")
        assert b"dgesv_64_" in module.symbols_of(blas.name)
        assert set(module.symbols_of(blas.name)) <= read_pe(str(blas)).exports
    assert is_truncated(str(write(tmp_path / "half.pyd", path.read_bytes()[:30_000])))


def test_without_pefile_a_dll_is_still_known_for_one(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pefile", None)
    assert built_for(str(write(tmp_path / "x.dll", SOUND))) == "Windows"


def test_every_cut_is_seen(tmp_path):
    for length in range(2, len(SOUND), 37):
        assert is_truncated(str(write(tmp_path / "x.dll", SOUND[:length]))), length


def test_a_spoilt_dll_is_read_or_refused(tmp_path):
    chance, read = random.Random(1), 0
    for _ in range(450):
        data = bytearray(SOUND)
        for _ in range(chance.randint(1, 12)):
            data[chance.randrange(len(data))] = chance.choice((0, 255, chance.randrange(256)))
        path = str(write(tmp_path / "x.dll", bytes(data)))
        built_for(path)
        with contextlib.suppress(NotPe):
            pe = read_pe(path)
            assert all(isinstance(pe.symbols_of(name), list) for name in pe.imports)
            assert isinstance(pe.exports, frozenset) and len(pe.version) in (0, 2)
            read += 1
    assert 150 < read < 450

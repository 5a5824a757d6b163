"""The headers of METADATA and WHEEL."""

import sysconfig
from pathlib import Path

import pytest
from packaging.metadata import parse_email

from envdoctor.collect.packages.metadata import Headers, parse_headers, read_installed, wheel_tags

pytestmark = pytest.mark.core


def test_real_metadata_is_read_as_packaging_reads_it():
    texts = [p.read_text("utf-8") for p in Path(sysconfig.get_path("purelib")).glob("*/METADATA")]
    assert len(texts) > 20
    for text in texts:
        raw, _ = parse_email(text)
        requires = tuple(line.strip() for line in raw.get("requires_dist", ()))
        python = raw.get("requires_python", "").strip()
        assert parse_headers(text) == Headers(raw["name"], raw["version"], requires, python)


def test_a_folded_requirement_keeps_its_marker():
    text = "Name: a\nRequires-Dist: pywin32>=1;\n sys_platform == 'win32'\nRequires-Dist: b\n"
    assert parse_headers(text).requires == ("pywin32>=1; sys_platform == 'win32'", "b")


def test_neither_a_licence_nor_the_description_is_taken_for_headers():
    text = "Name: a\nLicense: x\n  \n  Version: 9\nVersion: 1\n\nRequires-Dist: b\n"
    assert parse_headers(text) == Headers("a", "1")


def test_a_summary_that_old_setuptools_did_not_fold_hides_nothing():
    assert parse_headers("Name: a\nSummary: one\ntwo\nRequires-Dist: b\n").requires == ("b",)


def test_sloppy_headers_are_read():
    text = "\nname: a \nName: b\nVERSION: 1\nRequires-Dist:\nRequires-Python: >=3.6.*\nTag: t\n"
    assert parse_headers(text) == Headers("a", "1", (), ">=3.6.*")


def test_a_licence_that_was_not_folded_hides_nothing():
    text = "Name: a\nLicense: Apache License\nVersion 2.0\nVersion: 1\nRequires-Dist: b\n"
    assert parse_headers(text) == Headers("a", "1", ("b",))


def test_every_tag_of_a_wheel_is_read():
    text = "Wheel-Version: 1.0\nTag: py2-none-any \nTag:\nBuild: 1\ntag:py3-none-any"
    assert wheel_tags(text) == ("py2-none-any", "py3-none-any")


@pytest.mark.parametrize("content", [b"", b"\0" * 64, b"\xff\xfe\x00", b"Content-Type: message/x"])
def test_spoilt_metadata_leaves_what_the_folder_says(tmp_path, content):
    (tmp_path / "My_Tool-1.2.dist-info").mkdir()
    (tmp_path / "My_Tool-1.2.dist-info/METADATA").write_bytes(content)
    found = read_installed(str(tmp_path), "My_Tool-1.2.dist-info").distribution
    assert (found.pin, found.unreadable) == ("my-tool==1.2", "METADATA has no Name or Version")

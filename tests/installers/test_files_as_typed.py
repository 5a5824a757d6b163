"""A project's files in the forms that people, Windows and older tools leave them in."""

import re

import pytest
from packaging.specifiers import SpecifierSet
from support.patients import write

from envdoctor.base.errors import DoctorError
from envdoctor.collect.project.formats import pinned_python
from envdoctor.collect.project.places import conda_places
from envdoctor.collect.project.reader import read_declared
from envdoctor.repair.save.draft import Draft
from envdoctor.repair.save.pins import Pin
from envdoctor.repair.save.requirement_lists import RequirementList

pytestmark = pytest.mark.core

REQUIRES = "[options]\ninstall_requires ="


def read(folder, name, content):
    return read_declared([str(write(folder / name, content))], environ={})


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("r.txt", b"# caf\xe9\x85\r\nSix\t==\t1.0\t# c\r\n", ["Six==1.0"]),
        ("r.txt", "a>=1.0.*,!=1.2.*\nb>=1.4+cpu\n", ["a!=1.2.*,>=1.0", "b>=1.4"]),
        ("r.txt", "--allow-external a\n--allow-unverified a\na\n", ["a"]),
        ("r.txt", "-r .\\lists\\base.txt\n", ["idna"]),
        ("e.yml", "dependencies:\n- pip:\n  - -r lists\\base.txt\n", ["idna"]),
        ("setup.cfg", f"{REQUIRES} a>=1; b\n", ["a>=1", "b"]),
        ("setup.cfg", f"{REQUIRES}\n  a\t# c\n  b; os_name=='x'\n", ["a", 'b; os_name == "x"']),
        ("setup.cfg", f"{REQUIRES} file: lists/base.txt\n", ["idna"]),
        ("setup.cfg", "[options]\ninstall-requires = a\n", ["a"]),
        ("setup.py", "setup(**{'install_requires': ['a>=1.*', 'b\\t# c']})", ["a>=1", "b"]),
    ],
)
def test_requirements(tmp_path, name, content, expected):
    write(tmp_path / "lists" / "base.txt", "idna\n")
    assert list(map(str, read(tmp_path, name, content).requirements)) == expected


@pytest.mark.parametrize(
    ("line", "url", "marker"),
    [
        ("a @ https://h.invalid/a.zip; os_name=='x'", "https://h.invalid/a.zip", 'os_name == "x"'),
        ("a @ https://h.invalid/a.zip;os_name=='x'", "https://h.invalid/a.zip", 'os_name == "x"'),
        ("a @ https://h.invalid/a.zip;v=2", "https://h.invalid/a.zip;v=2", ""),
        ("-e git+git@h.invalid:o/a.git@0a#egg=a", "git+ssh://git@h.invalid/o/a.git@0a#egg=a", ""),
    ],
)
def test_addresses(tmp_path, line, url, marker):
    [source] = read(tmp_path, "r.txt", line).sources
    assert (source.name, source.url, source.marker) == ("a", url, marker)


@pytest.mark.parametrize(
    ("spec", "allowed"),
    [("python=3.8|3.10", ["3.8.1", "3.10.1"]), ("python[version='>=3.10']", ["3.10.1", "3.11.1"])],
)
def test_condas_other_ways_to_limit_python(tmp_path, spec, allowed):
    limit = SpecifierSet(read(tmp_path, "e.yml", f"dependencies:\n- {spec}\n").python)
    assert list(limit.filter(["3.8.1", "3.9.1", "3.10.1", "3.11.1"])) == allowed


@pytest.mark.parametrize(
    ("name", "content", "limit"),
    [
        ("setup.py", "setup(python_requires='>=3.6.*, <3.9')", "<3.9,>=3.6"),
        ("setup.py", "PYTHONS = '~=3.7'\nsetup(python_requires=PYTHONS)", "~=3.7"),
        ("setup.py", "setup(python_requires='>=' + oldest())", ""),
        ("setup.py", "setup(python_requires='>=3' + '.' + '6')", ""),
        ("setup.cfg", "[options]\npython-requires = >=3.7,\n  <3.10  # no wheels\n", "<3.10,>=3.7"),
        ("setup.cfg", "[options]\nzip_safe = no\n", ""),
        ("PKG-INFO", "Metadata-Version: 2.1\nName: a\nRequires-Python: <3.8\n", "<3.8"),
    ],
)
def test_the_pythons_that_a_setuptools_project_allows(tmp_path, name, content, limit):
    declared = read(tmp_path, name, content)
    assert (declared.python, declared.problems) == (limit, [])


def test_an_environment_file_with_selectors_or_with_no_packages(tmp_path):
    selectors = "dependencies:\n- sel(unix): here\n- sel(win): here\n- sel(none): not\n"
    assert read(tmp_path, "e.yml", selectors).conda == ["here"]
    assert read(tmp_path, "e.yml", "name: a\nchannels: [b]\n").channels == ["b"]


def test_a_name_pasted_from_a_web_page_finds_the_same_environment(tmp_path):
    path = str(write(tmp_path / "environment.yml", "name:\xa0lab\n".encode()))
    [place] = conda_places(path, {"HOME": str(tmp_path)})
    assert place.prefix.endswith("lab")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("e.yml", "dependencies:\n- pip\n  - six\n", "`pip - six` is not one package"),
        ("e.yml", "dependencies:\n- numpy scipy\n", "`numpy scipy` is not one package"),
        ("e.yml", "dependencies: [a]\npip: [b]\n", "write `- pip:` among `dependencies`"),
        ("setup.cfg", f"{REQUIRES}\n  a=1\n", "`a=1` is not a requirement"),
        ("r.txt", "./a" + " " * 500_000 + "b", "4096 characters, the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_what_would_be_lost_is_named(tmp_path, name, content, message):
    with pytest.raises(DoctorError, match=re.escape(message)):
        read(tmp_path, name, content)


def test_a_long_version_of_condas_is_read_in_one_pass(tmp_path):
    spec = f"a={'1.' * 500}1|2"
    assert read(tmp_path, "e.yml", f"dependencies:\n- {spec}\n").conda == [spec]


@pytest.mark.parametrize(
    ("content", "version"),
    [
        ("# 3.9 was too old\n  3.11.4\n3.10\n", "3.11"),
        ("cpython@3.12\r\n".encode("utf-16"), "3.12"),
        ("anaconda3-2020.11\n", ""),
    ],
)
def test_python_version_files(tmp_path, content, version):
    write(tmp_path / ".python-version", content)
    assert pinned_python(str(tmp_path)) == version


def test_an_old_specifier_is_rewritten_in_its_place(tmp_path):
    path, draft = str(write(tmp_path / "r.txt", b"a<=1.0.*  # caf\xe9\r\nb\r\n")), Draft()
    pin = Pin("a", "1.0", "2.0")
    [mention] = RequirementList(draft, path, {}, lambda pin: []).mentions(pin, "main")
    mention.rewrite(pin)
    assert [each.new for each in draft.rewrites()] == [b"a==2.0  # caf\xe9\r\nb\r\n"]

import random

import pytest

from envdoctor.revive.instructions import installs_in, read_instructions, versions_in

pytestmark = pytest.mark.core


@pytest.mark.parametrize(
    ("text", "versions"),
    [
        ("Known: OpenAI gym (0.10.5), numpy (1.14.5).", {"gym": "0.10.5", "numpy": "1.14.5"}),
        ("* [PyTorch](https://example.org) v1.4", {"torch": "1.4"}),
        ("Tested with **TensorFlow** 1.15.", {"tensorflow": "1.15"}),
        ("sklearn==0.19.1, in short sklearn 0.19", {"scikit-learn": "0.19.1"}),
        ("keras version 2.1.x", {"keras": "2.1"}),
        ("numpy >= 1.14, scipy 1.1+, pandas 0.23.4 or later, torch (1.4 and above)", {}),
        ("tensorflow 1.15 on one branch, tensorflow 2.3 on another", {}),
    ],
)
def test_only_a_version_that_is_named_as_the_one_counts(text, versions):
    assert versions_in(text) == versions


def test_what_is_taken_from_another_index_is_not_offered():
    text = "$ pip install -U 'gym<0.20' six # more\npip3 install -i https://example.org/simple own"
    assert list(map(str, installs_in(text))) == ["gym<0.20", "six"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_readme_from_windows_reads_like_any_other(tmp_path, encoding):
    (tmp_path / "Readme.md").write_bytes("pip install six \\\r\n  gym==0.9\r\n".encode(encoding))
    found = installs_in(read_instructions([str(tmp_path)]))
    assert list(map(str, found)) == ["six", "gym==0.9"]


def test_a_dockerfiles_command_over_several_lines(tmp_path):
    lines = "RUN pip3.7 --no-cache-dir\tinstall \\ \n  six \\\n  # why\n  gym==0.9\n"
    (tmp_path / "Dockerfile").write_text(lines)
    found = installs_in(read_instructions([str(tmp_path)]))
    assert list(map(str, found)) == ["six", "gym==0.9"]


def test_any_text_gives_only_what_stands_in_it():
    pieces = [
        "pip install ",
        "gym",
        "1.",
        "15",
        " ",
        "(",
        "](",
        ")",
        "==",
        "\n",
        "'",
        "+",
        "é",
        "@",
    ]
    chance = random.Random(0)
    for _ in range(2000):
        text = "".join(chance.choices(pieces, k=12))
        assert all(version in text for version in versions_in(text).values())
        assert all(each.name in text for each in installs_in(text))

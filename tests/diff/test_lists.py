"""The files that `diff` and `fix --to` take for a state."""

import json
import os
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.patients import write
from support.snapshots import package, snapshot

from envdoctor import api
from envdoctor.base.errors import DoctorError
from envdoctor.collect.project.places import pixi_targets
from envdoctor.diff.sides import compare_named
from envdoctor.examine.snapshot_file import save_snapshot
from envdoctor.examine.state_file import read_state
from envdoctor.model.packages import CondaPackage

pytestmark = pytest.mark.core

HERE = snapshot(package("numpy", "2.2.6"), package("six", "1.17.0"), package("pip", "25.0"))
FORGE = f"https://conda.example/conda-forge/{pixi_targets()[-1]}"
PYPI = 'source = { registry = "https://index.example/simple" }'
FILES = {
    "freeze": "NumPy==1.26.4\nsix==1.17\npywin32==306 ; sys_platform == 'win32'\n",
    "export": "# platform: linux-64\nnumpy=1.26.4=py311_0\nzlib=1.3=0\nsix=1.17.0=pypi_0\n",
    "pip list": "Package Version\n------- -------\nnumpy   1.26.4\nsix     1.17.0\n",
    "mamba export": 'List of packages in environment: "/e"\n\nnumpy=1.26.4=py311_0\n'
    "six=1.17.0=pypi_0\nmine=0.1=dev_0\n",
    "conda list": "# packages in environment at /e:\n# Name Version Build Channel\n"
    "numpy  1.26.4  py311_0  conda-forge\nzlib  1.3  0\nsix  1.17.0  pypi_0  pypi\n",
    "explicit": f"@EXPLICIT\n{FORGE}/numpy-1.26.4-py311_0.conda#0a\n",
    "environment": "dependencies:\n- numpy=1.26.4=py311_0\n- pip:\n  - six==1.17.0\n",
    "pixi": f"environments:\n  default:\n    packages:\n      {pixi_targets()[-1]}:\n"
    f"      - conda: {FORGE}/numpy-1.26.4-py311_0.conda\npackages:\n"
    "- pypi: https://files.example/six-1.17.0.tar.gz\n  name: six\n  version: 1.17.0\n",
    "older pixi, edited": f"environments:\n  default:\n    packages:\n      {pixi_targets()[-1]}:\n"
    f"  \n# numerics\n      - conda: {FORGE}/numpy-1.26.4-py311_0.conda\npackages:\n"
    "- kind: pypi\n  name: six\n\n  version: 1.17.0\n  url: https://files.example/six.tar.gz\n",
    "pylock": 'lock-version = "1.0"\n[[packages]]\nname = "numpy"\nversion = "1.26.4"\n'
    '[[packages]]\nname = "six"\nversion = "1.17.0"\n',
    "pipenv": json.dumps(
        {
            "default": {"numpy": {"version": "==1.26.4"}},
            "_meta": {},
            "develop": {"six": {"version": "==1.17.0"}, "pytest": {"version": "==8.0"}},
        }
    ),
    "poetry": '[[package]]\nname = "numpy"\nversion = "1.26.4"\ngroups = ["main"]\n'
    '[[package]]\nname = "six"\nversion = "1.17.0"\ngroups = ["dev"]\n'
    '[[package]]\nname = "colorama"\nversion = "0.4"\ngroups = ["main"]\n'
    'markers = "os_name == \'none\'"\n[metadata]\nlock-version = "2.1"\ncontent-hash = "0"\n',
    "uv": 'version = 1\n[[package]]\nname = "mine"\nversion = "1"\nsource = { virtual = "." }\n'
    'dependencies = [{ name = "six" }, { name = "colorama", marker = "os_name == \'none\'" }]\n'
    + "".join(
        f'[[package]]\nname = "{name}"\nversion = "{version}"\n{PYPI}\n'
        f"resolution-markers = {fork}\n"
        for name, version, fork in [
            ("numpy", "1.26.4", ["python_full_version < '3.12'"]),
            ("numpy", "2.2.6", ["python_full_version >= '3.12'"]),
            ("six", "1.17.0", []),
            ("colorama", "0.4", []),
        ]
    ),
}


def differences(folder, a, b):
    for name, side in (("a", a), ("b", b)):
        if isinstance(side, str | bytes):
            write(folder / name, side)
        else:
            save_snapshot(side, str(folder / name))
    found = compare_named(str(folder / "a"), str(folder / "b"), True, 1, print).comparison
    return [(each.name, each.a, each.b) for each in found.differences]


@pytest.mark.parametrize("kind", FILES)
def test_each_format_is_known_by_its_contents_however_it_is_saved(tmp_path, kind):
    assert differences(tmp_path, HERE, FILES[kind]) == [("numpy", "2.2.6", "1.26.4")]
    from_windows = FILES[kind].replace("\n", "\r\n").encode("utf-16")
    assert differences(tmp_path, from_windows, HERE) == [("numpy", "1.26.4", "2.2.6")]


@pytest.mark.parametrize("kind", ["freeze", "export", "explicit", "pipenv", "poetry"])
def test_two_lists(tmp_path, kind):
    later = FILES[kind].replace("1.26.4", "2.0.0")
    assert differences(tmp_path, FILES[kind], later) == [("numpy", "1.26.4", "2.0.0")]


@pytest.mark.parametrize("kind", ["freeze", "export", "pip list", "conda list", "environment"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("(ml) ann@gpu:~/work$ pip freeze", "(ml) ann@gpu:~/work$ "),
        ("[root@gpu ~]# conda list -n ml", "[root@gpu ~]# "),
        ("(base) PS C:\\Users\\ann> conda env export", "(base) PS C:\\Users\\ann> "),
        ("```text", "```"),
        ("Using Python 3.11.7 environment at: .venv", "Note: you may need to restart the kernel."),
        ("WARNING: Ignoring invalid distribution -ip (/e/lib)", "You should consider upgrading."),
    ],
)
def test_a_list_copied_with_what_stood_around_it(tmp_path, kind, before, after):
    text = f"{before}\n{FILES[kind]}{after}\n"
    assert differences(tmp_path, HERE, text) == [("numpy", "2.2.6", "1.26.4")]


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("-ip==20.1\n-equests==2.0\nsix==1.0\n", "1.0"),
        ("\x1b[1msix\x1b[0m==1.0\n", "1.0"),
        ("six==0.23ubuntu1\n", "0.23ubuntu1"),
        ("Package Version\n- -\n-ip 20.1\nsix 0.23ubuntu1\n", "0.23ubuntu1"),
        (
            "Package Version Editable project location Location Installer\n"
            "mine 0.1 /work/mine /e/lib/site-packages pip\n"
            "six 1.0 C:\\Program Files\\Lib\\site-packages pip\n",
            "1.0",
        ),
        ("# Name Version Build Channel\nsix 1.0 <pip>\n", "1.0"),
    ],
)
def test_what_older_and_damaged_installers_print(tmp_path, text, version):
    state = read_state(str(write(tmp_path / "state", text)), {})
    pins = state.for_interpreter({}, {}).pins
    assert [(pin.name, pin.version, pin.conda) for pin in pins] == [("six", version, False)]
    assert not state.declared.options.places


def test_condas_freeze_and_a_conda_package_of_another_name(tmp_path):
    torch = replace(package("torch", "2.5.1"), conda_package="pytorch")
    conda = (CondaPackage("pytorch", "2.5.1", "py_0", distributions=("torch",)),)
    here = snapshot(torch, conda_packages=conda)
    built = "torch @ file:///home/conda/feedstock_root/build_artifacts/t_1700000000000/work\n"
    assert differences(tmp_path, here, built + "pip==25.0\n") == [("pip", None, "25.0")]
    assert api.diff(tmp_path / "a", tmp_path / "b")["not_compared"][-1].startswith(
        "the versions of torch"
    )
    assert differences(tmp_path, here, "pytorch=2.4.0=py_0\n") == [("torch", "2.5.1", "2.4.0")]


def test_a_venv_beside_a_conda_export(tmp_path):
    export = "pytorch=2.4.0=cpu_py311_0\nattrs=22.2.0=pyh0_0\nzlib=1.3=0\n"
    found = differences(tmp_path, snapshot(package("torch", "2.5.1")), export)
    assert found == [("torch", "2.5.1", "2.4.0"), ("attrs", None, "22.2.0")]
    assert differences(tmp_path, "torch==2.4.0\nattrs\n", export) == []


def test_what_pip_has_added_to_a_conda_environment_differs_from_its_export(tmp_path):
    here = snapshot(package("six", "1.17.0"), conda_packages=(CondaPackage("zlib", "1.3", "0"),))
    heading = "# $ conda create --name <env> --file <this file>\n"
    assert differences(tmp_path, here, f"{heading}zlib=1.3=0\n") == [("six", "1.17.0", None)]
    assert differences(tmp_path, here, f"{heading}@EXPLICIT\n{FORGE}/zlib-1.3-0.conda\n") == []


def test_relative_paths_in_a_pipe_start_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    source, sink = os.pipe()
    os.write(sink, b"lib @ ../lib\n")
    os.close(sink)
    [pin] = read_state(f"/dev/fd/{source}", {}).for_interpreter({}, {}).pins
    os.close(source)
    assert pin.url == (tmp_path / "lib").as_uri()


def test_another_source_is_a_difference(tmp_path):
    url = "git+https://git.example/six@0123abc"
    assert differences(tmp_path, HERE, f"numpy==2.2.6\nsix @ {url}\n") == [("six", "1.17.0", url)]
    fork = replace(package("six", "1.17.0"), direct_url="https://git.example/six", vcs="git")
    found = differences(tmp_path, f"six @ {url}\n", snapshot(replace(fork, commit="fed")))
    assert found == [("six", url, "1.17.0 from git+https://git.example/six@fed")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "lists no package"),
        ("numpy\nsix\n", "gives no package's version"),
        ("Package Version\nsix\n", "line 2: `six` has no version"),
        ("numpy>=1.2\n", "`numpy>=1.2` is not one version"),
        ("dependencies:\n- numpy>=1.2\n", "is not one version"),
        ("six==1.0\nERROR: old pip\n", "line 2"),
        ("six==1.0\ngit+https://git.example/a\n", "write `NAME @` before"),
        (FILES["pixi"].replace("      - conda", "\t- conda"), "indented with tabs"),
        ('[metadata]\nlock_version = "4"\n[[package]]\n', "pdm export"),
        ("[[package]]\nname = 3\n", "`name` must be text"),
    ],
)
def test_what_is_no_state_is_refused_with_the_reason(tmp_path, text, words):
    with pytest.raises(DoctorError, match=re.escape(words)):
        read_state(str(write(tmp_path / "state", text)), {})


@given(st.sampled_from(list(FILES.values())), st.data())
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, text, data):
    start = data.draw(st.integers(0, len(text)))
    text = text[:start] + data.draw(st.text('[]{}"=:1a\n', max_size=3)) + text[start + 5 :]
    path = str(write(tmp_path_factory.getbasetemp() / "damaged-state", text))
    try:
        assert read_state(path, {}).path == path
    except DoctorError as error:
        assert path in str(error)

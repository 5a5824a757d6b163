"""`fix` and `undo`, run by the Windows CPython under Wine."""

import shutil
import subprocess

import pytest
from support.patients import findings, the_error, write
from windows.portable_executables import dll, extension
from windows.wine import UNDER_WINE, dos

pytestmark = UNDER_WINE
TOOL = {
    "tool/__init__.py": "from . import _tool\ndef main(): import sys; print(sys.prefix)",
    "tool/_tool.pyd": extension("_tool", {"own.dll": ["f"]}),
    "tool/own.dll": dll(exports=["f"]),
    "tool-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main\n",
}


def contents(lab):
    paths = (path for path in lab.prefix.rglob("*") if "__pycache__" not in path.parts)
    return {path: path.is_file() and path.read_bytes() for path in paths}


def install_tool(lab, installer):
    """With the real installer, which writes the launcher tool.exe."""
    lab.publish("tool", "1.0", TOOL)
    if installer == "pip":
        shutil.copytree(
            lab.wine.conda / "Lib/site-packages/pip", lab.site / "pip", dirs_exist_ok=True
        )
        done = lab.run(lab.python, "-m", "pip", "install", "--no-compile", "tool")
    else:
        uv = lab.wine.doctor / "Scripts/uv.exe"
        done = lab.run(
            uv, "pip", "install", "--link-mode=copy", "--python", dos(lab.python), "tool"
        )
    assert done.returncode == 0, done.stderr


def tool_runs_in(lab):
    return lab.run(lab.prefix / "Scripts/tool.exe").stdout.strip()


@pytest.mark.parametrize(
    ("layout", "installer"),
    [
        ("venv", "uv"),
        pytest.param("venv", "pip", marks=pytest.mark.heavy),
        pytest.param("conda", "pip", marks=pytest.mark.heavy),
        pytest.param("embedded", "uv", marks=pytest.mark.heavy),
    ],
)
def test_a_cure_works_and_is_undone_byte_for_byte(make_lab, layout, installer):
    lab = make_lab(layout, name="my env")
    install_tool(lab, installer)
    (lab.site / "tool/own.dll").unlink()
    (lab.site / "tool/_tool.pyd").chmod(0o444)
    sick = contents(lab)

    fixed = lab.report("fix", "--yes")

    assert (fixed["status"], findings(fixed)) == (0, []), fixed
    assert tool_runs_in(lab) == dos(lab.prefix)
    assert lab.doctor("undo", "--yes").returncode == 0
    assert contents(lab) == sick


@pytest.mark.heavy
def test_a_loaded_module_stops_a_cure_before_its_first_change(make_lab):
    lab = make_lab()
    install_tool(lab, "uv")
    holder = subprocess.Popen(
        ["wine", lab.python, "-Bc", "import tool; print(flush=True); input()"],
        env=lab.wine.environ,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    )
    try:
        holder.stdout.readline()
        (lab.site / "tool/__init__.py").write_text("")
        sick = contents(lab)
        asked, forced = lab.doctor("fix", "--yes"), lab.doctor("fix", "--yes", "--allow-in-use")
    finally:
        holder.communicate(b"\n")

    assert asked.returncode == 2 and "--allow-in-use" in asked.stderr
    assert forced.returncode == 2 and "_tool.pyd" in forced.stderr, forced
    assert "in use by python.exe (pid" in forced.stderr
    assert contents(lab) == sick
    assert lab.doctor("fix", "--yes").returncode == 0


@pytest.mark.heavy
def test_an_embedded_python_is_shown_its_packages(make_lab):
    lab = make_lab("embedded")
    lab.add("plain", "1.0", {"plain.py": ""})
    write(lab.prefix / "python311._pth", b"python311.zip\r\n.\r\n\r\n#import site")

    assert the_error(lab.report("check"))["id"] == "python.embedded-path"
    assert lab.doctor("fix", "--yes").returncode == 0
    assert lab.run(lab.python, "-c", "import plain").returncode == 0


@pytest.mark.heavy
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_moved_venv_gets_its_launchers_back(make_lab, installer):
    lab = make_lab()
    install_tool(lab, installer)
    lab.prefix = lab.prefix.rename(lab.root / "a much longer name")

    (moved,) = [f for f in lab.report("check")["findings"] if f["id"] == "python.venv-moved"]
    fixed = lab.doctor("fix", "--yes", "--warnings")

    assert "tool.exe" in moved["summary"]
    assert tool_runs_in(lab) == dos(lab.prefix), fixed


@pytest.mark.heavy
def test_a_venv_whose_python_is_gone(make_lab):
    lab = make_lab()
    lab.add("plain", "1.0", {"plain.py": ""})
    lab.rebase(lab.root / "uninstalled")
    lab.variables["WINEPATH"] = dos(lab.wine.conda)

    assert the_error(lab.report("check"))["id"] == "python.base-missing"
    fixed = lab.doctor("fix", "--yes")

    assert lab.run(lab.python, "-c", "import plain").returncode == 0, fixed

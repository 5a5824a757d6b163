"""A conda or pixi environment is examined with the variables that its manager would give it."""

import json
import os
import shutil

import pytest
from support.local_index import LocalIndex
from support.patients import build_wheel, compile_c, findings, write

from envdoctor.collect.environments.activation import activation_files, reactivated
from envdoctor.collect.environments.patient import locate

pytestmark = pytest.mark.slow

SHOW = "import json, os; print(json.dumps(dict(os.environ)))"


def script(prefix, name, text, kind="activate.d"):
    return write(prefix / "etc/conda" / kind / name, text)


def seen(desk, prefix):
    return locate(str(prefix), desk.environ(), str(desk.work))


def ours(environ):
    return {k: v for k, v in environ.items() if k.startswith("LAB_") or k == "CONDA_PREFIX"}


def shell_of(desk, prefix):
    """The variables after the real conda has activated it."""
    activate = desk.tool("conda", "shell.posix", "activate", prefix)
    return json.loads(desk.paste(f"{activate}\npython -c '{SHOW}'").stdout.splitlines()[-1])


def test_the_variables_are_those_of_conda_activate(desk):
    first, second = desk.conda_prefix("first"), desk.conda_prefix("se cond")
    script(first, "a.sh", "export LAB_OLD=1")
    script(first, "a.sh", "unset LAB_OLD", "deactivate.d")
    script(second, "a.sh", 'helper=kept; export LAB_A="$CONDA_PREFIX/a:$LAB_SET"; echo hello')
    script(second, "b.sh", "[[ -n $helper ]] && export LAB_B=$'two\\nlines'\nunset LAB_GONE\n")
    script(second, "c.csh", "setenv LAB_C 1")
    write(second / "etc/conda/env_vars.d/p.json", '{"LAB_SET": "package", "LAB_P": "p"}')
    desk.tool("conda", "env", "config", "vars", "set", "-p", first, "LAB_MINE=first", "LAB_F=1")
    desk.tool("conda", "env", "config", "vars", "set", "-p", second, "LAB_SET=a b")
    desk.variables = {"LAB_GONE": "1", "LAB_MINE": "shell"}
    real = shell_of(desk, second)
    desk.variables = shell_of(desk, first)
    patient = seen(desk, second)
    assert ours(patient.environ) == ours(real)
    assert ours(real)["LAB_B"] == "two\nlines"
    assert patient.environ["PATH"].startswith(f"{second}/bin:")
    assert str(first) not in patient.environ["PATH"]


def test_what_another_environment_never_undoes_does_not_leak_in(desk):
    other, own = desk.conda_prefix("other"), desk.conda_prefix("own")
    script(other, "a.sh", "export LAB_PATH=$CONDA_PREFIX/lib:$LAB_PATH LAB_MODE=x LAB_CHANGED=x")
    desk.variables = {"CONDA_PREFIX": other, "CONDA_SHLVL": 1, "LAB_PATH": f"{other}/lib:/mine"}
    desk.variables |= {"LAB_MODE": "x", "LAB_CHANGED": "by the user"}
    expected = {"CONDA_PREFIX": str(own), "LAB_PATH": "/mine", "LAB_CHANGED": "by the user"}
    assert ours(seen(desk, own).environ) == expected


def test_the_active_one_is_taken_as_the_shell_has_it(desk):
    own = desk.conda_prefix("own")
    script(own, "a.sh", "export LAB_MODE=script")
    desk.variables = {"CONDA_PREFIX": own, "CONDA_SHLVL": 1, "LAB_MODE": "changed since"}
    assert seen(desk, own).environ == desk.environ()


def test_a_script_that_ends_the_shell_is_listed_and_the_rest_run(desk):
    own = desk.conda_prefix("own")
    script(own, "a.sh", "export LAB_A=1; set -u")
    broken = script(own, "b.sh", "echo no licence; exit 3")
    script(own, "c.sh", "export LAB_C=$LAB_A")
    write(own / "conda-meta/state", "{broken")
    assert seen(desk, own).environ["LAB_C"] == "1"
    [skip] = [s for s in desk.check("--quick", "-p", own)["skipped"] if s["area"] == "activation"]
    assert (skip["what"], "no licence" in skip["reason"]) == (str(broken), True)


def test_a_script_that_a_cure_adds_takes_effect_once(desk):
    own = desk.conda_prefix("own")
    script(own, "a.sh", "export LAB_A=a$LAB_A")
    patient, known = seen(desk, own), activation_files(str(own))
    script(own, "b.sh", "export LAB_A=b$LAB_A")
    assert reactivated(patient, known).environ["LAB_A"] == "ba"


def test_a_script_that_a_cure_changes_takes_effect_and_a_later_one_still_overrides_it(desk):
    own = desk.conda_prefix("own")
    script(own, "package.sh", "export LAB_A=old LAB_B=old")
    script(own, "zz-mine.sh", "export LAB_B=mine")
    patient, known = seen(desk, own), activation_files(str(own))
    script(own, "package.sh", "export LAB_A=new LAB_B=new")
    environ = reactivated(patient, known).environ
    assert (environ["LAB_A"], environ["LAB_B"]) == ("new", "mine")


def test_check_and_fix_see_a_library_that_activation_brings(desk):
    own = desk.conda_prefix("own")
    compile_c(own / "vendor/liblab.so.1", "int f(void) { return 1; }")
    script(own, "vars.sh", "export LD_LIBRARY_PATH=$CONDA_PREFIX/vendor")
    loads = "import ctypes, stone\nctypes.CDLL('liblab.so.1')\n"
    wheel = build_wheel(desk.root / "wheels", "mason", "1", {"mason.py": loads}, ["stone"])
    desk.uv("pip", "install", "--python", own / "bin/python", "--no-deps", wheel)
    index = LocalIndex(desk)
    try:
        index.publish("stone", "1.0", {"stone.py": ""}, "2020-01-01")
        proof = 'python -c "import mason" && test "$LD_LIBRARY_PATH" = "$CONDA_PREFIX/vendor"'
        done = desk.doctor("fix", "--yes", "-p", own, "--verify", proof)
    finally:
        index.close()
    assert done.returncode == 0, done.stdout + done.stderr
    assert not findings(desk.check("-p", own))
    assert "which sets LD_LIBRARY_PATH" in desk.doctor("check", "--quick", "-p", own).stdout


PIXI = """
[workspace]
name = "app"
channels = ["conda-forge"]
platforms = ["linux-64"]
[dependencies]
python = "3.12.*"
[activation]
scripts = ["own.sh"]
env = { LAB_A = "$CONDA_PREFIX/a:${PIXI_PROJECT_ROOT}", LAB_B = "all", PATH = "$PIXI_PROJECT_ROOT/bin:$PATH" }
[target.unix.activation.env]
LAB_C = "unix"
[feature.one.activation.env]
LAB_B = "one"
[feature.two.activation.env]
LAB_B = "two"
[environments]
both = ["one", "two"]
"""  # noqa: E501


@pytest.mark.network
def test_pixi(desk):
    if os.uname().machine != "x86_64":
        pytest.skip("the manifest is for x86-64")
    desk.file("pixi.toml", PIXI)
    desk.file("own.sh", f"touch {desk.root}/ran\n")
    desk.file("bin/gcc")
    assert "pixi install" in desk.refusal()
    desk.tool("pixi", "install", "--all")
    shelf = desk.work / ".pixi/envs"
    assert desk.examined() == shelf / "default"
    patient = seen(desk, shelf / "both")
    assert [skip.what for skip in patient.skipped] == ["pixi's script own.sh"]
    assert not (desk.root / "ran").exists()
    assert f"{desk.work}/bin" not in patient.environ["PATH"]
    real = json.loads(desk.tool("pixi", "run", "-e", "both", "python", "-c", SHOW))
    assert ours(patient.environ) == ours(real)
    for folder in (shelf, desk.home / ".cache"):
        shutil.rmtree(folder, ignore_errors=True)

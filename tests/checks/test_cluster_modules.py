"""Against the real Lmod and Environment Modules."""

import glob
import os
import shutil

import pytest
from support.builders import add_torch, check, library, program
from support.patients import findings, the_error, write

LMOD = "/usr/share/lmod/lmod/libexec/lmod"
MODULES = shutil.which("modulecmd.tcl") or "/usr/lib/*/modulecmd.tcl"
TOOLS = {"LMOD_CMD": LMOD, "MODULES_CMD": MODULES}


def use_modules(lab, variable="LMOD_CMD"):
    if not (tool := glob.glob(os.environ.get(variable) or TOOLS[variable])):
        pytest.skip(f"{TOOLS[variable]} is not installed")
    lab.variables |= dict.fromkeys(TOOLS, "") | {
        variable: tool[0],
        "MODULEPATH": lab.root / "modules",
    }
    return f'module() {{ eval "$({tool[0]} sh "$@")"; }}'


def add_stone(lab, needed):
    body = "int grind(void); static void start(void) { grind(); }"
    module = lab.extension("_fast", body, needed)
    lab.add("stone", "2.0", {"stone/__init__.py": "from . import _fast", "stone/_fast.so": module})


def assert_cures(lab, function, error):
    (command,) = error["fix"]["commands"]
    assert lab.run("python", "-c", "import stone").returncode == 1
    assert lab.run("sh", "-c", f"{function}; {command}; python -c 'import stone'").returncode == 0


@pytest.mark.parametrize("variable", TOOLS)
def test_the_module_that_has_the_library_and_not_the_newest(lab, variable):
    function = use_modules(lab, variable)
    add_stone(lab, library(lab.root / "apps/1.9/lib/libmill.so.1"))
    library(lab.root / "apps/2.0/lib/libmill.so.2")
    for version in ("1.9", "2.0"):
        text = f"#%Module\nset root {lab.root}/apps/{version}\n"
        text += "prepend-path LD_LIBRARY_PATH $root/lib\n"
        write(lab.root / "modules/Flour" / version, text)
    error = the_error(check(lab, quick=True))
    assert error["id"] == "native.missing-library"
    assert error["fix"]["commands"] == ["module load Flour/1.9"]
    assert_cures(lab, function, error)
    assert list(lab.home.iterdir()) == []

    write(lab.root / "modules/Flour/1.9", f"#%Module\nsetenv FLOUR {lab.root}/apps/1.9\n")
    assert "module" not in the_error(check(lab, quick=True))["fix"]["summary"]


def test_a_computed_path_in_a_hierarchy(lab):
    function = use_modules(lab)
    add_stone(lab, library(lab.root / "my apps/flour/3/lib64/libmill.so.1"))
    write(lab.root / "modules/gcc/12.lua", f'prepend_path("MODULEPATH", "{lab.root}/gcc-12")')
    place = f'pathJoin("{lab.root}/my apps", myModuleFullName(), "lib64")'
    write(lab.root / "gcc-12/flour/3.lua", f'prepend_path("LD_LIBRARY_PATH", {place})')
    write(lab.root / "modules/broken/1.lua", "this is (no Lua")
    error = the_error(check(lab))
    assert error["fix"]["commands"] == ["module load gcc/12 flour/3"]
    assert_cures(lab, function, error)


def test_the_toolkit_of_pytorchs_cuda(lab):
    use_modules(lab)
    add_torch(lab, cuda="12.4")
    lab.variables["CUDA_HOME"] = lab.root / "gone"
    for version in ("12.2", "13.0"):
        root = lab.root / "apps" / version
        library(root / f"lib64/libcudart.so.{version[:2]}")
        program(root / "bin/nvcc", "")
        text = f'prepend_path("LD_LIBRARY_PATH", "{root}/lib64") prepend_path("PATH", "{root}/bin")'
        write(lab.root / f"modules/CUDA/{version}.lua", text)
    warnings = findings(check(lab, quick=True), "warning")
    (warning,) = [each for each in warnings if each["id"] == "toolchain.cuda-home"]
    assert warning["fix"]["commands"] == ["module load CUDA/12.2"]

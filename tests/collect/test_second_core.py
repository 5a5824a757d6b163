"""A quick check of a large environment links in a fork, and must find the same."""

import json
import sys

import pytest
from support.patients import compile_c, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

WITH_CORES = """
import os, sys
from envdoctor.collect import reader
from envdoctor.launch import main
reader.allowed_cpus = lambda cores=int(sys.argv.pop(1)): cores
os.register_at_fork(after_in_parent=lambda: print("forked", file=sys.stderr))
main()
"""
OLD_NUMPY_USER = """
int grind(void), absent(void);
const char *complaint = "_ARRAY_API is NULL pointer";
static void start(void) { PyCapsule_GetPointer(0, 0); grind(); absent(); }
"""


def test_the_snapshot_is_the_same_on_one_core_and_on_two(lab):
    mill = lab.root / "libmill.so.1"
    built = compile_c(mill, "int grind(void) { return 1; }", f"-Wl,-soname,{mill.name}")
    lab.add("mill", "1.0", {f"mill/{mill.name}": built})
    fast = lab.extension("_fast", OLD_NUMPY_USER, mill, "-Wl,-rpath,$ORIGIN/../mill")
    lab.add("stone", "1.0", {"stone/__init__.py": "", "stone/_fast.so": fast})
    for name in ("numpy", "torch", *(f"plain{number}" for number in range(30))):
        write(lab.site / f"{name}-2.0.dist-info/METADATA", f"Name: {name}\nVersion: 2.0\n")
        write(lab.site / f"{name}-2.0.dist-info/RECORD", f"{name}.py,,0\n")
        write(lab.site / f"{name}.py", "")

    def taken(cores):
        file = lab.root / "snapshot.json"
        words = ["snapshot", "--quick", "--python", lab.python, "-o", file]
        done = lab.run(sys.executable, "-c", WITH_CORES, str(cores), *words)
        assert (done.returncode, "forked" in done.stderr) == (0, cores > 1)
        return json.loads(file.read_text())

    snapshot = taken(2)
    assert snapshot == taken(1)
    stone = snapshot["native"][1]
    found = stone["links_to"], stone["numpy_abi"], stone["problems"][0]["names"]
    assert found == (["mill"], 1, ["absent"])

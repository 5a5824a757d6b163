"""Tables of what cannot be derived. Each has its date and its rows' sources.

python            end of life, and standard modules that came and went
first_use         a few lines to run for each scientific package
modules           which project provides a module; a new row needs its source in
                  tests/knowledge/module_sources.tsv
version_limits    limits that metadata leaves out; only one that always stops an import is an error
numpy_abi         which NumPy a complaint about its binary interface asks for
libraries, dlls   the system package for a soname, and where a Windows DLL comes from
cpu               instructions that builds need
child_variables   what keeps packages off the network, the GPU's memory and the user's caches
gpu*, other_gpus  drivers, cards and CUDA libraries
builds            the frameworks' builds; installers/newer_builds.py reads later ones from the index
machines          systems known by their GPU, where a driver is packaged, and NVIDIA's pages
setup, toolchain  what old stacks need, and the compilers that each nvcc accepts
tpu*              chips, kernels and replacements
causes, signatures, differences    what `explain` and `diff` know
"""

import json
import os
from functools import cache
from typing import Any


@cache
def table(name: str) -> Any:
    """The parsed `name`.json beside this module. It is shared: treat it as read-only."""
    with open(os.path.join(os.path.dirname(__file__), f"{name}.json"), encoding="utf-8") as file:
        return json.load(file)

"""The three programs that manage a conda environment."""

import re
from collections.abc import Sequence

CONDA_TOOLS = ("micromamba", "mamba", "conda")  # by preference; setup's scripts have the same order


def conda_tool(program: str) -> str | None:
    """Which of the three a path or a name stands for."""
    filename = re.split(r"[/\\]", program)[-1].lower()
    return next((name for name in CONDA_TOOLS if filename.startswith(name)), None)


def preferred_conda(programs: Sequence[str], last_used: str = "") -> str | None:
    """The kind that last changed the environment, if it is among `programs`; else the first."""
    kind = conda_tool(last_used)
    same_kind = (each for each in programs if kind and conda_tool(each) == kind)
    return next(same_kind, programs[0]) if programs else None

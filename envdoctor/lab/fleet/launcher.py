"""The script for a host's /bin/sh, which finds a Python there and starts `bootstrap` in it."""

import os
import re
import shlex
from collections.abc import Sequence

from envdoctor.base.files import read_text

# It is one compound command, so the shell has read all of it before Python takes standard input.
# The loader's variables are set aside as `launch` does, unless the Python itself needs them.
_SCRIPT = r"""{
mark=MARK
printf '\n%s shell null\n' "$mark"
limit=; command -v timeout >/dev/null 2>&1 && limit='timeout 20'
set_aside() {
  [ -z "$LD_PRELOAD" ] || export ENVDOCTOR_SHELL_LD_PRELOAD="$LD_PRELOAD"
  [ -z "$LD_LIBRARY_PATH" ] || export ENVDOCTOR_SHELL_LD_LIBRARY_PATH="$LD_LIBRARY_PATH"
  unset LD_PRELOAD LD_LIBRARY_PATH
}
fits() {
  $limit "$1" -I -S -c 'import sys, zlib, select; sys.exit(sys.version_info < (3, 10))' \
    </dev/null >/dev/null 2>&1
}
start() { exec "$1" -I -S -c BOOTSTRAP "$mark" BUNDLES; }
seen=
for python in python3 python3.15 python3.14 python3.13 python3.12 python3.11 python3.10 python \
  NAMED "$HOME"/.local/bin/python3* "$HOME"/.local/share/uv/python/cpython-3*/bin/python3 \
  "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3*/bin/python3 "$HOME"/*conda*/bin/python3 \
  "$HOME"/*forge*/bin/python3 "$HOME"/*conda*/envs/*/bin/python3 "$HOME"/.conda/envs/*/bin/python3 \
  "$HOME"/*mamba*/envs/*/bin/python3 /opt/conda/bin/python3; do
  python=$(command -v "$python" 2>/dev/null) && [ -f "$python" ] || continue
  # root runs no interpreter that another user controls.
  if [ -O / ]; then [ -O "$python" ] && [ -O "${python%/*}" ] || continue; fi
  if (set_aside; fits "$python"); then set_aside; start "$python"; fi
  if fits "$python"; then start "$python"; fi
  seen="$seen $python"
done
printf '\n%s no-python %s\n' "$mark" "$seen"
exit 0
}
"""


def launcher(mark: str, bundles: Sequence[str], python: str | None) -> bytes:
    """`python` is the patient, which will do where the host has no other."""
    named = ""
    if python and "/" in python and not python.startswith("-"):
        is_at_home = python.startswith("~/")
        path = f'"$HOME"/{shlex.quote(python[2:])}' if is_at_home else shlex.quote(python)
        named = f"{path}/bin/python {path}"
    bootstrap = read_text(os.path.join(os.path.dirname(__file__), "bootstrap.py"))
    values = {
        "MARK": mark,
        "BOOTSTRAP": shlex.quote(bootstrap),
        "BUNDLES": shlex.join(bundles),
        "NAMED": named,
    }
    return os.fsencode(re.sub("|".join(values), lambda found: values[found[0]], _SCRIPT))

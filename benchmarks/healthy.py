"""False alarms: `python benchmarks/healthy.py FOLDER [PATTERN...]`.

Builds the environments of healthy.toml in FOLDER, where they are kept for the other benchmarks, and
prints every error and warning that `check` and `check --quick` give them.
"""

import fnmatch
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from envdoctor.base.toml import loads

STACKS = loads(Path(__file__).with_suffix(".toml").read_text())
PYENV = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(done.stderr[-1500:])
    return done.stdout


def base_python(version):
    found = next(PYENV.glob(f"versions/{version}.*/bin/python"), None)
    return found or shutil.which(f"python{version}")


def build(prefix, manager, python, packages, as_of=None, pip=""):
    uv, inside, wanted = find_uv_bin(), prefix / "bin/python", packages.split()
    install = (inside, "-m", "pip", "install", "--prefer-binary", "--no-compile")
    if manager == "conda":
        wanted += [f"python={python}", "pip"]
        run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *wanted)
        if pip:
            run(*install, *pip.split())
        return
    if python == "2.7":
        tool = (uv, "tool", "run", "-p", base_python("3.9"), "virtualenv<20.22")
        run(*tool, "-p", base_python(python), prefix)
    elif python in ("3.6", "3.7"):
        run(base_python(python), "-m", "venv", prefix)
        run(*install, "pip==21.3.1")  # their own knows no manylinux2014
    else:
        run(uv, "venv", "-p", base_python(python), prefix)
        run(uv, "pip", "install", "--compile-bytecode", "-p", inside, "pip")
    dated = ["--exclude-newer", str(as_of)] if as_of else []
    if manager == "uv":
        run(uv, "pip", "install", "-p", inside, *dated, *wanted)
    elif manager == "uv-then-pip":  # pip cannot resolve as of a date
        resolve = (uv, "pip", "compile", "-", "--no-header", "--no-annotate", "-p", inside, *dated)
        run(*install, *run(*resolve, input="\n".join(wanted)).split())
    else:
        run(*install, *wanted)


def alarms(prefix, *flags):
    command = [sys.executable, "-I", "-m", "envdoctor", "check", "--json", "-p", prefix, *flags]
    # As in a shell where it is active.
    environ = os.environ | {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, env=environ).stdout)
    found = [(f["severity"], f["id"], f["summary"]) for f in report["findings"]]
    found += [("error", "crashed", s["reason"]) for s in report["skipped"] if s["crashed"]]
    return [alarm for alarm in found if alarm[0] != "info"]


def main(folder, *patterns):
    clean = []
    for name, stack in STACKS.items():
        if patterns and not any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
            continue
        prefix = Path(folder).absolute() / name
        try:
            if not prefix.exists():
                build(prefix, **stack)
        except RuntimeError as error:
            shutil.rmtree(prefix, ignore_errors=True)
            print(f"{name} could not be built: {error}", flush=True)
            continue
        found = dict.fromkeys(alarms(prefix) + alarms(prefix, "--quick"))
        size = max(
            len([*prefix.glob(pattern)])
            for pattern in ("lib/python?.*/site-packages/*-info", "conda-meta/*.json")
        )
        print(f"{name}: {size} packages", *map(" ".join, found), sep="\n    ", flush=True)
        clean.append(all(severity != "error" for severity, _, _ in found))
    print(f"no error in {sum(clean)} of {len(clean)}")


if __name__ == "__main__":
    main(*sys.argv[1:])

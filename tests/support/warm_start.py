"""Runs `envdoctor` in a fork of a process that has imported it already.

Importing is three quarters of a command on a small environment, and the tests run thousands. Each
command still has a process of its own, with the user's variables, folder and streams.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "TZ")
LIBRARIES = ("jinja2", "psutil", "requests", "rich.table", "tomlkit", "yaml")

enabled = hasattr(os, "fork")  # pytest's --cold turns it off


def suits(words, environ):
    """Not where it matters how the process began. `run` reads that, to pass it on unchanged."""
    return enabled and words[:1] != ["run"] and _at_start(environ) == _usual_start()


def run(command, environ, cwd, timeout):
    """As `subprocess.run`, with no input and with the output captured as text."""
    server = _server()
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        request = [command, environ, cwd, timeout, outputs]
        print(json.dumps(request, default=str), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        if status == -signal.SIGALRM:
            raise subprocess.TimeoutExpired(command, timeout)
        return subprocess.CompletedProcess(command, status, *(p.read_text() for p in outputs))


def _at_start(environ):
    return {name: value for name, value in environ.items() if name.startswith(READ_AT_START)}


@functools.cache
def _usual_start():
    kept = {k: v for k, v in _at_start(os.environ).items() if not k.startswith(("PYTHON", "LD_"))}
    return kept | {"PYTHONDONTWRITEBYTECODE": "1"}


@functools.cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, "-IB", __file__], env=_usual_start(), **pipes)
    atexit.register(server.communicate)
    return server


def _import_everything():
    import envdoctor

    for module in pkgutil.walk_packages(envdoctor.__path__, "envdoctor."):
        if not module.name.startswith(("envdoctor.probe.", "envdoctor.__main__")):
            importlib.import_module(module.name)
    for name in LIBRARIES:
        importlib.import_module(name)
    gc.freeze()


def _become_the_command(command, environ, cwd, timeout, outputs):
    from envdoctor.launch import main

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environ)
    sys.argv, sys.orig_argv = command, [sys.executable, *command]
    signal.alarm(timeout)
    main()
    sys.exit()


def _serve():
    _import_everything()
    for line in sys.stdin:
        if not (child := os.fork()):
            _become_the_command(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()

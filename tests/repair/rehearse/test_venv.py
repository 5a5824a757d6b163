"""Which Python a venv is given when its own is gone."""

from support.patients import write

from envdoctor.repair.rehearse.venv import find_base


def test_any_python_means_the_machines_default_before_an_old_one_beside_it(tmp_path):
    for name, version in (("python3", "3.12.1"), ("python3.12", "3.12.1"), ("python3.8", "3.8.2")):
        write(tmp_path / name, f'#!/bin/sh\necho "$0 {version} True False"\n').chmod(0o755)
    environ = {"PATH": str(tmp_path), "HOME": str(tmp_path)}
    assert find_base("3", None, environ) == (str(tmp_path / "python3"), "3.12.1")
    assert find_base("3.8", None, environ) == (str(tmp_path / "python3.8"), "3.8.2")

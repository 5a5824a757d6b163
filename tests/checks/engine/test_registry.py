"""Checks are left unloaded only where they would say nothing."""

import pytest
from support.snapshots import failed, shell, snapshot

from envdoctor.checks.engine.case import Case
from envdoctor.checks.engine.registry import checks_for
from envdoctor.model.gpu import GpuFacts, Visibility

pytestmark = pytest.mark.core

ERRORS = {
    "torch": "OSError: libcudnn.so.9: cannot open shared object file: No such file or directory",
    "jax": "RuntimeError: Unable to initialize backend 'tpu'",
    "cupy": "ImportError: DLL load failed while importing _core",
    "aesara": "RuntimeError: Compilation failed: g++ not found",
}


@pytest.mark.parametrize("wsl", [False, True])
def test_a_check_that_is_left_out_has_nothing_to_say(wsl, monkeypatch):
    variables = {"CUDA_VISIBLE_DEVICES": "0,x", "CUDA_HOME": "/gone", "CC": "none"}
    sick = snapshot(
        **dict.fromkeys(ERRORS, "1.0"),
        trials=[failed(name, error) for name, error in ERRORS.items()],
        shell=shell(**variables),
        gpu=GpuFacts(visibility=Visibility(variables=variables, container=True, wsl=wsl)),
    )
    chosen = set(checks_for(sick))
    assert chosen == set(checks_for(snapshot()))
    monkeypatch.setattr("envdoctor.checks.engine.registry._SUBJECT_OF", {})
    left_out = set(checks_for(sick)) - chosen
    assert left_out
    assert [outcome for check in left_out for outcome in check(Case(sick))] == []

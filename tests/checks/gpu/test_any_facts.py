"""A snapshot may come from any machine: no mixture of facts may crash a check."""

import dataclasses
import types
import typing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.snapshots import findings, package, snapshot

from envdoctor.examine.summary import describe_gpus
from envdoctor.model.gpu import GpuFacts

pytestmark = pytest.mark.slow

NUMBERS = [0, 1, 2, 4, 8, 9, 10, 12, 13, 15, 18, 34, 48, 79, 100, 802, 803, 999, 1 << 34]
TEXTS = {
    "soname": ["libcudnn.so.9", "libcudnn_ops.so.9", "libcublas.so", "libnccl.so.2", "libodd"],
    "framework": ["torch", "tensorflow", "jax", "cupy", "onnxruntime", "theano"],
    "distribution": ["torch", "tensorflow", "jaxlib", "cupy-cuda12x", "other"],
    "extends": ["torch"],
    "owner": ["nvidia-cudnn-cu12", "cudnn"],
    "architectures": ["sm_80", "sm_120", "compute_10", "gfx90a", "?"],
    "kernel_driver": ["nvidia", "nouveau", "vfio-pci"],
    "error": ["EACCES", "EPERM", "ENOENT"],
    "variables": ["CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "SLURM_JOB_GPUS", "JAX_PLATFORMS"],
}


def values(kind, name=""):
    """Like `st.from_type`, with the numbers and words that the checks look for."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        present = values(arguments[0], name)
        if name in ("driver", "cuda_index", "capability"):  # few checks go on without these
            return st.builds(
                lambda each, n: each if n else None, present, st.sampled_from([1, 2, 3, 4, 0])
            )
        return present | st.none()
    if origin is typing.Literal:  # most checks go on only where CUDA works
        return st.sampled_from(
            [*(each for each in arguments if each in ("ok", "cuda")), *arguments]
        )
    if origin is tuple and arguments[-1] is ...:
        return st.lists(values(arguments[0], name), max_size=3).map(tuple)
    if origin is tuple:
        return st.tuples(*(values(each, name) for each in arguments))
    if origin is dict:
        return st.dictionaries(values(str, name), values(str), max_size=2)
    if dataclasses.is_dataclass(kind):
        return st.builds(kind, **{f.name: values(f.type, f.name) for f in dataclasses.fields(kind)})
    if kind is str:
        return st.sampled_from(TEXTS.get(name, ["", "0,1", "2.5.1", "/dev/nvidia0", "cpu", "( [*"]))
    return st.sampled_from(NUMBERS) if kind is int else st.booleans()


def test_no_facts_crash_a_check():
    seen = set()

    @settings(max_examples=300)
    @given(values(GpuFacts))
    def judge(facts):
        snap = snapshot(package("torch", "2.5.1"), package("nvidia-cudnn-cu12", "9.1"), gpu=facts)
        describe_gpus(snap.gpu)
        seen.update(each.id for each in findings(snap) if each.area == "gpu")

    judge()
    assert len(seen) > 20

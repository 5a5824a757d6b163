import io
import shutil
import struct
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.fuzzing import corrupted
from support.gpu_machines import fatbin

from envdoctor.collect.gpu.fatbin import GpuCode, parse_fatbins, read_gpu_code, sample_gpu_code
from envdoctor.collect.gpu.kernel import module_version, parse_complaints, parse_xids
from envdoctor.collect.gpu.reading import setting
from envdoctor.knowledge import gpu_libraries


def parse(data):
    return parse_fatbins(io.BytesIO(data), 0, len(data))


def test_code_that_the_real_compiler_made(tmp_path):
    nvcc = shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")
    if not nvcc:
        pytest.skip("no CUDA toolkit")
    (tmp_path / "k.cu").write_text("__global__ void k(int *x) { *x = 1; }")
    targets = ["75,code=sm_75", "90a,code=sm_90a", "80,code=compute_80"]
    flags = [f"-gencode=arch=compute_{target}" for target in targets]
    command = [nvcc, "-shared", "-Xcompiler=-fPIC", *flags, "k.cu", "-o", "k.so"]
    if subprocess.run(command, cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("this nvcc does not compile for these architectures")
    code = read_gpu_code(str(tmp_path / "k.so"))
    assert code.architectures == ("sm_75", "sm_90a", "compute_80")
    major, minor = gpu_libraries.cuda_of_ptx(code.ptx)
    assert f"release {major}." in subprocess.check_output([nvcc, "--version"], text=True), minor


def test_a_rare_architecture_does_not_count():
    data = fatbin("sm_80", "sm_120f") * 9 + b"\0" * 16 + fatbin("sm_80", "compute_52", ptx=(8, 7))
    assert parse(data) == GpuCode(("sm_80", "sm_120f"), (8, 7))


def test_code_in_a_windows_library(tmp_path):
    code = fatbin("sm_61")
    header = struct.pack("<60xI4s2xH12xH2x", 64, b"PE\0\0", 2, 0)
    sections = [(b".text", 0, 0, 0), (b".nv_fatb", len(code), 512, 512)]
    table = b"".join(struct.pack("<8sI4xII16x", *section) for section in sections)
    (tmp_path / "k.dll").write_bytes((header + table).ljust(512, b"\0") + code.ljust(512, b"\0"))
    assert read_gpu_code(str(tmp_path / "k.dll")).architectures == ("sm_61",)


def test_damaged_code_never_raises_and_a_cut_is_never_half_believed():
    whole = fatbin("sm_50", "sm_86", "compute_90") * 3

    @settings(max_examples=300)
    @given(corrupted(whole, 6))
    def damaged(data):
        assert isinstance(parse(data), GpuCode)

    damaged()
    for size in range(len(whole)):
        assert parse(whole[:size]) in (GpuCode(), parse(whole))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("NVIDIA UNIX x86_64 Kernel Module  550.135  Fri Jan 10 20:00:00", ("550.135", False)),
        (
            "NVIDIA UNIX Open Kernel Module for x86_64  580.82.07  Release Build",
            ("580.82.07", True),
        ),
        ("NVIDIA UNIX Open Kernel Module for aarch64  540.4.0", ("540.4.0", True)),
        ("", (None, None)),
    ],
)
def test_the_modules_version(tmp_path, line, expected):
    (folder := tmp_path / "proc/driver/nvidia").mkdir(parents=True)
    (folder / "version").write_text(f"NVRM version: {line}\nGCC version:  gcc version 13.3.0 (GCC)")
    assert module_version(str(tmp_path)) == expected


def test_log_lines():
    lines = [
        "NVRM: Xid (PCI:000f:01:00): 13, pid=9, Graphics Exception",
        "NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 94, Contained: SM",
        "nvidia: module verification failed: signature and/or required key missing",
        "NVRM: GPU 0000:98:00.0: RmInitAdapter failed! (0x62:0x65:1792)",
    ]
    assert [(xid.code, xid.address) for xid in parse_xids(lines)] == [
        (13, "000f:01:00"),
        (94, "0000:3b:00"),
    ]
    assert parse_complaints(lines * 3) == (lines[-1],)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("__all__ = ['cuda', 'hip']\ncuda: Optional[str] = '12.4'\n", "12.4"),
        ("__all__ = ['cuda', 'hip']\ncuda: str | None = None\n", None),
        ("cuda_version = '1'\ncuda = '11.7'", "11.7"),
        ("OrderedDict([('cuda_version', '1'), ('cuda', True)])", "True"),
        ("build_info = {'cuda': False}", None),
        ('{\n  "cuda": "12.x"}', "12.x"),
    ],
)
def test_a_setting_of_a_generated_file(text, value):
    assert setting(text, "cuda") == value


def test_library_names():
    assert gpu_libraries.component("libcudnn-74a4c495.so.9.1.0").title == "cuDNN"
    assert gpu_libraries.component("libcudart.41118559.so.12").stem == "cudart"
    assert gpu_libraries.component("libcurl.so.4") is None
    assert gpu_libraries.component("libcuda.so.1") is None
    assert gpu_libraries.component("libcublas.so.13").wheel_name(13) == "nvidia-cublas"
    assert gpu_libraries.component("libnccl.so.2").wheel_name(13) == "nvidia-nccl-cu13"
    assert gpu_libraries.sonames(["cudart", "cusolver"], (11, 0))[1] == "libcusolver.so.10"
    assert gpu_libraries.sonames(["cudart", "cufft"], (12, 5))[1] == "libcufft.so.11"
    assert gpu_libraries.sonames(["cudart"], (14, 0)) == []
    assert gpu_libraries.cuda_of(["libcufft.so.11", "libcudart.so.11.0"]) == (11,)
    assert gpu_libraries.cuda_of_ptx((8, 7)) == (12, 8)


@given(st.binary(max_size=200), st.integers(0, 600_000))
def test_a_sample_of_a_stream_finds_the_code_wherever_it_starts(noise, gap):
    lookalike = fatbin("sm_35")[:8] + noise
    stream = io.BytesIO(lookalike + bytes(gap) + fatbin("sm_80", "compute_90") * 20)
    assert sample_gpu_code(stream).architectures == ("sm_80", "compute_90")

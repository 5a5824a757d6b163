"""Packages compiled against torch: a wheel that matches, or else a build."""

import glob
import json
import shutil

import pytest
from setup.test_offline import BACKEND
from support.frameworks import offline
from support.index_server import add_archive
from support.patients import write
from support.setup_machines import snapshot

from envdoctor.collect.project.torch_sources import read_source
from envdoctor.installers.uv import uv_program
from envdoctor.rules.builds.torch_extensions import BUILD_TOOLS

GIB = 1 << 30
LINUX = "cp311-cp311-linux_x86_64"
IMPORTS_TORCH = "import torch\nfrom setuptools import setup\nsetup(name='kernels')\n"


@pytest.fixture
def torches(server):
    for name in ("numpy", "einops", *BUILD_TOOLS):
        server.add(name, "1.0")
    for version in ("2.5.1", "2.5.1+cu118", "2.6.0", "2.6.0+cu126", "2.16.0", "2.16.0+cpu"):
        server.add("torch", version)
    return server


def add_wheel(server, label, name="flash-attn"):
    """On the project's own page, where a find-links page would put it."""
    path = server.add(name, f"2.7.4+{label}", ["torch"], tag=LINUX)
    server.entries[-1] = (f"/simple/{name}/", server.entries[-1][1])
    return path


def pins(report):
    return {line for line in report["requirements"] if line.startswith(("torch", "flash"))}


def test_wheel_and_torch_are_chosen_together(user, torches):
    labels = ("cu12torch2.6cxx11abitrue", "cu11torch2.5cxx11abifalse", "cu11torch2.5cxx11abitrue")
    new, _, unusable = (add_wheel(torches, label) for label in labels)
    a100, old = (snapshot(user.work / f"{n}.json", n, "A100") for n in (580, 470))
    assert pins(user.setup("flash-attn", "--from", a100)) == {
        f"flash-attn==2.7.4+{labels[0]}",
        "torch==2.6.0+cu126",  # the default build of 2.6 has the old ABI
    }
    assert pins(user.setup("flash-attn", "--from", old)) == {
        f"flash-attn==2.7.4+{labels[1]}",
        "torch==2.5.1+cu118",
    }
    assert "torch==2.6.0+cu126" in pins(user.setup(new, "--from", a100))
    assert "the C++11 ABI" in user.refused(unusable, "--from", old)
    assert "torch 2.6" in user.refused(new, "torch==2.16.0", "--from", a100)


def test_xformers_keeps_torch_on_the_cuda_that_it_was_built_for(user, torches):
    torches.add("xformers", "0.0.29", ["torch==2.5.1"])
    old = snapshot(user.work / "old.json", 470, "A100")
    assert "for CUDA 12" in user.refused("xformers", "--from", old, "--python-version", "3.11")


def test_a_source_is_built_after_torch_with_the_right_tools(user, torches):
    add_wheel(torches, "cu12torch2.6cxx11abitrue")
    wheel = torches.add("flash-attn", "2.7.4")
    torches.entries.pop()
    witness = user.work / "seen.json"
    records = f"import json, os, torch\njson.dump({{**os.environ}}, open({str(witness)!r}, 'w'))\n"
    pyproject = "[build-system]\nrequires=[]\nbuild-backend='backend'\nbackend-path=['.']"
    files = {"setup.py": IMPORTS_TORCH, "pyproject.toml": pyproject, "csrc/a.cu": ""}
    files |= {"backend.py": records + BACKEND, wheel.name: wheel.read_bytes()}
    add_archive(torches, "flash-attn", "2.7.4", files, "Requires-Dist: einops\n")
    torches.add("model", "1.0", ["flash-attn", "torch==2.5.1"])
    memory = "from types import SimpleNamespace as N\nLINUX = True\n"
    memory += "virtual_memory = lambda: N(available=10 << 30)"
    torches.add("psutil", "2.0", files={"psutil.py": memory})
    node = snapshot(user.work / "node.json", 550, "A100", "H100")
    words = ("--from", node, "--manager", "uv", "--prefix", "env", "--download", "files")
    report = user.setup("model", *words)
    assert "long build" in report["why"]["flash-attn"]["reason"]
    assert any(line.startswith("einops==") for line in report["requirements"])

    def run_with_nvcc(release):
        nvcc = f'#!/bin/sh\necho "release {release}, V"; [ "$2" != g++ ]\n'  # it refuses plain g++
        write(user.work / "cuda/bin/nvcc", nvcc).chmod(0o755)
        user.variables |= {"CUDA_HOME": user.work / "cuda", "NO_GPU_HERE": "1"}
        return offline(user.lab, "bash", *report["files"])

    (user.tools / "uv").symlink_to(uv_program())
    write(user.tools / "g++-15", "#!/bin/sh\n").chmod(0o755)
    if not glob.glob("/usr/local/cuda-12*"):
        assert "nvcc of CUDA 12" in run_with_nvcc("11.8").stderr
        assert not (user.work / "env").exists()
    done = run_with_nvcc("12.4")
    assert done.returncode == 0 and "long build" in done.stdout, done.stderr
    seen = json.loads(witness.read_text())
    expected = {"MAX_JOBS": "1", "TORCH_CUDA_ARCH_LIST": "8.0;9.0", "CC": "gcc-15"}
    assert expected.items() <= seen.items()
    assert user.run("env/bin/python", "-c", "import flash_attn").returncode == 0


def test_a_repository_shows_its_need_of_torch_by_failing(user, torches):
    pyproject = "[build-system]\nrequires=[]\nbuild-backend='backend'\nbackend-path=['.']"
    write(user.work / "repo/pyproject.toml", pyproject)
    write(user.work / "repo/backend.py", "import torch")
    git = "cd repo && git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a"
    assert user.run("sh", "-c", git).returncode == 0
    url = f"git+file://{user.work}/repo"
    for named in ([url, torches.add("other", "1.0")], [f"kernels @ {url}"]):
        report = user.setup(*named, "--cpu")
        assert report["compiled"] == [url, "torch==2.16.0+cpu"]
    assert "cannot be downloaded" in user.refused(url, "--cpu", "--download", "files")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"setup.py": "from setuptools import setup\nsetup(install_requires=['torch'])"}, None),
        ({"setup.py": "import torch\nsetup(name='a', install_requires=['b'])"}, ("a", ("b",))),
        ({"setup.py": "import torch\nsetup(name=NAME, install_requires=read())"}, ("", None)),
        ({"setup.py": "import torch\nprint 'old'"}, ("", None)),
        (
            {"pyproject.toml": "[build-system]\nrequires=['torch>=2']\n[project]\nname='a'"},
            ("a", ()),
        ),
        ({"pyproject.toml": "[build-system]\nrequires=['torchy']"}, None),
        ({"pyproject.toml": "build-system = 3"}, None),
        ({"setup.py": "try:\n    import torch\nexcept ImportError:\n    pass\nsetup()"}, None),
    ],
)
def test_reading_a_source(tmp_path, files, expected):
    for name, text in files.items():
        write(tmp_path / name, text)
    source = read_source(str(tmp_path))
    assert (source and (source.name, source.requires)) == expected


@pytest.mark.network
@pytest.mark.heavy
@pytest.mark.skipif(not shutil.which("g++"), reason="no g++ on this machine")
def test_a_real_extension_against_a_real_torch(online):
    source = "#include <torch/extension.h>\n"
    source += 'PYBIND11_MODULE(twice, m) { m.def("of", [](at::Tensor x) { return x * 2; }); }\n'
    setup = """from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension
setup(name="twice", version="1", install_requires=["six"], cmdclass={"build_ext": BuildExtension},
      ext_modules=[CppExtension("twice", ["twice.cpp"], extra_compile_args=["-O0", "-g0"])])
"""
    write(online.work / "my extension/twice.cpp", source)
    write(online.work / "my extension/setup.py", setup)
    report = online.setup("./my extension", "--cpu", "--prefix", "env", "--run")
    assert report["status"] == 0, report["log"]
    uses = "import six, torch, twice; print(twice.of(torch.ones(1)).item())"
    shown = online.run("env/bin/python", "-c", uses).stdout
    shutil.rmtree(online.work / "env")
    assert shown == "2.0\n"

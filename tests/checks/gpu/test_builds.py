"""Builds against the driver and the cards, and the libraries that they load."""

import json
from dataclasses import replace

import pytest
from support.gpu_machines import A10, RTX_5090, TITAN_X, commands, evidence, fatbin, gist, problems
from support.gpu_wheels import (
    DRIVER_580,
    tensorflow,
    toolkit_wheels,
)
from support.patients import compile_c, write

from envdoctor.examine.loop import review
from envdoctor.examine.summary import describe_gpus
from envdoctor.model.actions import Install, SetVariable, Uninstall
from envdoctor.model.gpu import Adapter, GpuBuild


def cupy(machine, major):
    module = machine.shared("runtime", source=f"char filling[{major}000] = {{1}};")
    files = {"cupy/__init__.py": f"# {major}", "cupy/.data/_wheel.json": f'{{"cuda": "{major}.x"}}'}
    machine.lab.add(f"cupy-cuda{major}x", "13.3.0", files | {"cupy/cuda/runtime.so": module})


def onnxruntime(machine, name):
    files = {"onnxruntime/__init__.py": f"# {name}"}
    core = machine.shared("core", source=f"char filling[{len(name)}000] = {{1}};")
    files["onnxruntime/capi/onnxruntime_pybind11_state.so"] = core
    if name.endswith("gpu"):
        provider = machine.shared("provider", ["libcublas.so.12"], fatbin("sm_80"))
        files["onnxruntime/capi/libonnxruntime_providers_cuda.so"] = provider
    machine.lab.add(name, "1.20.1", files)


def test_a_fitting_build_is_described_and_an_unused_toolkit_excused(machine):
    machine.driver(A10, version="525.105.17", level=12000).torch(cudnn="9.1.0.70")
    machine.cudnn()
    toolkit = machine.lab.root / "cuda-11.7"
    write(toolkit / "lib64/libcudart.so.11.7.99", machine.shared("libcudart.so.11.0"))
    machine.path.append(toolkit / "lib64")
    notes = machine.notes()
    assert "cuDNN 9.1.0.70" in evidence(notes["gpu.build"])
    assert "CUDA 11.7 toolkit" in notes["gpu.toolkit-unused"].summary


@pytest.mark.parametrize(("card", "word"), [(TITAN_X, "too old"), (RTX_5090, "too new")])
def test_a_build_with_no_code_for_one_of_the_cards(machine, card, word):
    machine.driver(A10, card, **DRIVER_580).torch(holds="sm_75 sm_80 sm_90")
    found = machine.problem()
    assert (gist(found), found.subjects) == ("error gpu.architecture", ("torch", "gpu"))
    assert f"GPU 1 ({card['name']}), which is {word}" in found.summary
    assert "fix --gpu" in commands(found)
    machine.lab.variables["CUDA_VISIBLE_DEVICES"] = "0"
    assert machine.problems() == []


def test_a_driver_that_is_too_old(machine):
    machine.driver(A10).torch(cuda="13.0", holds="sm_80")
    found = machine.problem()
    assert (gist(found), found.subjects) == ("error gpu.driver-too-old", ("driver", "torch"))
    assert "driver 580" in found.fix.summary


def test_a_new_driver_is_not_offered_for_a_card_that_cuda_has_dropped(machine):
    machine.driver(TITAN_X).torch(cuda="13.0", holds="sm_80")
    assert machine.problem().id == "gpu.architecture"


def test_ptx_needs_a_driver_that_knows_its_version(machine):
    machine.driver(A10).torch(holds="sm_70 compute_70")
    assert gist(machine.problem()) == "warning gpu.ptx-only"
    machine.driver(A10, version="535.183.01", level=12020)
    assert gist(machine.problem()) == "error gpu.driver-too-old"


def test_a_cpu_build_is_a_warning_only_beside_a_gpu(machine):
    machine.torch(cuda=None)
    assert machine.problems() == []
    machine.driver(A10)
    assert gist(machine.problem()) == "warning gpu.cpu-only-build"


@pytest.mark.parametrize("stated", [", ('cuda_version', '12.5.1')", ""])
def test_libraries_that_are_opened_at_first_use(machine, stated):
    tensorflow(machine, stated=stated)
    assert machine.problems() == []
    machine.driver(A10)
    found = machine.problem()
    assert gist(found) == "error gpu.library-missing"
    assert "libcudnn.so.9" in evidence(found)
    assert found.fix.actions == (Install(("tensorflow[and-cuda]==2.20.0",)),)
    toolkit_wheels(machine)
    machine.cudnn("9.3.0.75")
    assert machine.problems() == []


def test_one_cure_serves_a_tensorflow_that_overlooks_a_wheel_of_its_extra(machine):
    tensorflow(machine.driver(A10), version="2.21.0")
    install, variable = machine.problem().fix.actions
    assert install == Install(("tensorflow[and-cuda]==2.21.0",))
    toolkit_wheels(machine)
    machine.cudnn("9.3.0.75")
    assert gist(machine.problem()) == "error gpu.library-path"
    machine.path[:] = variable.value.split(":")
    assert machine.problems() == []


def test_a_jetson_is_not_given_the_wheels_of_arm_servers(machine):
    cupy(machine.driver({"name": "Orin", "sm": 87, "mib": 7620}), 12)
    found = machine.problem()
    assert gist(found) == "error gpu.library-missing"
    assert "JetPack's libraries" in found.fix.summary and not found.fix.actions


def test_tensorflow_1(machine):
    info = "is_cuda_build = True\ncuda_version_number = '10'\ncudnn_version_number = '7'\n"
    files = {"tensorflow_core/python/platform/build_info.py": info}
    files["tensorflow_core/libtensorflow_framework.so.1"] = machine.shared("f")
    machine.lab.add("tensorflow-gpu", "1.15.5", files)
    machine.driver(TITAN_X)
    assert "libcublas.so.10.0" in evidence(machine.problem())
    machine.driver(A10)
    assert gist(machine.problem()) == "error gpu.architecture"


def test_a_cudnn_that_has_dropped_the_card(machine):
    machine.driver({"name": "TITAN Xp", "sm": 61, "mib": 12288})
    tensorflow(machine)
    assert "nvidia-cudnn-cu12<9.11" in machine.problem().fix.actions[0].requirements
    toolkit_wheels(machine)
    machine.cudnn("9.20.0.48")
    found = machine.problem()
    assert gist(found) == "error gpu.cudnn-too-new"
    assert found.fix.actions == (Install(("nvidia-cudnn-cu12>=9.3.0.75,<10,<9.11",)),)


def test_an_old_cudnn_part_on_the_library_path_matters_even_with_no_gpu(machine):
    machine.torch(cudnn="9.10.2.21")
    machine.cudnn("9.10.2.21")
    old = machine.shared("libcudnn_graph.so.9", source="long cudnnGetVersion() { return 90100; }")
    machine.path.append(write(machine.lab.root / "old/libcudnn_graph.so.9", old).parent)
    found = machine.problem()
    assert (gist(found), found.subjects[0]) == ("error gpu.library-too-old", "LD_LIBRARY_PATH")
    assert "cuDNN 9.1.0" in found.summary
    assert found.fix.actions == (SetVariable("LD_LIBRARY_PATH"),)


@pytest.mark.parametrize("cards", [[], [A10]])
def test_a_twin_wheel_over_the_right_one(machine, cards):
    if cards:
        machine.driver(*cards, **DRIVER_580)
    machine.torch(cuda="13.0", cudnn="9.20.0.48")
    machine.cudnn("9.20.0.48", cuda=13)
    machine.cudnn("9.1.0.70", cuda=12)
    found = machine.problem()
    assert (found.severity.value, "nvidia-cudnn-cu12" in found.subjects) == ("error", True)
    assert found.fix.actions == (
        Uninstall(("nvidia-cudnn-cu12",)),
        Install(("nvidia-cudnn-cu13==9.20.0.48",), reinstall=True),
    )


def test_wheels_that_a_build_does_not_look_for(machine):
    machine.driver(A10)
    onnxruntime(machine, "onnxruntime-gpu")
    install, path = machine.problem().fix.actions
    assert install == Install(("nvidia-cublas-cu12==12.*",))
    toolkit_wheels(machine)
    found = machine.problem()
    assert (gist(found), found.fix.actions) == ("error gpu.library-path", (path,))
    machine.path = path.value.split(":")
    assert machine.problems() == []


@pytest.mark.parametrize("framework", ["onnxruntime", "tensorflow"])
def test_a_cpu_build_over_the_gpu_build(machine, framework):
    machine.driver(A10)
    if framework == "onnxruntime":
        onnxruntime(machine, good := "onnxruntime-gpu")
        onnxruntime(machine, bad := "onnxruntime")
    else:
        tensorflow(machine, good := "tensorflow")
        tensorflow(machine, bad := "tensorflow-cpu", is_cuda=False)
    found = machine.problem()
    assert (found.severity.value, set(found.subjects)) == ("error", {good, bad})
    assert found.fix.actions[0] == Uninstall((bad,))


def test_of_two_cupy_flavours_the_one_that_has_its_libraries_stays(machine):
    machine.driver(A10).wheel("nvidia-cuda-nvrtc-cu12", "12.4", "cuda_nvrtc", "libnvrtc.so.12")
    machine.path.append(machine.lab.site / "nvidia/cuda_nvrtc/lib")
    cupy(machine, 12)
    assert gist(machine.problem()) == "warning gpu.library-missing"  # cuBLAS serves one part
    cupy(machine, 11)
    assert machine.problem().fix.actions == (
        Uninstall(("cupy-cuda11x",)),
        Install(("cupy-cuda12x==13.3.0",), reinstall=True),
    )


def test_a_jax_plugin_of_another_version(machine):
    machine.driver(A10).lab.add("jaxlib", "0.7.1", {"jaxlib/__init__.py": ""})
    assert machine.problem().subjects == ("jaxlib", "jax")
    machine.lab.add("jax-cuda12-plugin", "0.7.2", {"jax_cuda12_plugin/version.py": ""})
    found = machine.problem()
    assert gist(found) == "error gpu.companion"
    assert found.fix.actions == (Install(("jax-cuda12-plugin==0.7.1",)),)


def test_no_build_is_advised_of_a_jax_that_the_table_lacks(machine):
    machine.driver(A10).lab.add("jaxlib", "90.0", {"jaxlib/__init__.py": ""})
    assert "90.0" not in machine.problem().fix.summary
    machine.lab.add("jax-cuda12-plugin", "0.7.2", {"jax_cuda12_plugin/version.py": ""})
    assert machine.problem().fix.actions == (Install(("jax==0.7.2", "jaxlib==0.7.2")),)


def test_any_package_that_holds_gpu_code(machine):
    opens = 'const char *name(void) { return "libcublas.so.12"; }'
    kernels = machine.shared("libk.so", code=fatbin("sm_80", "sm_90a"), source=opens)
    machine.lab.add("unheard-of", "1.0", {"unheard/__init__.py": "", "unheard/libk.so": kernels})
    machine.driver(TITAN_X)
    assert machine.problem().subjects == ("unheard-of", "gpu")
    machine.driver(A10)
    assert machine.problem().subjects[:2] == ("unheard-of", "libcublas.so.12")


def test_of_several_flavours_the_one_of_torch_is_judged(machine):
    machine.driver(A10).torch()
    files = {
        f"quant/libquant_cuda{release}.so": machine.shared("q", code=fatbin(holds))
        for release, holds in [("118", "sm_50"), ("124", "sm_80"), ("130", "sm_100")]
    }
    machine.lab.add("quant", "1.0", files | {"quant/__init__.py": ""}, requires=["torch"])
    assert machine.problems() == []


def test_an_extension_is_not_reported_beside_its_framework(machine):
    machine.driver(RTX_5090, **DRIVER_580).torch()
    files = {"ops/__init__.py": "", "ops/libops.so": machine.shared("o", code=fatbin("sm_80"))}
    machine.lab.add("ops", "1.0", files, requires=["torch>=2"])
    assert machine.problem().subjects == ("torch", "gpu")


def amd_card(machine, target=110000):
    machine.pci("0000:03:00.0", "1002:744c", "amdgpu", "0x030000")
    properties = f"simd_count 192\ngfx_target_version {target}\nlocation_id 768\ndomain 0\n"
    machine.file("sys/class/kfd/kfd/topology/nodes/1/properties", properties)


def test_an_amd_card(machine):
    amd_card(machine)
    machine.torch()
    found = machine.problem()
    assert gist(found) == "warning gpu.other-vendor"
    assert "gfx1100" in found.summary
    machine.lab.uv("pip", "uninstall", "--python", machine.lab.python, "torch")
    machine.torch(cuda=None, hip="6.2")
    assert "/dev/kfd is absent" in machine.problem().summary
    machine.file("dev/kfd")
    assert "is built for this AMD GPU" in machine.notes()["gpu.other-vendor"].summary


def test_a_processors_own_amd_graphics_raise_nothing(machine):
    amd_card(machine, target=90012)
    machine.torch()
    assert "gpu.other-vendor" not in machine.notes()


@pytest.mark.parametrize(
    ("adapter", "backend", "said"),
    [
        (Adapter("apple", name="Apple silicon", integrated=True), "metal", "is built for"),
        (Adapter("apple", name="Apple silicon", integrated=True), "cpu", "cannot use"),
        (Adapter("intel", name="Arc A770", kernel_driver="i915"), "xpu", "is built for"),
        (Adapter("intel", name="Arc A770", kernel_driver="i915"), "cuda", "cannot use"),
    ],
)
def test_apple_and_intel(machine, adapter, backend, said):
    snapshot = machine.examine().snapshot
    build = GpuBuild("torch", "2.5.1", backend, "torch")
    snapshot = replace(snapshot, gpu=replace(snapshot.gpu, adapters=(adapter,), builds=(build,)))
    [note] = [each for each in review(snapshot).findings if each.id == "gpu.other-vendor"]
    assert said in note.summary
    assert problems(review(snapshot)) == []
    assert describe_gpus(snapshot.gpu) == f"1 GPU ({adapter.name})"


def test_a_library_that_lacks_what_another_wants_of_it(machine):
    def jit_link(version, symbol):
        script = write(machine.lab.root / "versions", "libnvJitLink.so.12 { global: *; };")
        flags = ("-Wl,-soname,libnvJitLink.so.12", f"-Wl,--version-script,{script}")
        path = machine.lab.root / version / "libnvJitLink.so.12"
        compile_c(path, f"void {symbol}(void) {{}}", *flags)
        return path

    machine.driver(A10)
    tensorflow(machine)
    toolkit_wheels(machine)
    machine.cudnn("9.3.0.75")
    new = jit_link("12.4", "link_12_4")
    source = "void link_12_4(void); void sparse(void) { link_12_4(); }"
    sparse = machine.lab.root / "toolkit/libcusparse.so.12"
    compile_c(sparse, source, new)
    machine.path += [sparse.parent, new.parent]
    assert machine.problems() == []
    machine.path.insert(0, jit_link("12.1", "link_12_1").parent)
    found = machine.problem()
    assert (gist(found), found.subjects[0]) == ("error gpu.library-too-old", "LD_LIBRARY_PATH")
    assert "link_12_4" in evidence(found)
    assert f"not used: {new}" in evidence(found)


def test_parts_of_two_cudnn_releases(machine):
    machine.driver(A10).torch(cudnn="9.1.0.70")
    machine.cudnn()
    part = write(machine.lab.root / "new/libcudnn_ops.so.9.8.0", machine.shared("ops"))
    part.with_name("libcudnn_ops.so.9").symlink_to(part)
    machine.path.append(part.parent)
    assert gist(machine.problem()) == "error gpu.libraries-mixed"


def test_a_required_wheel_that_is_absent_is_told_once(machine):
    machine.driver(A10).torch(cudnn="9.1.0.70")
    assert machine.problem().fix.actions == (Install(("nvidia-cudnn-cu12==9.1.0.70",)),)


def test_a_conda_build_gets_its_libraries_from_conda(machine):
    machine.driver(A10).torch(cudnn="9.1.0.70")
    prefix = machine.lab.prefix
    files = [str(path.relative_to(prefix)) for path in machine.lab.site.glob("torch*/**/*.*")]
    files.append(str(next(machine.lab.site.glob("torch-*/METADATA")).relative_to(prefix)))
    record = {"name": "pytorch", "version": "2.5.1", "build": "cuda", "depends": ["cudnn"]}
    write(prefix / "conda-meta/pytorch.json", json.dumps(record | {"files": files}))
    wanted = Install(("cudnn>=9.1,<10.0", "cuda-version=12"), conda=True)
    assert machine.problem().fix.actions == (wanted,)

"""The scripts themselves: they are run, and read by their own languages' tools."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from support.patients import DOCTOR, build_wheel, write
from support.setup_machines import snapshot

from envdoctor.install_scripts.render import render_environment_file, render_script
from envdoctor.model.setup import Choice, Compilation, Downloads, Recipe
from envdoctor.setup.command import Script

POWERSHELL = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
AWKWARD = "my env 'a' \"b\" $(touch pwned) `touch pwned` ’; é"
RECIPE = Recipe(
    "env", AWKWARD, (f"x\n{AWKWARD}",), "venv", "3.11", "Linux", "x86_64",
    python_path=f"/{AWKWARD}/python", uv_path=f"/{AWKWARD}/uv",
    pins=("--find-links ${PRIVATE_URL_1}", f"a @ file:///{AWKWARD}"),
    variables=("PRIVATE_URL_1",), conda=("python=3.11", "a>=1,<2"), channels=(AWKWARD,),
    disk_bytes=1 << 30,
    choices=(Choice("shellcheck disable=all", "#>", f"\r\n{AWKWARD}"),),
)  # fmt: skip
EVERYTHING = {
    "device": "gpu", "driver_floor": "525.60.13", "library_path": "wheels", "kernel": True,
    "needs_compiler": True, "frameworks": ("cuda-driver", "numpy", "tensorflow"),
    "gpu_backend": "cuda", "driver_cuda": "12.4", "gpu_elsewhere": True,
    "compilation": Compilation((AWKWARD,), AWKWARD, False, 9, 12, "", {"A": "8;9"}, *[AWKWARD] * 2),
}  # fmt: skip
OFFLINE = {
    "device": "gpu", "gpu_backend": "rocm", "exports": {"A": AWKWARD}, "frameworks": ("torch",),
    "compilation": Compilation((AWKWARD,), "long"), "prefix": "~/env",
    "downloads": Downloads(f"/{AWKWARD}", AWKWARD, (AWKWARD,), AWKWARD),
}  # fmt: skip


def recipes():
    sizes = ({"pins": (), "python_path": None, "uv_path": None}, OFFLINE, EVERYTHING)
    for manager, python, more in itertools.product(
        ("venv", "uv", "conda"), ("2.7", "3.7", "3.13"), sizes
    ):
        yield replace(RECIPE, manager=manager, python=python, **more)


def tool(name):
    return shutil.which(name) or pytest.skip(f"no {name} on this machine")


@pytest.mark.slow
def test_shellcheck_finds_nothing(tmp_path):
    paths = [write(tmp_path / f"{n}.sh", render_script(r, "bash")) for n, r in enumerate(recipes())]
    done = subprocess.run(
        [tool("shellcheck"), "--format=gcc", *paths], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.slow
def test_powershell_parses_them_and_sees_text(tmp_path):
    for number, (recipe, system) in enumerate(itertools.product(recipes(), ("Windows", "Linux"))):
        write(
            tmp_path / f"{number}.ps1", render_script(replace(recipe, system=system), "powershell")
        )
    parse = """Get-ChildItem *.ps1 | ForEach-Object {
        $errors = $null
        $tree = [Management.Automation.Language.Parser]::ParseFile($_, [ref]$null, [ref]$errors)
        $prefix = $tree.ParamBlock.Parameters[0].DefaultValue.Value
        @{errors = @($errors | ForEach-Object ToString); prefix = $prefix}
    } | ConvertTo-Json -EscapeHandling EscapeNonAscii"""
    environ = os.environ | POWERSHELL | {"HOME": str(tmp_path)}
    done = subprocess.run(
        [tool("pwsh"), "-NoProfile", "-Command", parse],
        cwd=tmp_path,
        env=environ,
        capture_output=True,
    )
    parsed = json.loads(done.stdout)
    assert [error for file in parsed for error in file["errors"]] == []
    assert len(parsed) == 54 and {file["prefix"] for file in parsed} == {AWKWARD, "~/env"}


def test_the_environment_file_is_yaml_of_text():
    data = yaml.safe_load(render_environment_file(RECIPE))
    assert data["dependencies"] == [*RECIPE.conda, {"pip": list(RECIPE.pins)}]
    assert data["channels"] == [AWKWARD, "nodefaults"]


@pytest.mark.parametrize(
    ("manager", "name"),
    [
        ("venv", "s.sh"),
        ("uv", "s.sh"),
        ("uv", "s.ps1"),
        pytest.param("venv", "s.ps1", marks=pytest.mark.heavy),
    ],
)
def test_awkward_text_stays_text(user, manager, name):
    if name.endswith(".ps1"):
        user.has("pwsh")
        user.variables |= POWERSHELL
    wheel = build_wheel(user.work / AWKWARD.replace(";", ""), "local", "1.0", {"local.py": ""})
    marked = "demo; os_name != '$(touch pwned)'"
    prefix = f"envs/{AWKWARD}"
    report = user.setup(
        marked, wheel, "--manager", manager, "--prefix", prefix, "-o", name, "--run"
    )
    assert report["status"] == 0
    assert user.run(user.work / prefix / "bin/python", "-c", "import demo, local").returncode == 0
    assert not list(user.lab.root.rglob("pwned"))


def test_it_keeps_to_its_own_environment_and_can_be_run_again(user, server):
    user.setup("demo", "--manager", "uv", "--prefix", "env", "-o", "s.sh")
    server.status = 503
    failed = user.run("./s.sh")
    assert failed.returncode == 1 and "error: stopped while installing" in failed.stderr
    server.status = 200
    assert [user.run("./s.sh").returncode for _ in range(2)] == [0, 0]

    server.add("other", "1.0")
    user.setup("other", "--manager", "uv", "--prefix", "env", "-o", "other.sh")
    notes = write(user.work / "thesis/notes.txt", "mine")
    for command in (["./other.sh"], ["./s.sh", "thesis"], ["./s.sh", user.lab.prefix]):
        refused = user.run(*command)
        assert refused.returncode == 1 and "did not make" in refused.stderr
    assert list(notes.parent.iterdir()) == [notes]
    assert user.run("./s.sh", notes).returncode == 1 and notes.read_text() == "mine"


def test_the_status_is_the_smoke_tests(user, server):
    server.add("numpy", "2.0", files={"numpy.py": "raise ImportError('a broken build')"})
    done = user.lab.doctor("setup", "numpy", "--manager", "uv", "--run")
    assert done.returncode == 1 and "a broken build" in done.stdout and "Ready" not in done.stdout
    assert user.run("bash", "setup-numpy-env.sh").returncode == 1


def test_a_jetson_is_known_by_its_device_and_not_by_nvidia_smi(tmp_path):
    recipe = replace(RECIPE, **EVERYTHING | {"gpu_elsewhere": False}, is_jetson=True)
    function = re.search(r"(?ms)^check_gpu\(\) \{.*?^\}", render_script(recipe, "bash"))[0]
    script = f"die() {{ exit 1; }}\n{function.replace('/dev/', './')}\ncheck_gpu"
    assert subprocess.run(["bash", "-c", script], cwd=tmp_path).returncode == 1
    write(tmp_path / "nvmap", "")
    assert subprocess.run(["bash", "-c", script], cwd=tmp_path).returncode == 0


def test_preconditions_come_before_any_change(user, server):
    server.add("onnxruntime", "1.32.0")
    files = {"nvidia/cublas/lib/libcublas.so.13": ""}
    server.add("onnxruntime-gpu", "1.32.0", files=files, extras=("cuda", "cudnn"))
    python = "{}.{}.0".format(*max(sys.version_info[:2], (3, 11)))
    node = snapshot(user.work / "node.json", 580, "A100", python=python)
    user.setup("onnxruntime", "--from", node, "--manager", "uv", "--prefix", "an env", "-o", "s.sh")
    write(user.tools / "nvidia-smi", "#!/bin/sh\nexit 9\n").chmod(0o755)

    def complaint():
        done = user.run("./s.sh")
        assert done.returncode == 1 and not (user.work / "an env").exists()
        return done.stderr

    if "0x10de" not in "".join(map(Path.read_text, Path("/sys/bus/pci").glob("devices/*/vendor"))):
        assert "there is no uv" in complaint()  # it takes this for a login node, and goes on
    write(user.tools / "nvidia-smi", "#!/bin/sh\necho 550.54.15; echo 550.54.15\n").chmod(0o755)
    assert "need driver 580.65.06 or later, and this is 550.54.15" in complaint()
    user.variables["NO_GPU_HERE"] = "1"
    assert "there is no uv" in complaint()
    (user.tools / "uv").symlink_to(os.path.join(os.path.dirname(DOCTOR), "uv"))
    write(user.tools / "df", "#!/bin/sh\necho; echo disk 9 9 2048 1% /\n").chmod(0o755)
    assert "has 2 MB free" in complaint()
    (user.tools / "df").unlink()

    done = user.run("./s.sh")
    assert done.returncode == 0 and "NOT tested" in done.stdout, done.stderr
    shown = user.run("bash", "-c", '. "an env/bin/activate"; echo "$LD_LIBRARY_PATH"').stdout
    assert re.fullmatch(rf"{user.work}/an env/.*/nvidia/cublas/lib\n", shown)


def test_a_login_is_used_and_not_written(user, server):
    server.login = "ann:right-horse"
    url = server.url.replace("//", f"//{server.login}@")
    write(user.work / "r.txt", f"--index-url {url}\ndemo\n")
    del user.variables["UV_DEFAULT_INDEX"], user.variables["PIP_INDEX_URL"]
    report = user.setup("-r", "r.txt", "--manager", "uv", "-o", "s.sh", "--run")
    assert report["status"] == 0
    assert "horse" not in (user.work / "s.sh").read_text() + json.dumps(report)
    assert "set PRIVATE_URL_1" in user.run("./s.sh").stderr


def test_in_a_pipe_the_script_is_the_output(user):
    done = user.lab.doctor("setup", "demo")
    assert done.stdout == user.setup("demo")["script"]
    assert "demo" in done.stderr and not list(user.work.iterdir())


def assert_passes(report, framework):
    assert report["status"] == 0 and "smoke test passed" in report["log"]
    for op in ("gemm",) if framework == "pytensor" else ("gemm", "conv"):  # it has no convolution
        assert re.search(rf"^pass +{framework} +cpu +{op} ", report["log"], re.M)


@pytest.mark.network
@pytest.mark.parametrize("manager", ["venv", "uv", "conda"])
def test_numpy_and_scipy(online, manager):
    if manager == "conda":
        online.has("micromamba")
    report = online.setup(
        "numpy", "scipy", "--cpu", "--manager", manager, "--prefix", "an env", "--run"
    )
    assert_passes(report, "numpy")
    assert online.run("an env/bin/python", "-c", "import scipy.linalg").returncode == 0
    if manager == "conda":
        assert list((online.work / "an env/conda-meta").glob("scipy-*.json"))
        assert (
            yaml.safe_load((online.work / "environment.yml").read_text())["dependencies"]
            == report["conda"]
        )


@pytest.mark.network
@pytest.mark.heavy
@pytest.mark.parametrize(
    "words",
    [
        "torch",
        "tensorflow",
        "jax",
        "tensorflow==1.15",
        "theano==1.0.5",
        "theano==1.0.5 --manager conda",
        "pytensor --manager uv",
        "onnxruntime --manager uv",
        "numpy --python-version 2.7",
        "numpy --python-version 3.6",
        "numpy --python-version 3.14 --manager venv",
        "numpy --shell powershell",
        "numpy --shell powershell --manager conda",
    ],
)
def test_real_stacks(online, words):
    online.has_pyenv()
    online.has("micromamba")
    if "powershell" in words:
        online.has("pwsh")
        online.variables |= POWERSHELL
    online.variables["PIP_NO_CACHE_DIR"] = "off"  # any value means no cache; pip 18 crashes on 1
    report = online.setup(*words.split(), "--cpu", "--prefix", "env", "--run")
    shutil.rmtree(online.work / "env")
    assert_passes(report, re.match(r"\w+", words)[0])


@pytest.mark.network
def test_conda_and_pip_share_one_numpy(online):
    online.has("micromamba")
    listed = "python=3.11, cftime, zlib=1.3.1=hgone_9, {pip: [onnxruntime==1.17.3]}"
    write(online.work / "lab.yml", f"dependencies: [{listed}]")
    report = online.setup("-r", "lab.yml", "--cpu")
    assert "numpy==1.26.4" in report["conda"]  # that onnxruntime fails under NumPy 2
    assert "zlib==1.3.1" in report["conda"]
    assert not [line for line in report["requirements"] if line.startswith("numpy")]
    write(online.work / "lab.yml", "dependencies: [cftimee]")
    assert "cftimee" in online.refused("-r", "lab.yml")


@pytest.mark.network
def test_the_kernel_is_registered(online):
    online.setup("six", "--manager", "uv", "--prefix", "My Env", "--kernel", "--run")
    spec = json.loads(
        (online.lab.home / ".local/share/jupyter/kernels/my-env/kernel.json").read_text()
    )
    assert spec["argv"][0] == str(online.work / "My Env/bin/python")


@pytest.mark.network
def test_the_dockerfiles_steps(online):
    """With no engine to build it, its COPY and RUN steps are taken in a folder."""
    version = "{}.{}".format(*sys.version_info[:2])
    text = online.setup("numpy", "--cpu", "--python-version", version, "-o", "Dockerfile")["script"]
    assert f"\nFROM python:{version}-slim\n" in text
    text, last = text.replace("/opt/", f"{online.work}/"), None
    steps = r"^COPY <<'(\w+)' (\S+)\n(.*?)\n\1$|^RUN (\[[^\n]*\])$"
    for _, path, content, command in re.findall(steps, text, re.M | re.S):
        if path:
            write(online.work / path, content)
        else:
            last = online.run(*json.loads(command))
            assert last.returncode == 0, last.stderr
    assert "smoke test passed" in last.stdout


@pytest.mark.parametrize(
    ("typed_in", "system", "word"),
    [
        ("bash", "Linux", "'my $env!'"),
        ("tcsh", "Linux", r"'my $env\!'"),
        ("powershell", "Windows", "'my $env!'"),
        ("bash", "Windows", '"my $env!"'),
        ("cmd", "Linux", "'my $env!'"),
    ],
)
def test_the_line_that_runs_a_script_suits_the_shell(monkeypatch, typed_in, system, word):
    monkeypatch.setattr("envdoctor.setup.command.shell_name", lambda environ: typed_in)
    script = Script(replace(RECIPE, system=system), "powershell", "")
    assert script.command_line("my $env!").endswith(f"-File {word}")

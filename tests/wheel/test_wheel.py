import json
import shutil
import subprocess
import sys

import pytest
from support.patients import Lab, build_wheel, compile_c, find_python, write

from envdoctor.model.interpreter import Interpreter
from envdoctor.rules.commands.context import CommandContext
from envdoctor.wheel.mismatch import TagChecker
from envdoctor.wheel.names import parse_name, restored

OWN = "cp{}{}".format(*sys.version_info[:2])


def checker(
    version="3.11.7", abi="cp311", platform="linux-x86_64", libc="glibc 2.27", pip=None, bits=64
):
    name, _, release = libc.partition(" ")
    markers = {"platform_release": "21.6.0", "platform_machine": "x86_64"}
    python = Interpreter(
        "python", version, "", "", platform=platform, abi=abi, libc=name, libc_version=release,
        pointer_bits=bits, markers=markers,
    )  # fmt: skip
    return TagChecker(python, pip, CommandContext())


@pytest.mark.parametrize(
    ("tag", "python", "parts", "words"),
    [
        ("cp310-cp310-manylinux2014_x86_64", {}, ["python"], "CPython 3.10"),
        ("cp312-abi3-manylinux2014_x86_64", {}, ["python"], "3.12 and later"),
        ("pp310-pypy310_pp73-manylinux2014_x86_64", {}, ["python"], "PyPy"),
        ("py2-none-any", {}, ["python"], "Python 2"),
        ("cp27-cp27m-manylinux1_x86_64", {"version": "2.7.18", "abi": "cp27mu"}, ["abi"], "UCS-2"),
        (
            "cp313-cp313t-linux_x86_64",
            {"version": "3.13.0", "abi": "cp313"},
            ["abi"],
            "free-threaded",
        ),
        (
            "cp39-abi3-linux_x86_64",
            {"version": "3.13.0", "abi": "cp313t"},
            ["abi"],
            "free-threaded",
        ),
        ("cp311-cp311m-linux_x86_64", {}, ["abi"], "up to Python 3.7"),
        ("cp39-cp39-win_amd64", {}, ["python", "os"], "Windows"),
        ("cp311-cp311-manylinux2014_aarch64", {}, ["cpu"], "aarch64"),
        ("cp311-cp311-win_amd64", {"platform": "win32", "libc": ""}, ["cpu"], "32-bit"),
        ("cp311-cp311-manylinux1_x86_64", {"bits": 32}, ["cpu"], "32-bit"),
        ("cp311-cp311-manylinux_2_28_x86_64", {}, ["libc"], "needs glibc 2.28"),
        ("cp311-cp311-manylinux2014_x86_64", {"libc": "musl"}, ["libc"], "this has musl"),
        (
            "cp311-cp311-macosx_14_0_x86_64",
            {"platform": "macosx-10.9-x86_64"},
            ["os-version"],
            "macOS 14.0",
        ),
        ("cp311-cp311-macosx_11_0_arm64", {"platform": "macosx-10.9-x86_64"}, ["cpu"], "Rosetta"),
        ("cp311-cp311-manylinux_2_24_x86_64", {"pip": (20, 2)}, ["pip"], "pip 20.3"),
        (
            "cp311-cp311-manylinux_2_17_x86_64.manylinux2014_x86_64",
            {"pip": (18, 1)},
            ["pip"],
            "pip 19.3",
        ),
        ("cp311-cp311-any", {}, ["tag"], "combination"),
    ],
)
def test_the_part_that_does_not_fit(tag, python, parts, words):
    reasons = checker(**python).mismatches(parse_name(f"a-1-{tag}.whl").tags)
    assert [reason.part for reason in reasons] == parts
    assert words in " ".join(reason.text for reason in reasons)


@pytest.mark.parametrize(
    "saved",
    [
        *(
            f"a-1+cpu-py3-none-any{end}"
            for end in (" (1).whl", "(2).whl", "-1.whl", " - Copy.whl", " 2.whl")
        ),
        *(
            f"a-1+cpu-py3-none-any{end}"
            for end in (".whl.zip", ".zip", ".whl.1", ".WHL", ".whl?raw=true")
        ),
        "a-1%2Bcpu-py3-none-any.whl",
        "a-1 cpu-py3-none-any.whl",
    ],
)
def test_changed_names(saved):
    assert restored(saved) == "a-1+cpu-py3-none-any.whl"


@pytest.fixture
def user(lab, server):
    lab.variables |= server.variables()
    return lab


def ask(lab, subject, *options):
    done = lab.doctor("wheel", subject, "--json", *options)
    answer = json.loads(done.stdout)
    assert done.returncode == (2 if "error" in answer else int(not answer["installable"]))
    return answer | {"parts": [reason["part"] for reason in answer.get("reasons", ())]}


def wheel_of(lab, tag, files, **details):
    built = build_wheel(lab.work, "demo", "1.0", files, tag=tag, **details)
    return built.rename(built.with_name(f"demo-1.0-{tag}.whl"))


def works_renamed(lab, path):
    """The truth: install it under a name that fits, and import it."""
    lab.install("--no-index", shutil.copy(path, lab.root / "demo-1.0-py3-none-any.whl"))
    return lab.run(lab.python, "-c", "import demo").returncode == 0


@pytest.mark.parametrize(
    "case", ["modest", "newer glibc", "other python", "other cpu", "windows", "pure"]
)
def test_the_verdict_on_renaming_is_what_happens(user, case):
    tag, name = f"{OWN}-{OWN}-manylinux_2_99_x86_64", "demo.so"
    binary = user.extension("demo", '#include <stdio.h>\nstatic void start(void) { puts(""); }')
    if case == "newer glibc":
        script = write(user.root / "map", "GLIBC_2.99 { puts; };")
        flags = ["-nostdlib", "-Wl,-soname,libc.so.6", f"-Wl,--version-script={script}"]
        compile_c(
            libc := user.root / "new/libc.so.6", "int puts(const char *s) { return 0; }", *flags
        )
        binary = user.extension("demo", 'static void start(void) { puts(""); }', "-nostdlib", libc)
    elif case == "other python":
        tag, name = "cp35-cp35m-linux_x86_64", "demo.cpython-35m-x86_64-linux-gnu.so"
    elif case == "other cpu":
        tag, binary = f"{OWN}-{OWN}-linux_s390x", binary[:18] + b"\x16\0" + binary[20:]
    elif case == "windows":
        tag, name, binary = f"{OWN}-{OWN}-win_amd64", "demo.pyd", b"MZ" + bytes(100)
    elif case == "pure":
        tag, name, binary = "py2-none-any", "demo.py", b""
    path = wheel_of(user, tag, {name: binary})

    renaming = ask(user, path)["renaming"]

    assert renaming["works"] == works_renamed(user, path) == (case in ("modest", "pure"))
    if renaming["works"]:
        assert ask(user, path.rename(path.with_name(renaming["filename"])))["installable"]
    else:
        assert name in renaming["reason"]
        [note] = ask(user, user.root / "demo-1.0-py3-none-any.whl")["notes"]
        assert "has been renamed" in note


def test_the_unicode_width_of_python_2(user):
    python = find_python("2.7")
    wide = (
        subprocess.run([python, "-c", "import sys; sys.exit(sys.maxunicode < 65536)"]).returncode
        == 0
    )
    abi, call = ("cp27m", "UCS2") if wide else ("cp27mu", "UCS4")
    source = (
        f"void PyUnicode{call}_Decode(void); void initdemo(void) {{ PyUnicode{call}_Decode(); }}"
    )
    path = wheel_of(
        user, f"cp27-{abi}-manylinux1_x86_64", {"demo.so": compile_c(user.work / "demo.so", source)}
    )
    answer = ask(user, path, "--python", python)
    assert (answer["parts"], answer["renaming"]["works"]) == (["abi"], False)
    assert f"PyUnicode{call}_Decode" in answer["renaming"]["reason"]
    assert f"PyUnicode{call}_Decode" in user.run(python, "-B", "-c", "import demo").stderr


@pytest.mark.parametrize("saved", ["demo-1.0-py3-none-any (1).whl", "my $(download).whl"])
def test_the_command_for_a_changed_name_installs_it(user, saved):
    path = wheel_of(user, "py3-none-any", {"demo.py": ""}).rename(user.work / saved)
    answer = ask(user, path)
    assert (answer["parts"], answer["renaming"]["filename"]) == (
        ["filename"],
        "demo-1.0-py3-none-any.whl",
    )
    user.variables["PATH"] = f"{sys.prefix}/bin:/usr/bin:/bin"
    assert user.run("bash", "-c", answer["commands"][0]).returncode == 0
    assert (user.site / "demo.py").exists()


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "empty"), (b"<!DOCTYPE html>", "web page"), (b"PK\3\4cut", "cut short")],
)
def test_a_bad_download(user, content, words):
    [reason] = ask(user, write(user.work / "demo-1.0-py3-none-any.whl", content))["reasons"]
    assert reason["part"] == "file" and words in reason["text"]


@pytest.mark.sample
def test_requires_python_inside_the_file(user):
    path = wheel_of(user, "py3-none-any", {"demo.py": ""}, metadata="Requires-Python: <3.5\n")
    answer = ask(user, path)
    assert (answer["parts"], answer["renaming"]["works"]) == (["python"], False)


def test_what_the_index_has_instead(user, server):
    server.add("demo", "1.0", tag="cp36-cp36m-manylinux1_x86_64")
    server.add("demo", "1.0", tag="cp37-cp37m-manylinux1_x86_64")
    server.add("demo", "1.0", tag=f"{OWN}-{OWN}-win_amd64")
    fitting = server.add("demo", "2.0", tag=f"{OWN}-{OWN}-manylinux1_x86_64").name
    server.add("demo", "3.0", python=">=4")
    for subject in ("demo==1.0", "demo-1.0-cp37-cp37m-manylinux1_x86_64.whl"):
        answer = ask(user, subject)
        assert (answer["parts"], answer["fitting_file"]) == (["python"], fitting)
        assert answer["fitting_pythons"] == ["3.6", "3.7"]
    newest = ask(user, "Demo")
    assert (newest["installable"], newest["fitting_file"]) == (True, fitting)
    assert "requires Python >=4" in newest["notes"][1]
    assert "the index has 3.0, 2.0 and 1.0" in ask(user, "demo==7")["reasons"][0]["text"]
    assert "did you mean opencv-python" in ask(user, "cv2")["reasons"][0]["text"]
    assert "part of Python itself" in ask(user, "sqlite3")["reasons"][0]["text"]
    user.variables["UV_CONSTRAINT"] = write(user.work / "limits.txt", "demo<2\n")
    assert ask(user, "demo>=2")["parts"] == ["index"]
    shown = user.doctor("wheel", "demo==1.0").stdout
    assert "Python 3.6 and 3.7" in " ".join(shown.split()) and "demo==2.0" in shown


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ({"login": "a:b"}, "needs credentials"),
        ({"status": 503}, "HTTP 503"),
        ({"drips": True}, "within 1 s"),
    ],
)
def test_a_troubled_index_is_no_verdict(user, server, trouble, words):
    vars(server).update(trouble)
    assert words in ask(user, "demo", "--timeout", "1")["error"]
    answer = ask(user, "demo-1.0-py2-none-any.whl", "--timeout", "1")
    assert answer["parts"] == ["python"] and words in answer["notes"][0]


def test_an_old_pip_is_told_to_upgrade(tmp_path, server):
    lab = Lab(tmp_path / "lab")
    lab.variables |= server.variables()
    lab.add("pip", "19.2.3", {"pip/__init__.py": ""})
    server.add("demo", "1.0", tag=f"{OWN}-{OWN}-manylinux2014_x86_64")
    server.add("demo", "0.1")
    older = ask(lab, "demo")
    assert older["installable"] and older["commands"][0].endswith("install --upgrade pip")
    answer = ask(lab, "demo>=1")
    assert answer["parts"] == ["pip"] and answer["commands"][0].endswith("install --upgrade pip")

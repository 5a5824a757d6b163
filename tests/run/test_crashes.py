"""Real crashes of real extension modules, traced by the real command."""

import json
import os
import platform
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.patients import DOCTOR, Lab, compile_c, find_python, write

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="uses x86-64 Linux's faults"
)

FAULTS = """
    #include <pthread.h>
    #include <stdlib.h>
    #include <string.h>
    volatile int zero; void *volatile nowhere;
    int segv(void) { return *(int *)nowhere; }
    int fpe(void) { return 7 / zero; }
    int trap(void) { __builtin_trap(); }
    int newer(void) { __asm__ volatile(".byte 0x62,0xff,0xff,0xff,0xff,0xff"); return 0; }
    int in_libc(void) { return strlen(nowhere) + 1; }
    int wild(void) { return ((int (*)(void))nowhere)() + 1; }
    int deep(void) { volatile char room[512]; room[0] = 1; return deep() + room[0]; }
    int give_up(void) { abort(); }
    int threaded(void) {
        pthread_t thread; pthread_create(&thread, 0, (void *(*)(void *))segv, 0);
        return pthread_join(thread, 0);
    }
"""


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    """`faulty` has a library for ctypes; `front` has an extension that calls into it."""
    lab = Lab(tmp_path_factory.mktemp("crash"))
    built = lab.root / "built"
    library = compile_c(built / "libfaulty.so", FAULTS, "-pthread", "-w")
    loader = "import ctypes\nlib = ctypes.CDLL(__path__[0] + '/libfaulty.so')\n"
    files = {"faulty/__init__.py": loader, "faulty/libfaulty.so": library}
    for name in ("segv", "fpe", "trap"):
        start = f"{FAULTS}\nstatic void start(void) {{ zero = {name}(); }}"
        files[f"faulty/_{name}.so"] = lab.extension(f"_{name}", start, "-w", "-Wl,-Bsymbolic")
    lab.add("faulty-kernels", "1.0", files)
    flags = (f"-L{built}", "-lfaulty", "-Wl,-rpath,$ORIGIN/faulty")
    front = lab.extension("front", "int segv(void); static void start(void) { segv(); }", *flags)
    lab.add("front", "1.0", {"front.so": front})
    return lab


def crash(lab, code, *launcher, options=()):
    write(lab.work / "job.py", f"# a job\n{code}\n")
    report = lab.root / "report.json"
    command = launcher or ("python", "job.py")
    done = lab.run(DOCTOR, "run", "--report", report, *options, "--", *command)
    return done, json.loads(report.read_text())


def first_line(report):
    own = [frame for frame in report["crash"]["frames"] if frame["file"].endswith("job.py")]
    return own[0]["line"]


@pytest.mark.parametrize(
    ("name", "number"), [("segv", signal.SIGSEGV), ("fpe", signal.SIGFPE), ("trap", signal.SIGILL)]
)
@pytest.mark.sample
def test_a_crash_is_traced_to_its_extension_package_and_line(ward, name, number):
    done, report = crash(ward, f"import faulty._{name}")
    assert (done.returncode, report["status"]) == (-number, 128 + number)
    assert report["causes"][0]["cause"] == "crash.native"
    assert report["causes"][0]["subjects"] == ["faulty-kernels", f"_{name}.so"]
    assert f"job.py, line 2: import faulty._{name}" in " ".join(done.stderr.split())
    assert done.stdout == ""


def test_the_library_that_holds_the_instruction_is_blamed_not_the_one_that_loaded_it(ward):
    _, report = crash(ward, "import front")
    assert report["causes"][0]["subjects"] == ["faulty-kernels", "libfaulty.so"]


@pytest.mark.parametrize(
    ("function", "holder", "words"),
    [
        ("segv", "libfaulty.so", "A segmentation fault in libfaulty.so"),
        ("threaded", "libfaulty.so", "A segmentation fault in libfaulty.so"),
        ("deep", "libfaulty.so", "A stack overflow"),
        ("in_libc", "libc", "probably called from libfaulty.so"),
        ("give_up", "libc", "An abort"),
        ("wild", "", "probably called from libfaulty.so"),
        ("newer", "libfaulty.so", "from AVX-512"),
    ],
)
def test_crashes_under_ctypes(ward, function, holder, words):
    _, report = crash(ward, f"import faulty\nfaulty.lib.{function}()")
    assert os.path.basename(report["crash"]["library"] or "").startswith(holder)
    assert report["crash"]["package"] == "faulty-kernels"
    assert words in report["causes"][0]["summary"]
    assert (report["causes"][0]["cause"] == "cpu-instructions") == (function == "newer")
    assert first_line(report) == 3


@pytest.mark.parametrize(
    ("launcher", "status"),
    [
        (("sh", "-c", "python job.py; exit 9"), 9),
        (("python", "-I", "job.py"), -signal.SIGFPE),
        (("python", "-c", "import subprocess; subprocess.check_call(['python', 'job.py'])"), 1),
    ],
)
def test_the_crash_is_found_behind_a_launcher(ward, launcher, status):
    done, report = crash(ward, "import faulty\nfaulty.lib.fpe()", *launcher)
    assert done.returncode == status
    assert (report["crash"]["package"], first_line(report)) == ("faulty-kernels", 3)


@pytest.mark.parametrize("version", ["2.7", "3.6", "3.13"])
def test_the_line_is_found_in_a_thread_of_other_pythons(ward, version):
    code = (
        "import ctypes, threading\n"
        "def work():\n"
        f"    lib = ctypes.CDLL('{ward.site}/faulty/libfaulty.so')\n"
        "    lib.fpe()\n"
        "threading.Thread(target=work).start()"
    )
    _, report = crash(ward, code, find_python(version), "job.py")
    assert (report["crash"]["package"], first_line(report)) == ("faulty-kernels", 5)


def test_theanos_compiled_code_gets_linker_py(ward):
    compiled = ward.home / ".theano/compiledir_Linux-x86_64/tmpab/m0f3.so"
    write(compiled, (ward.root / "built/libfaulty.so").read_bytes())
    done, report = crash(ward, f"import ctypes\nctypes.CDLL('{compiled}').fpe()")
    assert report["causes"][0]["subjects"][0] == "theano"
    assert "THEANO_FLAGS=linker=py" in done.stderr


def test_a_library_that_is_cut_short_is_named(ward):
    whole = compile_c(ward.root / "built/libbig.so", "char table[1 << 20] = {1}; void *p = table;")
    ward.add("clipped", "1.0", {"libbig.so": whole[:20_000]})
    _, report = crash(ward, f"import ctypes\nctypes.CDLL('{ward.site}/libbig.so')")
    assert report["causes"][0]["cause"] == "mixed-install"
    assert report["causes"][0]["subjects"][:2] == ["clipped", "libbig.so"]


def test_a_small_dev_shm_is_named_with_its_size(ward):
    small = [
        "unshare",
        "-m",
        "sh",
        "-c",
        'mount -t tmpfs -o size=2m none /dev/shm && exec "$@"',
        "-",
    ]
    if not shutil.which("unshare") or ward.run(*small, "true").returncode:
        pytest.skip("cannot make a mount namespace")
    code = (
        "from multiprocessing.shared_memory import SharedMemory\n"
        "shared = SharedMemory(create=True, size=8 << 20)\n"
        "shared.buf[:] = bytes(8 << 20)"
    )
    done = ward.run(*small, DOCTOR, "run", "--", "python", "-c", code)
    assert done.returncode == -signal.SIGBUS
    assert "/dev/shm has 2 MiB in all" in " ".join(done.stderr.split())
    assert "--shm-size" in done.stderr


@pytest.fixture
def small_memory():
    """A control group of its own, below this process's, with 150 MiB."""
    rows = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    kind, path = max((kind, path) for _, kind, path in rows if kind in ("memory", ""))
    group = Path(f"/sys/fs/cgroup/{kind}{path}/envdoctor-test-{os.getpid()}")
    try:
        group.mkdir()
    except OSError:
        pytest.skip("cannot make a control group")
    try:
        limit = group / ("memory.limit_in_bytes" if kind else "memory.max")
        if not limit.exists() or len(Path("/proc/swaps").read_text().splitlines()) > 1:
            pytest.skip("no memory controller, or swap would take the excess")
        limit.write_text(str(150 << 20))
        yield ["sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "-"]
    finally:
        group.rmdir()


def test_the_out_of_memory_killer_is_told_from_another_kill(ward, small_memory):
    greedy = ward.run(*small_memory, DOCTOR, "run", "python", "-c", "b'x' * (400 << 20)")
    assert greedy.returncode == -signal.SIGKILL
    assert "out-of-memory killer" in greedy.stderr
    assert "150 MiB" in " ".join(greedy.stderr.split())
    killed = ward.run(*small_memory, DOCTOR, "run", "sh", "-c", "kill -9 $$")
    assert killed.returncode == -signal.SIGKILL
    assert "not by the kernel" in killed.stderr


def test_a_signal_from_outside_blames_no_library(ward):
    done, report = crash(ward, "import os, time\nos.system('kill -SEGV $PPID')\ntime.sleep(9)")
    assert (done.returncode, report["causes"]) == (-signal.SIGSEGV, [])
    assert "did not crash" in done.stderr


def test_what_a_library_says_before_it_aborts_comes_first(ward):
    said = "OMP: Error #15: Initializing libomp.so, but found libiomp5.so already initialized."
    code = f"import faulty, sys\nprint('{said}', file=sys.stderr)\nfaulty.lib.give_up()"
    _, report = crash(ward, code)
    assert [cause["cause"] for cause in report["causes"]] == ["openmp-conflict", "crash.native"]


def test_without_tracing_the_line_is_still_given(ward):
    done, report = crash(ward, "import faulty\nfaulty.lib.segv()", options=["--no-trace"])
    assert (report["crash"]["library"], first_line(report)) == (None, 3)
    assert "not traced" in done.stderr


def test_a_set_user_id_program_keeps_its_rights():
    if os.geteuid():
        pytest.skip("only root can make such a program")
    folder = Path(subprocess.check_output(["mktemp", "-d"], text=True).strip())
    try:
        folder.chmod(0o755)
        program = shutil.copy("/usr/bin/id", folder)
        os.chown(program, 4321, 4321)
        os.chmod(program, 0o4755)
        # Imports come first, as the other user may not read this install. 4 is PR_SET_DUMPABLE.
        script = (
            "import os, sys, encodings.utf_8_sig; from envdoctor.run.program import run_program\n"
            "import ctypes, resource; os.setuid(1234); ctypes.CDLL(None).prctl(4, 1)\n"
            "print(run_program(['/bin/sh', '-c', sys.argv[1]]).was_traced)"
        )
        command = [sys.executable, "-c", script, f"{program} -u; true"]
        plain = subprocess.run([program, "-u"], user=1234, capture_output=True, text=True)
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.stdout == plain.stdout + "True\n", done.stderr
    finally:
        shutil.rmtree(folder)

"""`diagnose()` in a process whose packages change under it."""

import json
import sysconfig

import pytest
from support.patients import build_wheel, write
from uv import find_uv_bin

SESSION = """
import json, site, subprocess, sys
site.addsitedir({doctor!r})
import envdoctor.api

def uv(*words):
    subprocess.check_call([{uv!r}, "pip", "-q", "--no-cache", *words])

{cells}
found = envdoctor.api.diagnose(quick=True).findings
print(json.dumps([each for each in found if each["id"] == "python.stale-import"]))
"""


def stale(lab, cells):
    script = SESSION.format(doctor=sysconfig.get_path("purelib"), uv=find_uv_bin(), cells=cells)
    done = lab.run("python", write(lab.work / "session.py", script))
    assert done.returncode == 0, done.stderr
    return {each["subjects"][0]: each for each in json.loads(done.stdout)}


def install(lab, name, version, files):
    wheel = build_wheel(lab.root / "later", name, version, files)
    return f"uv('install', '--no-index', '--reinstall', {str(wheel)!r})"


@pytest.mark.sample
def test_what_changed_since_it_was_loaded_needs_a_restart(lab):
    old, new = (
        lab.extension("native"),
        lab.extension("native", "char x[9000] = {1};\n#define start()"),
    )
    lab.add("native", "1.0", {"native.so": old})
    lab.add("nameless", "1.0", {"nameless.py": "class A:\n def f(self): return 1"})
    lab.add("leaving", "1.0", {"leaving.py": ""})
    source = lab.root / "checkout"
    write(source / "mine.py", "def f(): return 1")
    cells = [
        f"sys.path.append({str(source)!r}); import native, nameless, leaving, mine",
        install(lab, "native", "1.0", {"native.so": new}),
        install(lab, "nameless", "2.0", {"nameless.py": "class A:\n def f(self): return 2"}),
        "uv('uninstall', 'leaving'); open(mine.__file__, 'w').write('def f(): return 2')",
        install(lab, "lately", "1.0", {"lately.pth": str(lab.root)}),
        f"open({str(lab.site / 'lately-1.0.dist-info/direct_url.json')!r}, 'w')"
        """.write('{"url": "file:///lately", "dir_info": {"editable": true}}')""",
    ]
    found = stale(lab, "\n".join(cells))
    assert {name: each["severity"] for name, each in found.items()} == {
        "native": "error",
        "nameless": "error",
        "lately": "error",
        "leaving": "warning",
    }
    assert found["leaving"]["subjects"] == ["leaving", "mine"]
    assert found["native"]["fix"]["summary"].startswith("Restart the kernel")


def test_what_is_the_same_or_was_loaded_afterwards_needs_none(lab):
    same = {"same/__init__.py": "from . import native\ndef f(): return {1, 2}"}
    same["same/native.so"] = lab.extension("native")
    lab.add("same", "1.0", same)
    cells = [
        "import same",
        install(lab, "same", "1.0", same),
        install(lab, "sloppy", "2.0", {"sloppy.py": "__version__ = '0.1'\ndef f(): pass"}),
        "import importlib; importlib.invalidate_caches(); import sloppy",
    ]
    assert stale(lab, "\n".join(cells)) == {}

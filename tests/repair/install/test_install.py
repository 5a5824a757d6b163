"""The real command, on real venvs, with a real index on loopback."""

import hashlib
import json

import pytest
from support.patients import build_wheel, write

BACKEND = """
import zipfile
def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    import os
    with zipfile.ZipFile(f"{wheel_directory}/own-0.1-py3-none-any.whl", "w") as wheel:
        info = "own-0.1.dist-info"
        head = "Metadata-Version: 2.1\\nName: own\\nVersion: 0.1\\nProvides-Extra: more\\n"
        wheel.writestr(f"{info}/METADATA", head + 'Requires-Dist: tool; extra == "more"\\n')
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("own.pth", os.getcwd())
        wheel.writestr(f"{info}/RECORD", f"own.pth,,\\n{info}/METADATA,,\\n{info}/WHEEL,,\\n")
    return "own-0.1-py3-none-any.whl"
"""


def install(scenario, *words, status=0):
    done = scenario.lab.doctor("install", "--json", *words)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def changes(report):
    return {c["name"]: c["new"] for step in report["actions"] for c in step["changes"]}


def ids(report):
    return [finding["id"] for finding in report["findings"]]


@pytest.fixture
def stack(scenario):
    """app lives on a name that base drops in 2.0, and says nothing of that. tool needs base."""
    for version, date in [("1.0", "2019"), ("1.1", "2020"), ("1.2", "2021")]:
        scenario.publish_base(version, f"{date}-01-01", ["old"])
    scenario.publish_base("2.0", "2022-01-01", ["new"])
    scenario.publish("app", "1.0", {"app/__init__.py": "from base import old\n"}, requires=["base"])
    for version, need in [("1.0", "base"), ("2.0", "base>=1.1"), ("3.0", "base>=2")]:
        scenario.publish("tool", version, {"tool.py": "import base\n"}, requires=[need])
    scenario.install("app==1.0", "base==1.0")
    return scenario


def test_the_nearest_versions_are_installed_and_undone(stack):
    before = stack.state()
    report = install(stack, "tool", "--yes")
    assert changes(report) == {"tool": "2.0", "base": "1.2"}
    assert ids(report) == ["conflict.dropped-name"]
    assert str(stack.lab.prefix) in json.dumps(report["findings"])
    assert stack.imports("app, tool")
    stack.undo()
    assert stack.state() == before


def test_a_dry_run_says_whether_the_request_would_break_anything(stack):
    before = stack.state()
    assert install(stack, "tool==2.0", "base<2", "--dry-run")["findings"] == []
    done = stack.lab.doctor("install", "-U", "base", "--dry-run")
    assert done.returncode == 1
    assert "app 1.0 uses base.old" in done.stdout
    assert "replace base 1.0 → 1.2" in done.stdout
    assert stack.state() == before


def test_with_no_harmless_way_the_choices_are_listed(stack):
    before = stack.state()
    report = install(stack, "tool==3.0", "--yes", status=1)
    assert (report["outcome"], stack.state()) == ("no-cure", before)
    commands = [command for each in report["choices"] for command in each["commands"]]
    assert any(command.endswith(" app") and "uninstall" in command for command in commands)
    assert "envdoctor setup tool==3.0 --run" in commands
    assert "tool==3.0 --allow-breakage" in commands[-1]
    assert changes(install(stack, "tool==3.0", "--allow-breakage", "--yes"))["base"] == "2.0"


def test_an_upgrade_tries_nothing_older_and_nothing_against_a_pin(stack):
    stack.publish("app", "2.0", {"app/__init__.py": "from base import new\n"}, "2022-06-01")
    stack.install("base==1.2")
    write(stack.lab.work / "requirements.txt", "app==1.0\n")
    done = stack.lab.doctor("install", "-U", "base", "--json", "--dry-run")
    report = json.loads(done.stdout)
    assert done.stderr.count("Attempt") == 1
    assert [each["tried"] for each in report["rejected"]] == ["another release of app"]
    assert "With --save" in report["notes"][0]
    assert report["choices"][0]["summary"] == "Keep base 1.2."


def test_setup_is_not_offered_for_a_package_of_the_projects_own_source(stack):
    build_wheel(stack.lab.work / "ours", "inhouse", "1.0", {"inhouse.py": ""}, requires=["base>=2"])
    write(stack.lab.work / "requirements.txt", "--find-links ours\napp\n")
    choices = install(stack, "inhouse", "--dry-run", "--project", ".", status=1)["choices"]
    assert not any(" setup " in command for each in choices for command in each["commands"])
    assert str(stack.lab.work / "ours") in choices[0]["summary"]


def test_a_victim_moves_along_where_the_request_leaves_no_room(stack):
    files = {"app/__init__.py": "from base import new\n"}
    stack.publish("app", "2.0", files, "2022-06-01", requires=["base"])
    assert changes(install(stack, "base==2.0", "--yes")) == {"app": "2.0", "base": "2.0"}


def test_a_declared_limit_holds_and_nothing_is_downloaded_against_it(stack):
    stack.publish("strict", "1.0", {"strict.py": ""}, requires=["base<1.2"])
    stack.install("strict")
    report = install(stack, "tool", "--yes")
    assert (changes(report), ids(report)) == ({"tool": "2.0", "base": "1.1"}, ["conflict.version"])


def test_a_harm_is_told_as_what_would_be(stack):
    stack.publish("reader", "1.0", {"reader.py": "from base import new\n"}, requires=["base>=2"])
    said = stack.lab.doctor("install", "reader", "--no-deps", "--dry-run").stdout
    assert "reader 1.0 requires base>=2, and 1.0 would be installed" in " ".join(said.split())


def test_a_broken_call_counts_also_beside_a_fault_that_was_there(stack):
    stack.lab.add("sick", "1.0", {"sick.py": "import base\nraise ValueError('since ever')\n"})
    stack.lab.add("caller", "1.0", {"caller.py": "import base\ndef f():\n    return base.old\n"})
    stack.lab.uv("pip", "uninstall", "--python", stack.lab.python, "app")
    report = install(stack, "-U", "base", "--yes")
    assert (changes(report), ids(report)) == ({"base": "1.2"}, ["conflict.broken-reference"])


def test_a_new_package_may_break_one_that_only_looks_for_it(scenario):
    looking = "try:\n    import extra\nexcept ImportError:\n    pass\nelse:\n    extra.hook\n"
    scenario.lab.add("host", "1.0", {"host.py": looking})
    scenario.lab.add("bystander", "1.0", {"bystander.py": "import os\nopen(os.environ['M'], 'w')"})
    scenario.lab.variables["M"] = mark = scenario.lab.root / "imported"
    scenario.publish("extra", "1.0", {"extra.py": "hook = 1\n"})
    scenario.publish("extra", "2.0", {"extra.py": ""}, "2022-01-01")
    assert changes(install(scenario, "extra", "--yes")) == {"extra": "1.0"}
    assert not mark.exists()


def test_a_plugin_may_break_its_host(scenario):
    loading = "from importlib.metadata import entry_points as e\n[p.load() for p in e(group='h.x')]"
    scenario.lab.add("host", "1.0", {"host.py": loading})
    points = {"plug-1.0.dist-info/entry_points.txt": "[h.x]\na = plug.hook\n"}
    files = {"plug/__init__.py": "", "plug/hook.py": "raise ValueError('no')", **points}
    scenario.publish("plug", "1.0", files)
    assert "host" in json.dumps(install(scenario, "plug", "--yes", status=1)["findings"])


def test_a_patched_dependency_is_spared(stack):
    stack.lab.uv("pip", "uninstall", "--python", stack.lab.python, "app")
    (patched := stack.lab.site / "base/__init__.py").unlink()
    patched.write_text("old = 'mine'\n")
    report = install(stack, "tool", "--yes", "--quick")
    assert (changes(report), patched.read_text()) == ({"tool": "1.0"}, "old = 'mine'\n")
    assert "it would replace base 1.0" in report["notes"][-1]


def test_the_request_is_saved_with_the_limit_that_it_needs(stack):
    stack.lab.uv("pip", "uninstall", "--python", stack.lab.python, "app", "base")
    stack.lab.add("six", "1.0", {"six.py": ""})
    file = write(stack.lab.work / "requirements.txt", "six  # ours\n")
    install(stack, "app==1.0", "--yes", "--save")
    assert set(file.read_text().splitlines()) == {"six  # ours", "app==1.0", "base<=1.2"}
    stack.undo()
    assert file.read_text() == "six  # ours\n"


@pytest.mark.parametrize("shared", ["jwt/__init__.py", "jwt/keys.json"])
def test_no_distribution_is_laid_over_another(scenario, shared):
    scenario.lab.add("pyjwt", "2.0", {"jwt/__init__.py": "", shared: "encode = 1\n"})
    scenario.publish("jwt", "1.0", {"jwt/__init__.py": "", shared: "other = 1\n"})
    report = install(scenario, "jwt", "--yes", "--allow-breakage", status=1)
    assert ids(report)[0] == "mixed.overlap"
    assert report["choices"][-1]["summary"] == "Give up pyjwt."


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ({"dep/__init__.py": ""}, "shadow.leftover"),
        ({"helpers.py": "theirs = 1\n"}, "shadow.leftover"),
        ({"newcomer.pth": "import absent_hook\n"}, "python.start-hook"),
    ],
)
def test_what_was_there_is_not_hidden_or_lost(scenario, files, found):
    scenario.lab.add("dep", "2.0", {"dep.py": "", "dep_gone.py": ""})
    (scenario.lab.site / "dep_gone.py").unlink()  # damage that is none of the request's doing
    write(scenario.lab.site / "helpers.py", "mine = 1\n")
    scenario.publish("newcomer", "1.0", {"newcomer.py": "", **files})
    before = scenario.state()
    assert found in ids(install(scenario, "newcomer", "--yes", status=1))
    assert scenario.state() == before


def test_an_installed_flavour_serves_for_a_dependency(scenario):
    scenario.lab.add("vision-full", "4.0", {"cv/__init__.py": "read = show = 1\n"})
    scenario.publish("vision-slim", "4.1", {"cv/__init__.py": "read = 1\n"})
    scenario.publish("user", "1.0", {"user.py": "from cv import read\n"}, requires=["vision-slim"])
    assert changes(install(scenario, "user", "--yes")) == {"user": "1.0"}


def test_the_users_command_decides_unless_it_failed_before(stack):
    needs_one = 'python -c \'import importlib.metadata as m; assert m.version("base") < "1.2"\''
    assert changes(install(stack, "-U", "base", "--yes", "--verify", needs_one)) == {"base": "1.1"}
    report = install(stack, "tool==2.0", "--yes", "--verify", "python -c 1/0")
    assert "fails without this change too" in report["notes"][0]


def test_the_projects_limits_hold(stack):
    write(stack.lab.work / "requirements.txt", "app\nbase==1.0\n")
    report = install(stack, "tool", "--yes", "--project", ".")
    assert (changes(report), ids(report)) == ({"tool": "1.0"}, ["project.requirement"])


def test_files_checkouts_and_extras(stack, lab):
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    write(lab.work / "my project/pyproject.toml", system)
    write(lab.work / "my project/backend.py", BACKEND)
    wheel = build_wheel(lab.work, "loose", "1.0", {"loose.py": ""})
    write(lab.work / "pins.txt", "\ufeff# limits\r\ntool<2\r\n")
    report = install(stack, "-e", "./my project[more]", wheel.name, "-cpins.txt", "-y")
    assert changes(report) == {"own": "0.1", "loose": "1.0", "tool": "1.0"}
    assert json.loads((lab.site / "own-0.1.dist-info/direct_url.json").read_text())["dir_info"]
    assert not (lab.site / "tool-1.0.dist-info/REQUESTED").exists()


def test_index_options_and_hashes(scenario, lab):
    wheel = build_wheel(lab.work / "wheels", "mine", "1.0", {"mine.py": ""})
    scenario.publish("mine", "9.0", {"mine.py": ""})
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    words = ("--no-index", "--find-links", "wheels", "-r", "pins.txt", "-y")
    write(lab.work / "pins.txt", f"mine==1.0.0 --hash=sha256:{digest[::-1]}\n")
    assert "Hash mismatch" in install(scenario, *words, status=2)["error"]
    write(lab.work / "pins.txt", f"mine==1.0.0 --hash=sha256:{digest}\n")
    assert changes(install(scenario, *words)) == {"mine": "1.0"}
    assert install(scenario, "mine")["outcome"] == "nothing-to-do"
    assert "absent" in install(scenario, "absent", status=2)["error"]


def test_from_python(stack, lab, monkeypatch):
    from envdoctor import api

    for name, value in lab.environ().items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(lab.work)
    result = api.install("tool==1.0", python=lab.python)
    assert (result["ok"], changes(result)) == (True, {"tool": "1.0"})

"""The real command, on real venvs, with a real index on loopback."""

import os
import shutil
import sys

import pytest
from support.patients import build_wheel, find_python, write
from support.trees import fingerprint

from envdoctor.model.packages import Distribution
from envdoctor.repair.apply import records
from envdoctor.repair.rehearse import site_packages


@pytest.mark.sample
def test_a_hidden_conflict_is_cured_by_date_and_undone_with_no_index(scenario, lab):
    scenario.hidden_conflict()
    scenario.publish("bystander", "1.0", {"bystander.py": ""})
    scenario.publish("bystander", "2.0", {"bystander.py": ""})
    scenario.install("bystander==1.0")
    original = scenario.state()
    assert scenario.changes() == ["replace base 1.1.5"]
    assert scenario.imports("app")
    assert lab.run("base-tool").stdout == f"{lab.site}/base/__init__.py\n"
    listed = records.recorded(
        str(lab.prefix), f"{lab.site.relative_to(lab.prefix)}/base-1.1.5.dist-info"
    )
    assert listed["bin/base-tool"] == records._record_hash(
        (lab.prefix / "bin/base-tool").read_bytes()
    )
    assert scenario.fix("--yes")["outcome"] == "nothing-to-do"
    scenario.close()
    scenario.undo()
    assert scenario.state() == original


def test_a_dry_run_and_a_missing_yes_change_nothing(scenario, lab):
    scenario.hidden_conflict()
    original = scenario.state()
    done = lab.doctor("fix", "--dry-run")
    assert done.returncode == 1
    assert f"uv pip install --python {lab.python} base==1.1.5" in done.stdout
    assert "envdoctor/repairs" not in done.stdout
    done = lab.doctor("fix")
    assert (done.returncode, "pass --yes" in done.stdout) == (1, True)
    assert scenario.state() == original
    assert "No repair" in scenario.undo()


def test_pip_installs_where_pip_did_and_downloads_once(scenario, lab):
    scenario.hidden_conflict()
    assert lab.run(lab.python, "-m", "ensurepip").returncode == 0
    for installer in lab.site.glob("*.dist-info/INSTALLER"):
        write(installer, "pip\n")
    lab.variables["UV_DEFAULT_INDEX"] = f"{scenario.url}/not-pips"
    original = scenario.state()
    assert scenario.changes() == ["replace base 1.1.5"]
    assert (lab.site / "base-1.1.5.dist-info/INSTALLER").read_text() == "pip\n"
    assert lab.run("base-tool").returncode == 0
    scenario.undo()
    assert scenario.state() == original


def test_a_cure_that_breaks_something_else_gives_way_to_the_next(scenario):
    scenario.hidden_conflict()
    scenario.publish("modern", "1.0", {"modern.py": "from base import new\n"}, requires=["base"])
    scenario.publish("app", "2.0", {"app/__init__.py": "from base import new\n"}, "2022-03-01")
    scenario.install("modern")
    report = scenario.fix("--yes")
    assert [c["new"] for step in report["actions"] for c in step["changes"]] == ["2.0"]
    assert report["rejected"][0]["why"] == "it breaks modern"
    assert scenario.imports("app, modern")


def test_a_failure_with_no_known_cause_is_tried_with_a_later_release(scenario):
    scenario.publish("odd", "1.0", {"odd.py": "1 / 0"})
    scenario.publish("odd", "1.1", {"odd.py": ""})
    scenario.publish("odd", "2.0", {"odd.py": ""})
    scenario.install("odd==1.0")
    assert scenario.changes() == ["replace odd 1.1"]
    assert scenario.imports("odd")


def test_a_lower_bound_is_met_without_leaping_past_the_packages_own_time(scenario):
    scenario.hidden_conflict()
    scenario.publish_base("3.0", "2024-01-01", ["new"])
    scenario.publish(
        "app", "2.0", {"app.py": "from base import new"}, "2022-03-01", requires=["base>=2"]
    )
    scenario.install("app==2.0", "base==1.1")
    assert scenario.changes() == ["replace base 2.0"]


def test_a_dependant_moves_along_when_its_metadata_demands(scenario):
    scenario.hidden_conflict()
    scenario.publish("plugin", "1.0", {"plugin.py": ""}, requires=["base"])
    scenario.publish("plugin", "2.0", {"plugin.py": ""}, requires=["base>=2"])
    scenario.install("plugin")
    assert scenario.changes() == ["replace base 1.1.5", "replace plugin 1.0"]


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("requirements.txt", "Base == 2.0\r\n".encode("utf-16")),
        ("pyproject.toml", b'[project]\nname = "mine"\ndependencies = ["base>=2"]\n'),
    ],
)
def test_the_projects_own_pin_holds(scenario, lab, name, contents):
    scenario.hidden_conflict()
    write(lab.work / name, contents)
    original = scenario.state()
    report = scenario.fix("--yes", status=1)
    assert f"{name} asks for base" in report["rejected"][0]["why"]
    assert scenario.state() == original


def test_a_cause_behind_another_is_cured_in_the_same_repair(scenario, lab):
    scenario.hidden_conflict()
    source = {"top.py": "import helper\nfrom base import old\n"}
    scenario.publish("top", "1.0", source, "2020-06-01", requires=["helper", "base"])
    scenario.publish("helper", "1.0", {"helper.py": ""})
    lab.uv("pip", "uninstall", "--python", lab.python, "app")
    scenario.install("top")
    original = scenario.state()
    assert scenario.changes() == ["install helper 1.0", "replace base 1.1.5"]
    scenario.undo()
    assert scenario.state() == original


def test_a_package_that_has_to_move_twice_is_shown_moving_once(scenario):
    scenario.hidden_conflict()
    scenario.publish_base("0.9", "2018-01-01", ["old", "older"])
    source = {"app.py": "from base import old\nfrom base import older\n"}
    scenario.publish("app", "1.1", source, "2020-06-01", requires=["base"])
    scenario.install("app==1.1")
    [step] = scenario.fix("--yes")["actions"]
    assert [(each["old"], each["new"]) for each in step["changes"]] == [("2.0", "0.9")]


def test_what_a_cure_uncovers_is_no_reason_to_move_a_framework(scenario):
    scenario.hidden_conflict()
    scenario.install("base==1.1")
    framework = {"aesara/__init__.py": "import helper\nfrom base import never\n"}
    scenario.publish("aesara", "2.0", framework, "2020-06-01", requires=["helper", "base"])
    scenario.publish("aesara", "2.1", {"aesara/__init__.py": ""}, "2021-06-01")
    scenario.publish("helper", "1.0", {"helper.py": ""})
    scenario.install("aesara==2.0")
    assert scenario.changes("--only", "conflict.missing", status=1) == []


def test_a_patched_package_that_is_not_at_fault_stays(scenario, lab):
    scenario.hidden_conflict()
    patched = lab.site / "base/__init__.py"
    write(patched, patched.read_text().replace("new = 1", "new = 7"))
    original = scenario.state()
    assert "is not at fault" in scenario.fix("--yes", status=1)["rejected"][0]["why"]
    assert scenario.state() == original


def damaged_from_a_file(scenario, lab, summary, part="x = 1\n"):
    files = {"tool/__init__.py": "from . import part\n", "tool/part.py": "x = 1\n"}
    scenario.publish("tool", "1.0", files)
    files["tool/part.py"] = part
    lab.install(
        build_wheel(lab.root / "mine", "tool", "1.0", files, metadata=summary), "--no-cache"
    )
    (lab.site / "tool/part.py").unlink()


def test_a_package_from_a_file_is_installed_again_from_that_file(scenario, lab):
    damaged_from_a_file(scenario, lab, "Summary: Our lab's tool\n")
    assert scenario.changes() == ["reinstall tool 1.0"]
    assert "Our lab's tool" in (lab.site / "tool-1.0.dist-info/METADATA").read_text()
    assert scenario.downloads == []


@pytest.mark.parametrize("origin_recorded", [True, False])
def test_a_private_package_is_not_swapped_for_a_public_namesake(scenario, lab, origin_recorded):
    damaged_from_a_file(scenario, lab, "Summary: Our lab's tool\n")
    shutil.rmtree(lab.root / "mine")
    if not origin_recorded:  # as after an install with --find-links
        (lab.site / "tool-1.0.dist-info/direct_url.json").unlink()
    original = scenario.state()
    assert scenario.changes(status=1) == []
    assert scenario.state() == original


def test_a_namesake_that_describes_itself_alike_is_known_by_its_code(scenario, lab):
    damaged_from_a_file(scenario, lab, "Summary: The public tool\n", part="x = 'ours'\n")
    (lab.site / "tool-1.0.dist-info/direct_url.json").unlink()
    assert "holds other code" in scenario.fix("--yes", status=1)["rejected"][0]["why"]


def test_a_lost_file_is_replaced_by_the_same_project_and_its_backup_kept(scenario, lab):
    damaged_from_a_file(scenario, lab, "Summary: The public tool\n")
    shutil.rmtree(lab.root / "mine")
    [step] = scenario.fix("--yes")["actions"]
    assert "was installed from file://" in step["changes"][0]["irreplaceable"]
    assert "Repair 1 is kept" in scenario.undo("--prune")


def test_a_file_damaged_in_the_cache_too_is_downloaded_again(scenario, lab):
    files = {"tool/__init__.py": "from .part import x\n", "tool/part.py": "x = 1\n"}
    scenario.publish("tool", "1.0", files)
    lab.variables["UV_LINK_MODE"] = "hardlink"
    scenario.install("tool")
    os.truncate(lab.site / "tool/part.py", 0)
    assert scenario.changes() == ["reinstall tool 1.0"]
    assert scenario.imports("tool")


def test_records_and_links_lead_no_change_outside(scenario, lab):
    scenario.hidden_conflict()
    outside = write(lab.root / "outside/precious.txt", "mine").parent
    shutil.move(lab.site / "base", outside / "base")
    (lab.site / "base").symlink_to(outside / "base")
    (lab.site / "door").symlink_to(outside)
    record = lab.site / "base-2.0.dist-info/RECORD"
    lines = (f"{outside}/precious.txt", "../../../../outside/precious.txt", "door/precious.txt")
    write(record, record.read_text() + "".join(f"{line},,\n" for line in lines))
    original, untouched = scenario.state(), fingerprint(outside)
    assert scenario.changes() == ["replace base 1.1.5"]
    assert fingerprint(outside) == untouched
    scenario.undo()
    assert (scenario.state(), fingerprint(outside)) == (original, untouched)


def test_a_checkout_is_not_replaced_for_anothers_sake_and_removal_only_unlinks_it(scenario, lab):
    scenario.publish("base", "2.0", {"base/__init__.py": "new = 1\n"})
    scenario.publish("app", "1.0", {"app.py": "from base import new\n"}, requires=["base>=2"])
    scenario.install("app")
    checkout = lab.prefix / "src/base"
    write(checkout / "base/__init__.py", "")
    write(
        checkout / "base.egg-info/PKG-INFO", "Name: base\nVersion: 1.0\nSummary: The public base\n"
    )
    write(lab.site / "base.egg-link", f"{checkout}\n.")
    write(lab.site / "easy-install.pth", f"{checkout}\n")
    files = fingerprint(checkout)
    assert "is a checkout" in scenario.fix("--yes", status=1)["rejected"][0]["why"]
    metadata = str(checkout / "base.egg-info")
    base = Distribution("base", "1.0", str(checkout), metadata, editable=True, has_record=False)
    site_packages.unlink_checkout(str(lab.prefix), str(lab.site.relative_to(lab.prefix)), "base")
    site_packages.remove_distributions(str(lab.prefix), [(base, "all")], [])
    assert not scenario.imports("base")
    assert fingerprint(checkout) == files


def test_a_users_data_in_a_package_survives_its_replacement(scenario, lab):
    scenario.hidden_conflict()
    weights = write(lab.site / "base/models/weights.bin", "downloaded once")
    scenario.changes()
    assert weights.read_text() == "downloaded once"


def test_what_only_the_user_can_do_is_printed_and_left(scenario, lab):
    scenario.publish("app", "1.0", {"app.py": "import random\nrandom.choice([1])\n"})
    scenario.install("app")
    own = write(lab.work / "random.py", "")
    done = lab.doctor("fix", "--yes")
    assert (done.returncode, own.exists()) == (1, True)
    assert f"mv {own}" in done.stdout.replace("-i ", "").replace("-n ", "")


def test_a_venv_moved_to_a_place_with_a_space_gets_working_scripts(scenario, lab):
    scenario.publish_base("1.0", "2020-01-01", [])
    scenario.install("base")
    lab.prefix = lab.prefix.rename(lab.root / "new place")
    lab.python = str(lab.prefix / "bin/python")
    original = scenario.state()
    assert scenario.changes() == ["rebuild the venv's scripts"]
    assert lab.run("base-tool").stdout == f"{lab.site}/base/__init__.py\n"
    activated = lab.run("bash", "-c", '. "$0/bin/activate" && echo "$VIRTUAL_ENV"', lab.prefix)
    assert activated.stdout == f"{lab.prefix}\n"
    scenario.undo()
    assert scenario.state() == original


def lose_interpreter(lab):
    (lab.prefix / "bin/python").unlink()
    (lab.prefix / "bin/python").symlink_to(lab.root / "gone/bin/python3")
    write(
        lab.prefix / "pyvenv.cfg",
        (lab.prefix / "pyvenv.cfg").read_text().replace("home = ", "home = /gone"),
    )


def offer(lab, python, name):
    (lab.root / "tools").mkdir()
    (lab.root / "tools" / name).symlink_to(python)
    lab.variables["PATH"] = f"{lab.prefix}/bin:{lab.root}/tools"
    lab.variables["PYENV_ROOT"] = lab.variables["UV_PYTHON_INSTALL_DIR"] = lab.root / "none"


def test_a_venv_whose_interpreter_is_gone_keeps_its_packages(scenario, lab):
    scenario.publish_base("1.0", "2020-01-01", [])
    scenario.install("base")
    lose_interpreter(lab)
    offer(lab, sys._base_executable, "python{}.{}".format(*sys.version_info))
    original = scenario.state()
    assert [change.split()[0] for change in scenario.changes()] == ["rebuild"]
    assert lab.run("base-tool").returncode == 0
    scenario.undo()
    assert scenario.state() == original


def test_a_venv_whose_release_of_python_is_gone_is_carried_over(scenario, lab):
    other = find_python("3.13" if sys.version_info[:2] != (3, 13) else "3.12")
    scenario.publish_base("1.0", "2020-01-01", [])
    scenario.install("base")
    lose_interpreter(lab)
    offer(lab, other, "python3")
    original = scenario.state()
    assert scenario.changes()[1:] == ["reinstall base 1.0"]
    assert lab.run("base-tool").returncode == 0
    scenario.undo()
    assert scenario.state() == original


def test_a_plan_from_a_snapshot_says_that_it_was_not_rehearsed(scenario, lab):
    scenario.hidden_conflict()
    lab.doctor("snapshot", "-o", "saved.json")
    original = scenario.state()
    [step] = scenario.fix("--yes", "--from", "saved.json", status=1)["actions"]
    assert step["commands"]
    assert (step["rehearsed"], scenario.state()) == (False, original)


@pytest.mark.parametrize(("is_private", "status"), [(False, 0), (True, 1)])
def test_a_project_under_new_maintainers_is_still_the_same(scenario, lab, is_private, status):
    def publish(version, code, summary):
        scenario.publish("cold", version, {"cold.py": code}, metadata=f"Summary: {summary}\n")

    publish("1.0", "from collections import Mapping", "Mine" if is_private else "By its founder")
    scenario.install("cold")
    publish("1.0", "from collections import Mapping", "By its founder")
    publish("2.0", "from collections.abc import Mapping", "By its heir")
    report = scenario.fix("--yes", status=status)
    assert ("another project" in str(report["rejected"])) == is_private

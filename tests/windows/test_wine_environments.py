"""Finding and activating an environment on Windows."""

from support.patients import findings, write
from windows.wine import UNDER_WINE, dos

pytestmark = UNDER_WINE


def test_a_conda_environment_is_examined_after_its_batch_files(make_lab):
    lab = make_lab("conda", name="my env")
    write(lab.site / "needy.py", "import os\nassert os.environ['LAB_HOME'].endswith('my env')\n")
    write(
        lab.site / "needy-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: needy\nVersion: 1\n"
    )
    write(lab.site / "needy-1.dist-info/RECORD", "needy.py,,\n")
    assert findings(lab.report("check"))

    write(lab.prefix / "etc/conda/activate.d/lab.bat", '@set "LAB_HOME=%CONDA_PREFIX%"\r\n')

    assert not findings(lab.report("check"))


def test_a_projects_venv_is_found(make_lab):
    lab = make_lab(name="work/.venv")
    command = [lab.wine.doctor / "Scripts/python.exe", "-m", "envdoctor", "which", "os"]
    done = lab.wine.run(*command, variables=lab.variables, cwd=lab.work)
    assert done.stdout.startswith(dos(lab.python)), done.stdout + done.stderr

import pytest
from hypothesis import HealthCheck, settings
from support import warm_start
from support.patients import Lab
from support.reported_ids import ReportedIds
from support.strict_skips import StrictSkips

# The same examples on every run, and no verdict that depends on the machine's speed.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# Tests with these run installers or many hosts.
SLOW_FIXTURES = {"scenario", "online", "prepare", "cluster"}


def pytest_addoption(parser):
    for flag, meaning in {
        "--slow": "also run the slow tests, as CI does",
        "--heavy": "also run the slow tests and the heavy ones",
        "--cold": "start each command afresh, and not as a fork of one that has its imports",
        "--strict-skips": "fail a test that is skipped for a reason that CI does not allow",
    }.items():
        parser.addoption(flag, action="store_true", help=meaning)
    parser.addoption("--reported-ids", metavar="FILE", help="add the finding ids that tests meet")


def pytest_configure(config):
    if config.getoption("--cold"):
        warm_start.enabled = False
    if config.getoption("--strict-skips"):
        config.pluginmanager.register(StrictSkips())
    if path := config.getoption("--reported-ids"):
        config.pluginmanager.register(ReportedIds(path))


def pytest_collection_modifyitems(config, items):
    left_out = _tiers_left_out(config)
    kept, others = [], []
    for item in items:
        if _is_slow_by_nature(item) and not item.get_closest_marker("sample"):
            item.add_marker(pytest.mark.slow)
        (others if any(map(item.get_closest_marker, left_out)) else kept).append(item)
    items[:] = _covering_with_the_core(kept) if config.getoption("cov_source", None) else kept
    config.hook.pytest_deselected(items=others)


def _covering_with_the_core(items):
    """Only the core's own tests count. They go first, so that what they import is seen to load."""
    core = [item for item in items if item.get_closest_marker("core")]
    others = [item for item in items if not item.get_closest_marker("core")]
    for item in others:
        item.add_marker(pytest.mark.no_cover)
    return core + others


def _is_slow_by_nature(item):
    return item.get_closest_marker("network") or SLOW_FIXTURES.intersection(item.fixturenames)


def _tiers_left_out(config):
    """Whoever names a file or a folder gets its slow tests too."""
    if config.getoption("--heavy"):
        return []
    if config.getoption("--slow") or config.getoption("file_or_dir"):
        return ["heavy"]
    return ["slow", "heavy"]


@pytest.fixture
def lab(tmp_path):
    """A real, empty venv with its own home and working directory."""
    return Lab(tmp_path)


@pytest.fixture(autouse=True)
def _core_tests_start_no_process(request, monkeypatch):
    def refuse(*_, **__):
        pytest.fail("a test of the core started a process")

    if request.node.get_closest_marker("core"):
        monkeypatch.setattr("subprocess.Popen.__init__", refuse)
        monkeypatch.setattr("os.fork", refuse, raising=False)

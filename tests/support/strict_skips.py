"""A pytest plugin, on with --strict-skips: a test that skips for an unlisted reason fails.

Tests skip where a tool is absent. CI installs the tools, and must notice when it has lost one.
"""

import pytest

# Each reason, word for word, and why CI cannot remove it.
ALLOWED = {
    "no NVIDIA GPU on this machine": "CI has no card; the acceptance runs these",
    "no CUDA toolkit": "it takes gigabytes, so CI uses only one that the machine has",
    "cannot make a control group": "a container's /sys/fs/cgroup is often read-only",
    "no memory controller, or swap would take the excess": "the kernel's set-up is the host's",
}


class StrictSkips:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self):
        return _judged((yield))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self):
        return _judged((yield))


def _judged(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason not in ALLOWED:
            report.outcome = "failed"
            report.longrepr = f"Skipped for a reason that {__name__} does not allow: {reason}"
    return report

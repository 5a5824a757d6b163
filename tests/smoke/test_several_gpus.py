"""The all-reduce: how its ranks are judged, and the whole of it over real gloo processes."""

import time
from pathlib import Path

import pytest
from support.frameworks import framework_lab
from support.patients import write

from envdoctor.collect.children import Children
from envdoctor.collect.environments.patient import locate
from envdoctor.model.gpu import GpuFacts, Interconnect
from envdoctor.model.smoke import Status
from envdoctor.smoke.all_reduce import Group, Rank, all_reduce, verdict
from envdoctor.smoke.choices import Choices
from envdoctor.smoke.multi_device import all_reduce_cause
from envdoctor.smoke.tester import DeviceTester, Machine

TIMED = pytest.mark.heavy  # ranks must import PyTorch within the limit, which needs an idle machine
DONE = Rank("adding", 3, finished=True)
LOST = Rank("adding", 2, error="RuntimeError: Connection closed by peer")
# Runs before PyTorch's own all_reduce, in the rank and under the condition that FAULT names.
FAULTS = """
import os, time
import torch.distributed as distributed
real = distributed.all_reduce

def all_reduce(values):
    fault = os.environ.get("FAULT") if distributed.get_rank() == 1 else None
    if fault == "hang" or (fault == "p2p" and "NCCL_P2P_DISABLE" not in os.environ):
        while True:
            pass
    if fault == "crash":
        os.abort()
    real(values)
    if fault == "wrong":
        values[7] += 1

distributed.all_reduce = all_reduce
"""


@pytest.mark.parametrize(
    ("ranks", "status", "told"),
    [
        ([DONE, DONE], Status.PASS, ""),
        ([DONE, Rank("adding", 3, wrong="1 is wrong")], Status.FAIL, "on rank 1, 1 is wrong"),
        ([LOST, Rank("joining", 1, hung=True)], Status.FAIL, "rank 1 gave no answer within 9 s"),
        ([LOST, Rank("adding", 2, hung=True)], Status.FAIL, "every rank gave no answer"),
        ([LOST, Rank("adding", 2, error="SIGSEGV")], Status.FAIL, "rank 1 failed, adding: SIGSEGV"),
        ([Rank(), Rank(unsupported="no nccl")], Status.SKIP, "no nccl"),
        ([Rank(), Rank()], Status.FAIL, "the ranks never met"),
    ],
)
def test_the_first_fault_is_told(ranks, status, told):
    found, detail, timed_out = verdict(ranks, 9)
    assert timed_out == ("gave no answer" in detail)
    assert (found, detail[: len(told)]) == (status, told)


@pytest.mark.network
class TestRealGloo:
    LIMIT = 12

    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls, tmp_path_factory):
        lab = framework_lab(tmp_path_factory, "torch")
        write(lab.site / "faults.py", FAULTS)
        write(lab.site / "zz.pth", "import os; os.environ.get('FAULT') and __import__('faults')")
        return lab

    def children(self, lab, **variables):
        return Children(locate(lab.python, lab.environ() | variables, str(lab.work)))

    def test_the_command(self, lab):
        done = lab.doctor("smoke", "-f", "torch", "-d", "cpu", "--dtype", "fp32", "--all-reduce")
        assert done.returncode == 0
        assert "✓ all-reduce" in done.stdout

    @pytest.mark.parametrize(
        ("fault", "told"),
        [
            ("wrong", "on rank 1, 1 of 1024 sums are wrong, such as 49 for 48"),
            pytest.param("hang", "gave no answer within 12 s, adding 1024 values", marks=TIMED),
            ("crash", "rank 1 failed, adding 1024 values: the process was ended by SIGABRT"),
        ],
    )
    def test_a_rank_at_fault(self, lab, fault, told):
        limit = self.LIMIT if fault == "hang" else 120
        with self.children(lab, FAULT=fault) as children:
            (result,) = all_reduce(children, Group("torch", ("cpu",) * 3, "gloo"), limit)
            met = max(path.stat().st_mtime for path in Path(children.scratch).glob("*/ready-*"))
        assert time.time() - met < limit + 5
        assert result.status is Status.FAIL
        assert told in result.detail

    @TIMED
    def test_the_retry_proves_peer_to_peer(self, lab):
        """gloo stands in for NCCL; all else is as on two cards."""
        group = Group("torch", ("cuda:0", "cuda:1"), "gloo")
        facts = GpuFacts(interconnect=Interconnect("translating", ("0000:17:00.0",), True))
        with self.children(lab, FAULT="p2p") as children:
            tester = DeviceTester(children, Machine(), Choices(), self.LIMIT, lambda text: None)
            failure = all_reduce(children, group, self.LIMIT)[0]
            finding = all_reduce_cause(tester, group, failure, facts)
        assert (finding.id, finding.subjects) == ("smoke.peer-to-peer", ("gpu", "NCCL_P2P_DISABLE"))
        assert "hangs on cuda:0 and cuda:1" in finding.summary
        assert "iommu=pt" in finding.fix.summary
        assert "0000:17:00.0" in finding.evidence[2].text

"""Remote workers, against servers in a network namespace."""

import json
import sys

import pytest
from hypothesis import given, settings
from support.frameworks import offline
from support.fuzzing import corrupted
from support.patients import DOCTOR, the_error, write
from tpu import servers
from tpu.hosts import WITH_SERVERS, reach, report_of, verdicts

from envdoctor.collect.tpu import addresses
from envdoctor.collect.tpu.grpc import interpret
from envdoctor.collect.tpu.reach import proxy_for


def at(port):
    return f"127.0.0.1:{port}"


def test_each_kind_of_port_gets_its_own_finding(lab):
    expected = {
        at(servers.CLOSED): ("tpu.refused", "error"),
        at(servers.SILENT): ("tpu.silent", "error"),
        at(servers.WEB): ("tpu.not-grpc", "error"),
        at(servers.SSH): ("tpu.not-grpc", "error"),
        at(servers.FULL): ("tpu.dropped", "error"),
        f"{servers.UNROUTED}:8470": ("tpu.no-route", "error"),
        "worker.invalid:8470": ("tpu.unresolved", "error"),
        at(servers.OTHER_GRPC): ("tpu.not-worker", "warning"),
        at(servers.DRIP): ("tpu.not-worker", "warning"),
        at(servers.CPU): ("tpu.worker-without-tpu", "warning"),
        at(servers.TPU): ("tpu.reachable", "info"),
    }
    report = reach(lab, "--address", ",".join(expected))
    found = {s: (f["id"], f["severity"]) for f in report["findings"] for s in f["subjects"][1:]}
    assert (found, report["status"]) == (expected, 1)
    assert "HTTP/1" in json.dumps(report)
    assert "SSH-2.0" in json.dumps(report)
    assert report["workers"][-1]["devices"] == ["CPU:0", "TPU:0", "TPU:1"]


def test_workers_are_tried_together(lab):
    """One after another, the last would be tried with no time left."""
    silent = [f"grpc://127.0.0.{n}:{servers.SILENT}" for n in range(1, 65)]
    lab.variables["KUBE_GOOGLE_CLOUD_TPU_ENDPOINTS"] = ",".join([*silent, at(servers.TPU)])
    report = reach(lab)
    assert [worker["answer"] for worker in report["workers"]] == ["silent"] * 64 + ["worker"]
    assert "64 of the 65" in the_error(report)["summary"]


def test_check_includes_it(lab):
    lab.variables["TPU_NAME"] = f"grpc://{at(servers.CLOSED)}"
    error = the_error(report_of(offline(lab, DOCTOR, "check", "--json")))
    assert (error["id"], error["subjects"][:2]) == ("tpu.refused", ["tpu", "TPU_NAME"])
    offline(lab, DOCTOR, "snapshot", "-o", "saved.json")
    assert the_error(lab.check("--from", "saved.json")) == error


def test_a_proxy_in_the_way_is_named_and_its_cure_works(lab):
    lab.variables |= {
        "COLAB_TPU_ADDR": at(servers.TPU),
        "https_proxy": f"http://me:hunter2hunter2@{at(servers.WALL)}",
        "no_proxy": "example.invalid",
    }
    report = reach(lab)
    error = the_error(report)
    assert (error["id"], error["subjects"][0]) == ("tpu.proxy", "https_proxy")
    assert "403" in error["evidence"][0]["text"]
    assert "hunter2" not in json.dumps(report)
    assert error["fix"]["commands"] == ["export no_proxy=example.invalid,127.0.0.1"]
    lab.variables["no_proxy"] = "example.invalid,127.0.0.1"
    assert verdicts(reach(lab)) == {"tpu.reachable": "info"}


def test_a_proxy_that_leads_to_the_worker_is_no_fault(lab):
    lab.variables["grpc_proxy"] = f"http://{at(servers.PROXY)}"
    report = reach(lab, "--address", f"{servers.UNROUTED}:{servers.TPU}")
    assert verdicts(report) == {"tpu.reachable": "info"}


def test_an_idle_slice_is_well_and_a_lost_host_is_not(lab):
    lab.variables |= {"TPU_WORKER_HOSTNAMES": "127.0.0.1,127.0.0.2", "TPU_WORKER_ID": "1"}
    assert verdicts(reach(lab)) == {"tpu.reachable": "info"}
    lab.variables |= {"TPU_WORKER_HOSTNAMES": "127.0.0.1,lost.invalid", "TPU_WORKER_ID": "2"}
    assert verdicts(reach(lab)) == {
        "tpu.unresolved": "error",
        "tpu.worker-id": "error",
        "tpu.reachable": "info",
    }


def test_a_name_is_skipped_and_an_empty_address_is_an_error(lab):
    lab.variables["TPU_NAME"] = "my-tpu"
    report = reach(lab)
    assert (report["findings"], report["skipped"][0]["what"]) == ([], "the TPU named my-tpu")
    lab.variables["TPU_NAME"] = "grpc://"
    assert verdicts(reach(lab)) == {"tpu.bad-address": "error"}
    done = offline(lab, DOCTOR, "tpu", "check", "--address", "grpc://")
    assert (done.returncode, "COLAB_TPU_ADDR" in done.stderr) == (2, True)


SURVEY = """
import sys
from envdoctor.collect.environments.patient import locate
from envdoctor.report.screen import print_json
from envdoctor.tpu.check import check_tpu
facts, verdict = check_tpu(locate(), (), 1, sys.argv[1])
print_json({"metadata": facts.metadata, **vars(verdict)})
"""


def survey(host, google=True, **variables):
    log = write(host.lab.root / "metadata.log", "")
    write(host.root / "sys/class/dmi/id/product_name", "Google Compute Engine" if google else "PC")
    host.lab.variables = {
        "METADATA_LOG": log,
        "TPU_SKIP_MDS_QUERY": "",
        "GCE_METADATA_HOST": at(servers.METADATA),
        "HTTP_PROXY": f"http://{at(servers.WALL)}",
        **variables,
    }
    done = offline(host.lab, *WITH_SERVERS, sys.executable, "-c", SURVEY, host.root)
    return report_of(done), log.read_text().splitlines()


def test_metadata_gives_the_slice_and_never_goes_through_a_proxy(host):
    host.plug("0x005e", node="accel{}")
    report, asked = survey(host)
    assert asked[0] == "/computeMetadata/v1/instance/attributes/accelerator-type Google"
    assert report["metadata"]["accelerator-type"] == "v4-16"
    assert verdicts(report) == {"tpu.no-route": "error", "tpu.reachable": "info"}
    assert survey(host, GCE_METADATA_HOST="", GCE_METADATA_IP=at(servers.METADATA))[1] == asked
    report, _ = survey(host, GCE_METADATA_HOST=at(servers.SILENT))
    assert verdicts(report) == {"tpu.metadata": "warning"}


def test_metadata_is_left_alone_without_both_signs_or_when_told(host):
    assert survey(host)[1] == []
    host.plug()
    assert survey(host, google=False)[1] == []
    assert survey(host, TPU_SKIP_MDS_QUERY="1")[1] == []


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"TPU_NAME": " GRPC://a:1/, grpc://[::1] "}, ["a:1", "[::1]:8470"]),
        ({"TPU_NAME": "grpc://a:8470", "COLAB_TPU_ADDR": "a"}, ["a:8470"]),
        ({"XRT_TPU_CONFIG": "tpu_worker;0;a:1|tpu_worker;1;b:2"}, ["a:1", "b:2"]),
        ({"XRT_TPU_CONFIG": "localservice;0;localhost:51011", "TPU_NAME": "local"}, []),
        ({"TPU_CONFIG": '{"tpu_node_name": "grpc://a:1"}'}, ["a:1"]),
        ({"TPU_CONFIG": "[" * 100_000, "TPU_WORKER_HOSTNAMES": "localhost"}, []),
        ({"TPU_PROCESS_ADDRESSES": "a:1,b:2", "TPU_WORKER_HOSTNAMES": "c,d"}, ["a:1", "b:2"]),
    ],
)
def test_addresses_are_read_from_the_variables(variables, expected):
    assert [endpoint.address for endpoint in addresses.configured(variables, {})] == expected


@pytest.mark.parametrize(
    "text", ["", "8470", "10.0.2:1", "a:0", "a:65536", "a b:1", "http://a:1", "a..b", "é:1", "a:b"]
)
def test_what_is_no_address_is_never_dialled(text):
    assert addresses.parse(text, "").host == ""


@pytest.mark.parametrize(
    ("host", "exempt", "proxied"),
    [
        ("10.0.0.2", "10.0.0.0/8", False),
        ("10.0.0.2", "localhost, 10.0.0.20", True),
        ("w.Lab.invalid", ".lab.invalid", False),
        ("wlab.invalid", "lab.invalid", True),
    ],
)
def test_exemptions_from_a_proxy(host, exempt, proxied):
    assert bool(proxy_for(host, {"http_proxy": "http://p", "no_proxy": exempt})) == proxied


@settings(max_examples=300)
@given(corrupted(servers.status_reply(b"TPU:0"), 2, cut=True))
def test_any_reply_is_read_without_a_crash(reply):
    answer, _, devices = interpret(reply, "ended")
    assert (answer == "worker") == bool(devices)


def test_a_whole_reply_lists_its_devices():
    assert interpret(servers.status_reply(b"TPU:0"), "") == ("worker", "", ("TPU:0",))

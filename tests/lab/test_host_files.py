"""Host files of MPI and Ansible, and what ssh is asked because of them."""

import getpass
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.fuzzing import assert_read_or_refused, spliced
from support.patients import write

from envdoctor.base.errors import DoctorError
from envdoctor.lab.fleet.hosts import read_hosts

INI = """\
; the lab
head.lab:2200
[gpu]
gpu[08:10:2]
trainer ansible_host=10.0.0.7 ansible_user=bo note="two words"  # new
[cpu]
cpu-[a:b] ansible_host="{{ inventory_hostname }}.lab"
[lab:children]
gpu
cpu
[gpu:vars]
ansible_port = 2222
[lab:vars]
ansible_port=22
ansible_user='cy'
[all:vars]
ansible_user=ann
"""
YAML = """\
all:
  vars: {ansible_user: ann}
  hosts:
    head.lab:2200:
  children:
    lab:
      vars:
        ansible_port: 22
        ansible_user: cy
        ansible_password: !vault abc
      children:
        gpu:
          vars: {ansible_port: 2222}
          hosts:
            gpu[08:10:2]:
            trainer: {ansible_host: 10.0.0.7, ansible_user: bo}
        cpu:
          hosts:
            cpu-[a:b]: {ansible_host: "{{ inventory_hostname }}.lab"}
"""
LOGINS = {
    "head.lab": "-l ann -p 2200 head.lab",
    "gpu08": "-l cy -p 2222 gpu08",
    "gpu10": "-l cy -p 2222 gpu10",
    "trainer": "-l bo -p 2222 10.0.0.7",
    "cpu-a": "-l cy -p 22 cpu-a.lab",
    "cpu-b": "-l cy -p 22 cpu-b.lab",
}


@pytest.fixture
def read(tmp_path):
    def logins(text):
        hosts = read_hosts([], [str(write(tmp_path / "hosts", text))])
        return {name: " ".join([*each.options, each.address]) for name, each in hosts.items()}

    return logins


@pytest.mark.parametrize("text", [INI, YAML], ids=["ini", "yaml"])
def test_an_inventory_gives_each_host_its_login(read, text):
    assert read(text) == LOGINS
    assert read(text.replace("\n", "\r\n").encode("utf-16")) == LOGINS


def test_variables_beside_an_inventory_count(read, tmp_path):
    write(tmp_path / "group_vars/all/main.yml", "ansible_user: di")
    write(tmp_path / "group_vars/all/vault.yml", "$ANSIBLE_VAULT;1.1;AES256\n6162")
    write(tmp_path / "host_vars/gpu08.yml", "ansible_ssh_common_args: -o ProxyJump=ann@gate")
    logins = read(INI)
    assert logins["gpu08"] == "-l di -p 2222 -J ann@gate gpu08"
    assert logins["trainer"] == LOGINS["trainer"]


@pytest.mark.parametrize(
    "text",
    [
        "a1:4\na2:4\na1:4",
        "a1 slots=4 max_slots=8\na2 slots = 4",
        "a1:2:ifhn=a1-ib\na2:2 binding=user:0,1",
        "a1 4\na2 4",
        "a1 4 all.q@a1 UNDEFINED\na2 4 all.q@a2 UNDEFINED",
        "a1:4,a2:4",
        "a[1-2]:4",
    ],
)
def test_slots_are_no_hosts_or_ports(read, text):
    assert read(text) == {"a1": "a1", "a2": "a2"}


def test_ports_users_and_ipv6(read):
    assert read("a:2222\nb port=23 user=Ann\nfd00::1") == {
        "a": "-p 2222 a",
        "b": "-l Ann -p 23 b",
        "fd00::1": "fd00::1",
    }
    assert read("[g]\n[fd00::1]:23") == {"fd00::1": "-p 23 fd00::1"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a ansible_host=-oPort=1", "not the name of a host"),
        ("a ansible_port=ssh", "not the number of a port"),
        ("a ansible_user='{{ lookup(1) }}'", "only Ansible can work out ansible_user"),
        ("a ansible_ssh_common_args='-o ProxyCommand=true'", "move its ProxyCommand"),
        ("a ansible_password=two words", "line 1: write a host and then"),
        ("a[1:999999999999]", "the limit"),
        ("a[1:200]b[1:200]", "the limit"),
        ("Host a\n  HostName b", "give it as --ssh-config"),
        ("10.0.0.1\ta a.lab", "as in /etc/hosts"),
        ("a[3:1]", "ends before it begins"),
        ("[a:children]\nb\n[b:children]\na", "among its own children"),
        ("[a:var]\nx=1", "not in :var"),
        ("all:\n  hosts:\n    - a", "not as a list"),
        ("all:\n  host:\n    a:", "must stand under hosts"),
        ("all:\n  hosts: [\n", "line 3: this is not YAML"),
    ],
)
def test_a_wrong_inventory_is_refused(read, text, expected):
    with pytest.raises(DoctorError, match=expected):
        read(text)


@pytest.mark.parametrize("text", [INI, YAML], ids=["ini", "yaml"])
def test_a_damaged_inventory_is_read_or_refused(read, text):
    def gives_no_option_as_a_host(damaged):
        assert not [each for each in read(damaged).values() if each.split()[-1].startswith("-")]

    texts = spliced(text, "[]:=\n'-{*& \0", longest_cut=2)
    assert_read_or_refused(texts, gives_no_option_as_a_host, DoctorError)


def test_an_inventory_is_reached_from_an_ssh_before_7_6(cluster, tmp_path, monkeypatch):
    cluster.add("real")
    cluster.start()
    port = re.search(r"Port (\d+)", cluster.config.read_text())[1]
    refusal = "command-line: line 0: Bad configuration option: remotecommand"
    old = f'#!/bin/sh\ncase "$*" in *RemoteCommand*) echo "{refusal}" >&2; exit 255;; esac\n'
    write(tmp_path / "old/ssh", f'{old}exec {shutil.which("ssh")} "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'old'}:{os.environ['PATH']}")
    text = f"trainer ansible_host=elsewhere ansible_port={port} ansible_user={getpass.getuser()}\n"
    hosts = write(tmp_path / "hosts", f"{text}here ansible_connection=local\n")
    report = cluster.report("check", "--quick", "--hostfile", hosts)
    assert [name for name, host in report["hosts"].items() if host["facts"]] == ["trainer", "here"]


def test_the_slurm_recipe_drains_the_node_by_slurms_name_for_it(tmp_path):
    page = (Path(__file__).parents[2] / "docs/fleet.md").read_text(encoding="utf-8")
    recipe = re.search(r"```sh\n(#!/bin/sh\n.*?)```", page, re.S)[1]
    stand_ins = 'timeout() { return 1; }\nscontrol() { echo "$@"; }\n'
    done = subprocess.run(
        ["/bin/sh", "-c", stand_ins + recipe], env={"SLURMD_NODENAME": "n07"}, capture_output=True
    )
    assert done.stdout.startswith(b"update NodeName=n07 State=DRAIN")

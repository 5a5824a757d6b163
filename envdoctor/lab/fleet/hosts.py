"""The hosts that were named: typed, listed in a file as for MPI, or in an Ansible inventory."""

import os
import re
from collections.abc import Iterator, Sequence

from envdoctor.base.errors import DoctorError
from envdoctor.lab.fleet.inventory import is_inventory, read_host_file, read_inventory
from envdoctor.lab.fleet.login import Login, login_options, require_few
from envdoctor.lab.fleet.node_sets import EXAMPLE, expand, split_words

_MOST_SLOTS = 1024  # a larger number after a colon is a port
_WITH_SLOTS = re.compile(r"([^:@][^:]*):([0-9]{1,5})")
_GRID_ENGINE = re.compile(r"\s*(\S+)\s+\d+\s+\S+@\S+\s+\S+\s*")  # host, slots, queue, processors
_SSH_CONFIG = re.compile(r"(?i)\s*Host(?:Name)?\s+\S")
_ETC_HOSTS = re.compile(r"\s*\d+(?:\.\d+){3}\s+[A-Za-z][\w.-]*(?:\s+[\w.-]+)*\s*$")

_Entry = tuple[str, str, Login]  # where it is written, its name, and how it is reached


def read_hosts(patterns: Sequence[str], files: Sequence[str]) -> dict[str, Login]:
    """Each once, in the order given. A pattern with a slash outside brackets is a file."""
    if not (patterns or files):
        raise DoctorError(f"name the hosts with --hosts or --hostfile; {EXAMPLE}")
    paths = [pattern for pattern in patterns if "/" in re.sub(r"\[[^]]*]", "", pattern)]
    typed = [word for text in patterns if text not in paths for word in split_words(text)]
    hosts: dict[str, Login] = {}
    for where, name, login in _entries(typed, [*paths, *files]):
        known = hosts.get(name, Login(name))
        if known == Login(name):
            hosts[name] = login
        elif login not in (known, Login(name)):
            raise DoctorError(f"{where}: {name} was named before, with another address or login")
        require_few(len(hosts), where)
    if not hosts:
        raise DoctorError(f"{', '.join([*paths, *files]) or '--hosts'} names no host; {EXAMPLE}")
    return hosts


def _entries(typed: list[str], paths: list[str]) -> Iterator[_Entry]:
    for word in typed:
        yield from (("--hosts", name, Login(name)) for name in expand(word, "--hosts"))
    for path in map(os.path.expanduser, paths):
        text = read_host_file(path)
        if is_inventory(text):
            yield from ((path, *host) for host in read_inventory(text, path).logins())
            continue
        for number, line in enumerate(text.split("\n"), 1):
            yield from _listed(line.partition("#")[0], f"{path}, line {number}")


def _listed(line: str, where: str) -> Iterator[_Entry]:
    """`host`, `host:4`, `host 4` or `host slots=4`, where Open MPI also takes a user and a port."""
    if line.lstrip().startswith(";"):
        return
    if _SSH_CONFIG.match(line):
        raise DoctorError(f"{where}: this is for ssh; give it as --ssh-config, and use --hosts")
    if _ETC_HOSTS.match(line):
        raise DoctorError(
            f"{where}: is this one host, as in /etc/hosts, or several? Write one host a line"
        )
    if queued := _GRID_ENGINE.fullmatch(line):
        line = queued[1]
    line = re.sub(r" ?= ?", "=", " ".join(line.split()))
    words = split_words(re.sub(r":(?=\w+=)", " ", re.sub(r" ?: (?=\d)", ":", line)))
    settings = dict(word.lower().split("=", 1) for word in words if "=" in word)
    user = next((w.partition("=")[2] for w in words if re.match(r"(?i)user(-?name)?=", w)), "")
    names = [word for word in words if "=" not in word]
    for word in [*names[:1], *(name for name in names[1:] if not name.isdigit())]:
        for pattern in re.split(r"(?<=\d),(?![^[]*])", word) if ":" in word else [word]:
            port = settings.get("port", "")
            if counted := _WITH_SLOTS.fullmatch(pattern):
                pattern = counted[1]
                port = counted[2] if int(counted[2]) > _MOST_SLOTS else port
            options = tuple(login_options(user, port, where))
            yield from ((where, name, Login(name, options)) for name in expand(pattern, where))

"""Which channels conda, mamba or micromamba searches, and in what order."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from envdoctor.collect import process
from envdoctor.collect.conda import channel_name


def configured_channels(tool: str, environ: Mapping[str, str]) -> list[str]:
    """Those of .condarc and the variables, as they are written there."""
    is_conda = "mamba" not in os.path.basename(tool)
    words = ["--show", "channels"] if is_conda else ["list", "channels"]
    done = process.run([tool, "config", *words, "--json"], timeout=120, environ=environ)
    channels = first_object(done.output).get("channels")
    return [str(each) for each in channels] if isinstance(channels, list) else []


def channel_order(
    declared: Sequence[str],
    configured: Sequence[str],
    recorded: Iterable[str],
    first: Iterable[str],
) -> list[str]:
    """The project's channels, then the user's, each in their own order.

    `recorded` has the channel of every installed package. One that neither list has was once
    typed after -c, which put it before the user's. Those in `first` go before all.
    """
    used = Counter(filter(None, recorded))
    written = {channel_name(each): each for each in (*configured, *declared)}
    typed = [name for name, _ in reversed(used.most_common()) if name not in written]
    general = [name for name in reversed(typed) if name in ("conda-forge", "defaults")]
    names = [*first, *map(channel_name, declared), *(n for n in typed if n not in general)]
    names += map(channel_name, configured)
    if (
        general[:1] == ["conda-forge"]
        and used["conda-forge"] > used["defaults"]
        and "defaults" in names
    ):
        names.insert(names.index("defaults"), "conda-forge")
    return [
        written.get(n, n) for n in dict.fromkeys([*names, *general]) if n not in ("", "nodefaults")
    ]


def first_object(output: str) -> dict[str, Any]:
    """Warnings share the stream with the answer."""
    start = 0 if output.startswith("{") else output.find("\n{") + 1
    try:
        answer = json.JSONDecoder().raw_decode(output, start)[0]
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}

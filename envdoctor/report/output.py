"""The doors to standard output and error. What passes through is redacted and made harmless."""

import json
import sys
from collections.abc import Mapping
from typing import Any

from envdoctor.base.redact import redact, redact_data
from envdoctor.model.codec import encode
from envdoctor.text import printable

SCHEMA = 1


def json_text(fields: Mapping[str, Any]) -> str:
    """One JSON object with its schema number. Values may be dataclasses."""
    return json.dumps(redact_data({"schema": SCHEMA} | encode(dict(fields))), indent=2)


def print_json(fields: Mapping[str, Any]) -> None:
    print(json_text(fields))


def print_error(message: str, as_json: bool = False) -> None:
    print(f"envdoctor: {printable(redact(message))}", file=sys.stderr)
    if as_json:
        print_json({"error": message})

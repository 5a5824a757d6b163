"""One collector's crash must not cost the user what the others found."""

import os
from collections.abc import Callable, Iterable
from typing import TypeVar

from envdoctor.base.errors import DoctorError
from envdoctor.model.finding import Skipped

T = TypeVar("T")


class Attempts:
    def __init__(self, skipped: Iterable[Skipped]) -> None:
        self.skipped = list(skipped)

    def run(self, area: str, collector: Callable[[], T], fallback: T) -> T:
        try:
            return collector()
        except Exception as error:
            if isinstance(error, DoctorError) or os.environ.get("ENVDOCTOR_DEBUG"):
                raise
            self.skipped.append(Skipped(area, f"reading for {area}", repr(error), crashed=True))
            return fallback

"""Counts what a reader leaves out, so that the user hears of each kind once."""

import collections
import logging
from typing import Self

logger = logging.getLogger(__name__)


class Omissions:
    """Warns at the end of its `with` block."""

    def __init__(self) -> None:
        self._counts = collections.Counter[str]()
        self._first_places: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            for kind, count in self._counts.items():
                logger.warning(
                    "Left out: %s (%s). The first is %s.", kind, f"{count:,}", self._first_places[kind]
                )

    def add(self, where: str, kind: str) -> None:
        self._counts[kind] += 1
        self._first_places.setdefault(kind, where)

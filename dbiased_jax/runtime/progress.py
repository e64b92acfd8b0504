"""Progress bars with the time left, on standard error. Of several hosts, only the writer shows them."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from dbiased_jax.runtime import hosts

_LOG_FILE_SECONDS = 30


def progress_bar(
    title: str, total: int, unit: str, items: Iterable[Any] | None = None, **options: Any
) -> tqdm:
    """In a log file, the bar is redrawn only now and then, and not at all for a short job."""
    if not sys.stderr.isatty():
        options |= {
            "delay": _LOG_FILE_SECONDS,
            "mininterval": _LOG_FILE_SECONDS,
            "maxinterval": _LOG_FILE_SECONDS,
        }
        options["bar_format"] = "{l_bar}{r_bar}\n"
    return tqdm(items, title, total, unit=unit, disable=not hosts.is_writer(), **options)


class BarAwareHandler(logging.Handler):
    """Writes log lines above any bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if not hosts.is_writer():
            return
        if sys.stderr.isatty():
            tqdm.write(self.format(record), file=sys.stderr)
        else:
            print(self.format(record), file=sys.stderr)

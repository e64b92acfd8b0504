"""Turns Ctrl-C and SIGTERM into a request to stop, on which all hosts act at the same step."""

import logging
import signal
import threading
from typing import Any, Self

import numpy as np

from dbiased_jax.runtime import hosts

logger = logging.getLogger(__name__)


class StopRequest:
    """Inside its `with` block, the first signal is only noted. A second one acts at once."""

    def __init__(self) -> None:
        self._signalled = False
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                # None stands for a handler that Python did not install, and cannot put back.
                self._handlers[number] = signal.signal(number, self._note) or signal.SIG_DFL
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        self._restore_handlers()
        # Otherwise a sweep would report the error, and go on to its next run.
        if self._signalled and isinstance(error, Exception) and hosts.count() == 1:
            logger.error("%s", error)
            raise KeyboardInterrupt

    def _restore_handlers(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def is_made(self) -> bool:
        """On any host. All must ask at the same step; that waits for them, but not for their devices."""
        answers = hosts.gather_arrays({"signalled": np.array(self._signalled)})
        return any(answer["signalled"] for answer in answers)

    def _note(self, *_: object) -> None:
        self._signalled = True
        self._restore_handlers()

"""Lets a scheduler's SIGTERM end a verb as Ctrl-C does."""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator

_RETRY_SECONDS = 0.01


@contextlib.contextmanager
def as_interrupt() -> Iterator[None]:
    """Left alone, SIGTERM would end the process without a word, and leave half-written files behind."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier_hook = sys.unraisablehook

    def repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised in a finalizer, or in the callback that JAX runs at each collection."""
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(_RETRY_SECONDS, _thread.interrupt_main, [signal.SIGTERM]).start()
        else:
            earlier_hook(lost)

    # None stands for a handler that Python did not install, and cannot put back.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler) or signal.SIG_DFL
    sys.unraisablehook = repeat_lost_interrupt
    try:
        yield
    finally:
        sys.unraisablehook = earlier_hook
        signal.signal(signal.SIGTERM, earlier)

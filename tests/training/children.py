"""Runs the command line in child processes, to which things happen at chosen moments.

Children are forked from a server that has imported this module, which saves each of them several seconds.
"""

import asyncio
import atexit
import contextlib
import ctypes
import ipaddress
import json
import multiprocessing
import os
import re
import resource
import signal
import socket
import sys
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import jax
import tensorstore
from tqdm import tqdm

from dbiased_jax.runtime import hosts, process_settings
from dbiased_jax.runtime.progress import BarAwareHandler
from dbiased_jax.runtime.tensorflow_import import tensorflow
from dbiased_jax.training import train as _  # noqa: F401
from dbiased_jax.training.training_batches import Feed
from tests.builders import command
from tests.conftest import skip_or_fail

# JAX has been imported, and has set the level at which TensorFlow would log.
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
process_settings.tune()
tensorflow()

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__])
_GIVE_UP_SECONDS = 900


class Moment(NamedTuple):
    """Events are "batch", "log TEXT", and the likes of "open PATH" and "os.rename PATH PATH", just before."""

    event: str
    nth: int = 1
    action: str = "kill"
    delay: float = 0


class Ending(NamedTuple):
    status: int
    out: str
    err: str
    events: list[str]

    def seen(self, kind):
        return {event.removeprefix(f"{kind} ") for event in self.events if event.startswith(f"{kind} ")}


class Child:
    def __init__(self, arguments, moment=None, devices=4, environment=None, privileged=True):
        self._folder = tempfile.TemporaryDirectory()
        options = Path(self._folder.name), arguments, moment, devices, environment or {}, privileged
        self._process = _CONTEXT.Process(target=_live, args=options, daemon=True)
        self._process.start()

    def wait(self):
        self._process.join(_GIVE_UP_SECONDS)
        self._process.kill()
        with self._folder as folder:
            out, err, events = (Path(folder, name).read_text() for name in ("out", "err", "events"))
        assert self._process.exitcode is not None, f"the child hangs:\n{err}"
        whole = events.split("\n")[:-1]  # A full disk may cut the last line short.
        return Ending(self._process.exitcode, out, err, [json.loads(line) for line in whole])


def alone(*arguments, **options):
    return Child(arguments, **options).wait()


def free_address():
    if not hosts.is_loopback(socket.gethostname()):
        skip_or_fail("JAX would listen at this machine's name, which is not on loopback")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def on_two_hosts(*arguments, moments=(None, None), extra=((), ())):
    """Each has two devices."""
    job = {hosts.COORDINATOR: free_address(), hosts.COUNT: "2"}
    children = [
        Child([*arguments, *extra[host]], moments[host], 2, job | {hosts.INDEX: str(host)}) for host in (0, 1)
    ]
    return [child.wait() for child in children]


def _live(folder, arguments, moment, devices, environment, privileged):
    for descriptor, name in [(1, "out"), (2, "err")]:
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT), descriptor)
    for name in [name for name in os.environ if "_proxy" in name.lower()]:
        del os.environ[name]
    os.environ.update(environment)
    tqdm.set_lock(threading.RLock())  # Its usual lock is a named semaphore, which a kill would leak.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    jax.config.update("jax_num_cpu_devices", devices)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if not privileged and os.geteuid() == 0:
        # Root obeys file modes once it has given up its capabilities.
        header = (ctypes.c_uint32 * 2)(0x20080522, 0)
        assert ctypes.CDLL(None).capset(header, (ctypes.c_uint32 * 6)()) == 0
    _watch(folder / "events", moment, str(arguments[arguments.index("--workdir") + 1]))
    status = command(*arguments)
    # A forked process would skip these, which a real one runs.
    atexit._run_exitfuncs()
    sys.exit(status)


def _watch(path, moment, workdir):
    record, matches = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), []

    def happen(event):
        with contextlib.suppress(OSError):  # The "full disk" holds for this file too.
            os.write(record, json.dumps(event).encode() + b"\n")
        if moment and re.search(moment.event, event):
            matches.append(event)
            if len(matches) == moment.nth:
                action = _ACTIONS[moment.action]
                threading.Timer(moment.delay, action).start() if moment.delay else action()

    def audit(name, details):
        if name in ("open", "os.rename", "os.mkdir", "shutil.rmtree") and str(details[0]).startswith(workdir):
            writes = name == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
            paths = details[: 2 if name == "os.rename" else 1]
            happen(" ".join(["write" if writes else name, *map(str, paths)]).replace(workdir, "."))
        elif name.startswith(("socket.connect", "socket.bind", "socket.send")):
            happen(f"network {details[-1][0]}")
        elif name.startswith(("socket.getaddrinfo", "socket.gethostby")):
            happen(f"network {details[0]}")

    def watched_batches(*arguments):
        for number, batch in enumerate(batches(*arguments)):
            happen("batch")
            if number == 1:
                for address in _internet_addresses():
                    happen(f"network {address}")
            yield batch

    def watched_emit(handler, line):
        emit(handler, line)
        happen(f"log {line.getMessage()}")

    batches, emit = Feed.batches, BarAwareHandler.emit
    Feed.batches, BarAwareHandler.emit = watched_batches, watched_emit
    sys.addaudithook(audit)


def _internet_addresses():
    """Of this process's open sockets, whichever library has opened them."""
    for name in os.listdir("/dev/fd"):  # noqa: PTH208
        with contextlib.suppress(OSError):
            opened = socket.socket(fileno=int(name))
            try:
                if opened.family in (socket.AF_INET, socket.AF_INET6):
                    address = ipaddress.ip_address(opened.getsockname()[0])
                    yield getattr(address, "ipv4_mapped", None) or address
            finally:
                opened.detach()


def _fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))
    atexit.register(_end_a_write_late)


def _end_a_write_late():
    """After one write has failed, Orbax closes the event loop that the others will report to."""
    promise, write = tensorstore.Promise.new()
    loop = asyncio.new_event_loop()
    waiting = asyncio.ensure_future(write, loop=loop)
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()
    promise.set_result(None)
    del waiting


_ACTIONS = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "terminate": lambda: os.kill(os.getpid(), signal.SIGTERM),
    "fill the disk": _fill_the_disk,
}

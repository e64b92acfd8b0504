"""The processes ("hosts") of a job that runs on several machines. Without one, this process is the only host.

Hosts talk through the key-value store of JAX's coordinator, and not through the devices. So they need not
wait for the devices or compile anything, and one may keep the others waiting for hours.
"""

import atexit
import contextlib
import functools
import io
import itertools
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import msgspec
import numpy as np

from dbiased_jax.errors import InputError

COORDINATOR, COUNT, INDEX = "DBIASED_COORDINATOR", "DBIASED_HOSTS", "DBIASED_HOST_INDEX"
HEARTBEAT_SECONDS = 30
"""JAX ends every host once one has been silent for this long."""

_WAIT_MS = 7 * 24 * 3600 * 1000
_FAREWELL_MS = 10_000
_POLL_SECONDS = 0.5
_FAILURE = "dbiased/failure"
_rounds = itertools.count()


def initialize() -> None:
    """Joins the job that the environment describes, if any. Call it before JAX looks for devices."""
    if _job() or not any(os.environ.get(name) for name in (COORDINATOR, COUNT, INDEX)):
        return
    options = {} if os.environ.get(COORDINATOR) == "auto" else _explicit_options()

    import jax

    # This service would swallow SIGTERM even where no training loop is there to act on it.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=HEARTBEAT_SECONDS, **options)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"cannot join the job at {COORDINATOR}={os.environ[COORDINATOR]}: {error}") from None
    if os.environ[COORDINATOR].startswith(("127.", "localhost:")):
        _keep_gloo_on_loopback()


def count() -> int:
    return job.num_processes if (job := _job()) else 1


def index() -> int:
    return job.process_id if (job := _job()) else 0


def is_writer() -> bool:
    """Only this host writes files, logs and results."""
    return index() == 0


def barrier() -> None:
    """Returns once every host has called it."""
    if count() > 1:
        _job().client.wait_at_barrier("dbiased", _WAIT_MS)


def gather_arrays(arrays: Mapping[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    """Every host's arrays, bit for bit, in the order of the hosts. Every host must call it."""
    if count() == 1:
        return [dict(arrays)]
    client, number = _job().client, next(_rounds)
    message = msgspec.msgpack.encode({name: _to_bytes(values) for name, values in arrays.items()})
    client.key_value_set_bytes(f"dbiased/{number}/{index()}", message)
    barrier()
    # Past the barrier, every host has read the round before.
    client.key_value_delete(f"dbiased/{number - 1}/{index()}")
    messages = dict(client.key_value_dir_get_bytes(f"dbiased/{number}/"))
    return [
        {
            name: np.load(io.BytesIO(content), allow_pickle=False)
            for name, content in msgspec.msgpack.decode(messages[f"dbiased/{number}/{host}"]).items()
        }
        for host in range(count())
    ]


def connect(devices: Sequence[Any]) -> None:
    """Links the devices of all hosts while they are in step.

    Gloo gives up after 30 s, and one host may compile its first program for far longer than another.
    """
    if count() == 1:
        return
    import jax

    add_up = jax.pmap(lambda value: jax.lax.psum(value, "devices"), "devices", devices=devices)
    barrier()
    # Gloo reports its connections on standard output, which is for results.
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        add_up(np.zeros(len(devices) // count())).block_until_ready()
    finally:
        os.dup2(output, 1)
        os.close(output)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Wraps or decorates the work of all hosts. It calls `initialize`, and an error on one ends them all.

    The first host to fail raises its error. The others may be stuck in a collective, which nothing
    interrupts, so they print that error and exit.
    """
    initialize()
    if count() == 1:
        yield
        return
    watcher = _failure_watcher()
    try:
        yield
        barrier()  # The writer may yet fail.
    except (Exception, KeyboardInterrupt) as error:
        if not _report(error):
            watcher.join()
        raise


def _job() -> Any:
    """JAX has no public way to its coordinator. A program that has not imported JAX has joined no job."""
    distributed = sys.modules.get("jax._src.distributed")
    return distributed.global_state if distributed and distributed.is_initialized() else None


def _explicit_options() -> dict[str, Any]:
    address, hosts, host = (os.environ.get(name, "") for name in (COORDINATOR, COUNT, INDEX))
    machine, _, port = address.rpartition(":")
    if not (machine and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"{COORDINATOR} is {address!r}. Set it to host 0's ADDRESS:PORT, or to auto.")
    if not (hosts.isdecimal() and host.isdecimal() and int(host) < int(hosts)):
        raise InputError(
            f"{COUNT} is {hosts!r} and {INDEX} is {host!r}. "
            "Set them to the number of processes, and to this one's number, from 0."
        )
    # Otherwise JAX would still look for a cluster, and listen on every interface.
    return {
        "coordinator_address": address,
        "coordinator_bind_address": address,
        "num_processes": int(hosts),
        "process_id": int(host),
        "cluster_detection_method": "deactivate",
    }


def _keep_gloo_on_loopback() -> None:
    """Gloo joins the CPU devices of all hosts. JAX has it listen wherever the machine's name resolves to."""
    from jax._src import xla_bridge
    from jaxlib import _jax

    collectives = _jax.make_gloo_tcp_collectives(_job().client, hostname="127.0.0.1")
    factory = functools.partial(xla_bridge.make_cpu_client, collectives)
    xla_bridge.register_backend_factory("cpu", factory, priority=0, fail_quietly=False)


def _to_bytes(values: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, values, allow_pickle=False)
    return file.getvalue()


class _Failure(msgspec.Struct):
    host: int
    message: str
    status: int


def _report(error: BaseException) -> bool:
    """Tells the other hosts, unless one of them has failed first."""
    if isinstance(error, KeyboardInterrupt):
        failure = _Failure(index(), "interrupted", 128 + signal.SIGINT)
    else:
        failure = _Failure(index(), str(error) or repr(error), 1)
    with contextlib.suppress(RuntimeError):  # The store keeps the first value of a key.
        _job().client.key_value_set_bytes(_FAILURE, msgspec.msgpack.encode(failure))
    first = _first_failure()
    if first and first.host != index():
        return False
    # This runs before JAX's own handler, which would wait five minutes for the other hosts.
    atexit.register(_leave, failure.status)
    return True


def _first_failure() -> _Failure | None:
    try:
        return msgspec.msgpack.decode(_job().client.key_value_try_get_bytes(_FAILURE), type=_Failure)
    except RuntimeError:  # No host has failed, or the coordinator is gone.
        return None


@functools.cache
def _failure_watcher() -> threading.Thread:
    exiting = threading.Event()

    def watch() -> None:
        while not exiting.wait(_POLL_SECONDS) and _job():
            if (failure := _first_failure()) and failure.host != index():
                print(f"dbiased: host {failure.host} ended the job: {failure.message}", file=sys.stderr)
                _leave(failure.status)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    atexit.register(watcher.join)
    atexit.register(exiting.set)
    return watcher


def _leave(status: int) -> NoReturn:
    """The coordinator goes last, because a host that loses it aborts with a stack dump."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
        _job().client.wait_at_barrier("dbiased-farewell", _FAREWELL_MS)
        time.sleep(1 if is_writer() else 0)
    finally:
        os._exit(status)

"""The processes ("hosts") of a job that runs on several machines. Without one, this process is the only host.

Each host has a socket to host 0. They talk through those and not through the devices, so that one may keep
the others waiting for hours, and an error reaches even a host that is stuck in a computation.
"""

import contextlib
import functools
import io
import ipaddress
import os
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from dbiased_jax.core.errors import InputError
from dbiased_jax.runtime.host_links import Links

COORDINATOR, COUNT, INDEX = "DBIASED_COORDINATOR", "DBIASED_HOSTS", "DBIASED_HOST_INDEX"
HEARTBEAT_SECONDS = 30
"""JAX ends every host once one has been silent for this long."""


def initialize() -> None:
    """Joins the job that the environment describes, if any. Call it before JAX looks for devices."""
    if not _job() and any(os.environ.get(name) for name in (COORDINATOR, COUNT, INDEX)):
        _join({} if os.environ.get(COORDINATOR) == "auto" else _explicit_options())
    if count() > 1:
        _links()


def count() -> int:
    return jax.process_count() if (jax := _job()) else 1


def index() -> int:
    return jax.process_index() if (jax := _job()) else 0


def is_writer() -> bool:
    """Only this host writes files, logs and results."""
    return index() == 0


def barrier() -> None:
    """Returns once every host has called it."""
    gather_arrays({})


def gather_arrays(arrays: Mapping[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    """Every host's arrays, bit for bit, in the order of the hosts. Every host must call it."""
    if count() == 1:
        return [dict(arrays)]
    own = msgspec.msgpack.encode({name: _to_bytes(values) for name, values in arrays.items()})
    return [
        {name: np.load(io.BytesIO(content), allow_pickle=False) for name, content in part.items()}
        for part in map(msgspec.msgpack.decode, _links().gather(own))
    ]


def connect(devices: Sequence[Any]) -> None:
    """Links the devices of all hosts while they are in step.

    Gloo, which links CPUs, gives up after 30 s, and one host may compile for far longer than another.
    """
    if count() > 1:
        barrier()
        _gather_on_devices("", devices)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Wraps or decorates the work of all hosts. It calls `initialize`, and an error on one ends them all."""
    initialize()
    try:
        yield
        barrier()  # The writer may yet fail.
    except (Exception, KeyboardInterrupt) as error:
        if count() > 1:
            _links().end_job(error)
            if isinstance(error, _job().errors.JaxRuntimeError):
                raise InputError(f"the devices failed, as they do when a host is lost: {error}") from error
        raise


def _job() -> Any:
    """JAX, if it has joined a job. A program that has not imported it has joined none."""
    jax = sys.modules.get("jax")
    return jax if jax and jax.distributed.is_initialized() else None


def _join(options: dict[str, Any]) -> None:
    import jax

    # This service would swallow SIGTERM even where no training loop is there to act on it.
    before = jax.config.values[service := "jax_enable_preemption_service"]
    jax.config.update(service, False)
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=HEARTBEAT_SECONDS, **options)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"cannot join the job at {COORDINATOR}={os.environ[COORDINATOR]}: {error}") from None
    finally:
        jax.config.update(service, before)


def _explicit_options() -> dict[str, Any]:
    address, hosts, host = (os.environ.get(name, "") for name in (COORDINATOR, COUNT, INDEX))
    port = address.rpartition(":")[2]
    if not (_named_machine() and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"{COORDINATOR} is {address!r}. Set it to host 0's ADDRESS:PORT, or to auto.")
    if not (hosts.isdecimal() and host.isdecimal() and int(host) < int(hosts)):
        raise InputError(
            f"{COUNT} is {hosts!r} and {INDEX} is {host!r}. "
            "Set them to the number of processes, and to this one's number, from 0."
        )
    if is_loopback(_named_machine()) and not is_loopback(name := socket.gethostname()):
        raise InputError(
            f"{COORDINATOR}={address} keeps the job on this machine, but JAX would also listen at {name}, "
            f"which others may reach. Map that name to 127.0.0.1 in the hosts file or, "
            f"on a network that you trust, set {COORDINATOR}={name}:{port}."
        )
    # Otherwise JAX would still look for a cluster, and listen on every interface.
    return {
        "coordinator_address": address,
        "coordinator_bind_address": address,
        "num_processes": int(hosts),
        "process_id": int(host),
        "cluster_detection_method": "deactivate",
    }


def _to_bytes(values: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), values, allow_pickle=False)
    return file.getvalue()


def _named_machine() -> str:
    return os.environ.get(COORDINATOR, "").rpartition(":")[0].strip("[]")


def is_loopback(machine: str) -> bool:
    try:
        return all(ipaddress.ip_address(found[4][0]).is_loopback for found in socket.getaddrinfo(machine, 0))
    except (OSError, UnicodeError):
        return False


@functools.cache
def _links() -> Links:
    """JAX offers no messages between hosts, so only the devices can tell them where host 0 listens."""
    devices = [_job().local_devices(host)[0] for host in range(count())]
    names = _gather_on_devices(socket.gethostname(), devices)
    machine = _named_machine() or ("127.0.0.1" if len(set(names)) == 1 else "")
    try:
        if not is_writer():
            return Links.join((machine or names[0], int(_gather_on_devices("", devices)[0])), index())
        family = socket.AF_INET6 if ":" in machine else socket.AF_INET
        with socket.create_server((machine, 0), family=family, backlog=count()) as server:
            _gather_on_devices(str(server.getsockname()[1]), devices)
            return Links.accept(server, count() - 1)
    except OSError as error:
        raise InputError(
            f"the hosts cannot meet at {machine or names[0]}: {error}. Set {COORDINATOR} to "
            "host 0's ADDRESS:PORT, and let the others reach all of its ports."
        ) from None


def _gather_on_devices(text: str, devices: Sequence[Any]) -> list[str]:
    """A short text from each device's host."""
    gather = _job().pmap(lambda row: _job().lax.all_gather(row, "devices"), "devices", devices=devices)
    rows = np.full((len(devices) // count(), 1), text.encode(), "S256").view(np.uint8)
    # Gloo reports its connections on standard output, which is for results.
    output = os.dup(1)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        return [row.tobytes().rstrip(b"\0").decode() for row in np.asarray(gather(rows))[0]]
    finally:
        os.dup2(output, 1)
        os.close(output)

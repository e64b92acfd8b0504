"""Checks that the hosts of a job can train together."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dbiased_jax.core.errors import InputError
from dbiased_jax.runs.run import Run
from dbiased_jax.runtime import hosts


def own_share(devices: Sequence[Any]) -> slice:
    """Where this host's devices lie among those of all hosts, which are sorted by host."""
    if jax.process_count() > hosts.count():
        raise InputError(f"this machine is part of a pod. Set {hosts.COORDINATOR}=auto on each of them.")
    owners = [device.process_index for device in devices]
    counts = np.bincount(owners, minlength=hosts.count()).tolist()
    if len(set(counts)) > 1:
        raise InputError(f"every host needs the same number of devices, and they have {counts}.")
    first = owners.index(jax.process_index())
    return slice(first, first + counts[0])


def check_folder_is_shared(workdir: Path, name: str) -> None:
    """`name` is a file that the writer has made there."""
    hosts.barrier()
    # Listing a folder makes a network file system look again.
    if not workdir.is_dir() or workdir / name not in workdir.iterdir():
        raise InputError(f"host {hosts.index()} does not see {workdir}. All hosts must share the run folder.")


def check_same_run(run: Run, step: int) -> None:
    """Hosts that differ would wait for each other for ever, or add up the gradients of different runs."""
    own = {"the data set": run.data_fingerprint, "the last saved step": step} | run.fields
    # Each machine may keep its own copy of the data.
    del own["data.path"]
    gathered = hosts.gather_arrays({"facts": np.array(json.dumps(own))})
    first, *others = (json.loads(arrays["facts"].item()) for arrays in gathered)
    for host, facts in enumerate(others, start=1):
        differences = [
            f"\n  {name}: {value!r} on host 0, {facts.get(name)!r} on host {host}"
            for name, value in first.items()
            if facts.get(name) != value
        ]
        if differences:
            raise InputError(f"the hosts differ. Give each the same command.{''.join(differences)}")

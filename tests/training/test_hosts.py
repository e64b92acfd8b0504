"""How hosts join a job, what they tell each other, and what each reads."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.datasets import records
from dbiased_jax.runtime import hosts
from dbiased_jax.training.planning import plan_run
from dbiased_jax.training.training_batches import Feed
from tests.builders import config_of
from tests.test_project import python
from tests.training.children import free_address


@pytest.fixture
def join(monkeypatch):
    """Gives the calls that would have reached JAX. None does."""

    def join(*values, machine="localhost", **others):
        calls = []
        monkeypatch.setattr(socket, "gethostname", lambda: machine)
        monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
        for name, value in [
            *zip((hosts.COORDINATOR, hosts.COUNT, hosts.INDEX), values, strict=False),
            *others.items(),
        ]:
            monkeypatch.setenv(name, value)
        hosts.initialize()
        return calls

    return join


def test_no_cluster_is_looked_for_unless_the_user_asks(join):
    assert join(SLURM_JOB_ID="1", SLURM_NTASKS="2", JAX_COORDINATOR_ADDRESS="127.0.0.1:1") == []
    assert (hosts.count(), hosts.index(), hosts.is_writer()) == (1, 0, True)
    assert join("auto") == [{"heartbeat_timeout_seconds": 30}]


def test_an_explicit_coordinator_listens_at_its_address_only(join):
    [options] = join("[::1]:7000", "4", "3")
    assert options["coordinator_bind_address"] == options["coordinator_address"] == "[::1]:7000"
    assert (options["num_processes"], options["process_id"]) == (4, 3)
    assert options["cluster_detection_method"] == "deactivate"


def test_a_job_on_loopback_is_refused_where_jax_would_listen_elsewhere(join):
    with pytest.raises(InputError, match=r"set DBIASED_COORDINATOR=192\.0\.2\.1:7000"):
        join("127.0.0.1:7000", "2", "0", machine="192.0.2.1")
    assert len(join("192.0.2.1:7000", "2", "0", machine="192.0.2.1")) == 1
    assert jax.config.values["jax_enable_preemption_service"]


@pytest.mark.parametrize(
    "values",
    [("", "2", "0"), ("a", "2", "0"), ("a:99999", "2", "0"), ("a:1",), ("a:1", "2", "2"), ("a:1", "2", "-1")],
)
def test_a_job_that_is_half_described_is_refused(join, values):
    with pytest.raises(InputError, match=r"DBIASED_\w+ is .* Set "):
        join(*values)


@pytest.mark.parametrize("job", [{}, {hosts.COORDINATOR: "127.0.0.1:1", hosts.COUNT: "2", hosts.INDEX: "0"}])
def test_only_a_host_that_works_alone_keeps_compiled_programs(tmp_path, job):
    """Only host 0 would fill its cache, and then skip a compilation in which the others wait for it."""
    program = """
from dbiased_jax.runtime import hosts
from dbiased_jax.cli.main import main
hosts.initialize = lambda: None
main(["evaluate", "--workdir", "missing"])
import jax
print(jax.config.jax_compilation_cache_dir)
"""
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    folder = python("-c", program, env=environment | job | {"HOME": str(tmp_path)}).strip()
    assert folder == "None" if job else folder.startswith(str(tmp_path))


def test_host_0_passes_on_parts_and_failures_among_three():
    program = """
import socket, sys, threading
from dbiased_jax.runtime.host_links import Links
host, server = int(sys.argv[1]), socket.socket(fileno=int(sys.argv[2]))
links = Links.join(server.getsockname(), host) if host else Links.accept(server, 2)
for size in (0, 1, 1_000_000):
    assert links.gather(bytes([9 - host]) * size) == [bytes([9 - other]) * size for other in range(3)]
if host == 2:
    links.end_job(KeyboardInterrupt())
else:
    threading.Event().wait()
"""

    def live(host):
        command = [sys.executable, "-c", program, str(host), str(server.fileno())]
        ending = subprocess.run(command, pass_fds=[server.fileno()], capture_output=True, timeout=60)
        return ending.returncode, ending.stderr.decode()

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(3) as pool:
        endings = list(pool.map(live, range(3)))
    assert endings == [(130, "dbiased: host 2 ended the job: interrupted\n")] * 2 + [(130, "")]


def test_arrays_arrive_bit_for_bit_in_a_job_that_the_caller_has_started():
    program = """
import jax, numpy as np, sys
from dbiased_jax.runtime import hosts
address, host = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, host, cluster_detection_method="deactivate", coordinator_bind_address=address
)
hosts.initialize()
assert (hosts.count(), hosts.index(), hosts.is_writer()) == (2, host, host == 0)

def arrays(host, length):
    bits = np.random.default_rng(host).integers(-2**63, 2**63, (length * host, 2))
    return {"int": bits, "file": bits.view(np.float64), f"only {host}": np.array("é" * host)}

def exact(arrays):
    return {name: (values.dtype, values.shape, values.tobytes()) for name, values in arrays.items()}

for length in (3, 0, 500_000):
    gathered = hosts.gather_arrays(arrays(host, length))
    assert [exact(part) for part in gathered] == [exact(arrays(other, length)) for other in (0, 1)]
"""
    address = free_address()
    environment = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda host: python("-c", program, address, host, env=environment), (0, 1)))


@pytest.mark.parametrize("batch_size", [7, 2])
def test_each_host_reads_only_its_share_of_a_batch(scenes, monkeypatch, batch_size):
    def batches(own):
        read.clear()
        return list(feed.batches(range(3, 9), 4, own)), len(read)

    feed = Feed(
        plan_run(config_of("quickstart", train__batch_size=batch_size, data__shapes=3), scenes), scenes
    )
    decode, read = records.decode, []
    monkeypatch.setattr(records, "decode", lambda *arguments: read.append(1) or decode(*arguments))
    (whole, total), (first, some), (second, others) = map(batches, [slice(4), slice(2), slice(2, 4)])
    joined = jax.tree.map(lambda *parts: np.concatenate(parts), first, second)
    np.testing.assert_equal(jax.tree.leaves(joined), jax.tree.leaves(whole))
    assert some + others == total == 6 * batch_size

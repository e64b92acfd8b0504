import contextlib
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from tests import shape_checks

# Four CPU devices exercise pmap without an accelerator. Set before JAX starts.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "jax"))
os.environ["NO_GCE_CHECK"] = "true"

shape_checks.install()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--share", metavar="I/N", help="run only every Nth of the chosen cases, from the Ith")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if share := config.getoption("share"):
        first, step = map(int, share.split("/"))
        items[:] = items[first % step :: step]


def skip_or_fail(reason):
    """Outside data is optional on a developer's machine, and required in CI."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder of real annotations and reference outputs."""
    folder = Path(os.environ.get("DBIASED_TEST_DATA", Path(__file__).parents[2] / "shared")).resolve()
    if not (folder / "golden").is_dir():
        skip_or_fail(f"no reference data in {folder}; set DBIASED_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small prepared set of generated scenes, with features for all three tasks."""
    from dbiased_jax.datasets import generated, store
    from dbiased_jax.prepare import writer

    source, folder = generated.GeneratedScenes(120), tmp_path_factory.mktemp("scenes") / "set"
    writer.write(source.graph_set, folder, source)
    return store.PreparedSet(folder)


@contextlib.contextmanager
def compiling(quickly):
    import jax

    option = "jax_disable_most_optimizations"
    before = jax.config.values[option]
    jax.config.update(option, quickly)
    yield
    jax.config.update(option, before)
    if quickly != before:
        jax.clear_caches()  # Later tests may compare bit for bit with another process.


@pytest.fixture(scope="module")
def quick_compilation():
    """For tests that compile many programs, and run each only a few times."""
    with compiling(quickly=True):
        yield


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A short run of the quick start. Tests that change it take `copied`."""
    from tests.builders import train

    workdir = tmp_path_factory.mktemp("finished") / "run"
    with compiling(quickly=False):  # Whichever test asks first, as others compare their weights with these.
        assert train(workdir) == 0
    return workdir


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "moved")


def forget_plugins():
    from dbiased_jax.config import parts

    for registry in parts.REGISTRIES:
        for name in [name for name in registry if not registry.is_built_in(name)]:
            del registry._parts[name]


@pytest.fixture
def own_registries():
    yield
    forget_plugins()

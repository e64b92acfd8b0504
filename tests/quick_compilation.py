import jax
import pytest


@pytest.fixture(scope="module")
def quick_compilation():
    """For tests that compile many programs, and run each only a few times."""
    option = "jax_disable_most_optimizations"
    before = jax.config.values[option]
    jax.config.update(option, True)
    yield
    jax.config.update(option, before)
    jax.clear_caches()  # Later tests may compare bit for bit with another process.

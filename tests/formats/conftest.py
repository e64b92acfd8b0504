import logging

import pytest


@pytest.fixture(autouse=True)
def logs_reach_caplog(monkeypatch):
    """The command line gives the package's logger its own handler, which would outlive a test."""
    logger = logging.getLogger("dbiased_jax")
    monkeypatch.setattr(logger, "propagate", True)
    monkeypatch.setattr(logger, "handlers", [])

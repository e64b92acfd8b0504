"""SIGTERM ends every verb as Ctrl-C does."""

import argparse
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dbiased_jax.cli import main
from dbiased_jax.runtime import process_settings


@pytest.fixture(autouse=True)
def callers_handler():
    """It also keeps a signal that `main` misses from ending the test run."""

    def handler(*_):
        pytest.fail("the signal reached the caller")

    process_settings.tune()
    earlier, hook = signal.signal(signal.SIGTERM, handler), sys.unraisablehook
    yield
    assert signal.signal(signal.SIGTERM, earlier) is handler
    assert sys.unraisablehook is hook


def status_of(run, monkeypatch):
    monkeypatch.setattr(
        main, "parse", lambda argv: argparse.Namespace(plugin=[], verb="any", run=run, overrides=[])
    )
    return main.main([])


def test_sigterm_interrupts_any_verb(monkeypatch, capsys):
    assert status_of(lambda _: signal.raise_signal(signal.SIGTERM), monkeypatch) == 130
    assert capsys.readouterr().err == "dbiased any: interrupted\n"


def test_a_signal_during_garbage_collection_is_not_lost(monkeypatch):
    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def run(_):
        Garbage()
        for _ in range(1000):
            threading.Event().wait(0.01)

    assert status_of(run, monkeypatch) == 130


def test_a_verb_runs_in_another_thread(monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(status_of, lambda _: 7, monkeypatch).result() == 7

"""The library leaves the program that uses it as it was. Only the command line tunes its process."""

import json
import os
import platform

from tests.test_project import ROOT, python

SETTINGS = {"JAX", "TF", "MALLOC", "XDG"}
# Importing JAX and TensorFlow has effects of its own, so a program does that before its first look.
PRELUDE = """
import ctypes, json, logging, os, signal, sys, threading, warnings
import jax

def maps_large_blocks():
    class Counts(ctypes.Structure):
        _fields_ = [("values", ctypes.c_int * 10)]

    libc = ctypes.CDLL(None)
    if not hasattr(libc, "mallinfo"):
        return None
    libc.mallinfo.restype = Counts
    before, block = libc.mallinfo().values[4], bytes(2**28)
    return libc.mallinfo().values[4] - before >= len(block) // 2

def look():
    loggers = [logging.root, *map(logging.getLogger, logging.root.manager.loggerDict.copy())]
    return {
        "allocator": maps_large_blocks(),
        "hooks": (sys.excepthook, sys.unraisablehook, threading.excepthook, warnings.showwarning),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "filters": {logger.name: list(logger.filters) for logger in loggers if logger.filters},
        "levels": [logging.getLogger(name).level for name in ("", "asyncio", "dbiased_jax")],
        **os.environ,
        **jax.config.values,
    }

def changed_by(work):
    before = look()
    work()
    after = look()
    names = [name for name in {**before, **after} if before.get(name) != after.get(name)]
    # A library that is imported meanwhile may define options of its own.
    print(json.dumps([name for name in names if name in before or name not in jax.config.values]))
"""


def changes(program, home):
    environment = {name: value for name, value in os.environ.items() if name.split("_")[0] not in SETTINGS}
    printed = python("-c", PRELUDE + program, home, cwd=ROOT, env=environment | {"HOME": str(home)})
    return json.loads(printed.splitlines()[-1])


def test_a_predictor_changes_nothing(tmp_path):
    program = """
def work():
    import dbiased_jax
    [getattr(dbiased_jax, name) for name in dbiased_jax.__all__]
    objects = [{"label": "person", "box": [100, 20, 200, 300]}, {"label": "hat", "box": [125, 15, 175, 50]}]
    assert dbiased_jax.Predictor()(objects=objects)["relations"]

changed_by(work)
"""
    assert changes(program, tmp_path) == []
    assert not list(tmp_path.iterdir())


def test_training_and_evaluating_change_nothing(tmp_path):
    program = """
import pathlib, tensorflow

def work():
    from dbiased_jax.config import loading
    from dbiased_jax.inference.evaluation import evaluate
    from dbiased_jax.training.train import train
    fields = ["train.steps=2", "data.generated_images=30", "model.encoder=mlp"]
    workdir = pathlib.Path(sys.argv[1], "run")
    train(loading.request("quickstart", [f"--config.{field}" for field in fields]), workdir)
    evaluate(workdir)

jax.config.update("jax_disable_most_optimizations", True)
changed_by(work)
"""
    assert changes(program, tmp_path) == []


def test_the_command_line_tunes_its_process(tmp_path):
    program = """
from dbiased_jax.cli.main import main
changed_by(lambda: main(["score", "missing", "missing"]))
"""
    expected = {"hooks", "filters", "levels", "JAX_COMPILATION_CACHE_DIR"}
    assert expected | ({"allocator"} if platform.libc_ver()[0] == "glibc" else set()) <= set(
        changes(program, tmp_path)
    )

"""Checkpoints, records and compiled programs that are damaged on disk."""

import errno
import fcntl
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbiased_jax.batching import pipeline
from dbiased_jax.core.errors import InputError
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.runs.checkpoints import CHECKSUMS, Checkpoints
from tests.test_project import python

# Random values do not compress, so a flipped bit still decodes.
ITEMS = {"variables": {"kernel": np.random.default_rng(0).normal(size=2000)}, "progress": {"step": 1234567}}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    Checkpoints(folder, "latest").save(7, **ITEMS)
    return folder


@given(st.randoms(use_true_random=True), st.sampled_from(["flip", "cut", "remove"]))
def test_a_changed_checkpoint_never_loads(saved, random, damage):
    item = random.choice(list(ITEMS))
    files = [path for path in (saved / "checkpoints/latest/7" / item).rglob("*") if path.is_file()]
    [path] = random.choices(files, [path.stat().st_size for path in files])
    content = path.read_bytes()
    changed, place = bytearray(content), random.randrange(len(content))
    changed[place] ^= 1 << random.randrange(8)
    path.unlink() if damage == "remove" else path.write_bytes(
        changed if damage == "flip" else content[:place]
    )
    try:
        with pytest.raises(InputError, match=f"{path.name} (is missing|does not match {CHECKSUMS})"):
            Checkpoints(saved, "latest").restore(item)
    finally:
        path.write_bytes(content)
    np.testing.assert_equal(Checkpoints(saved, "latest").restore(item), ITEMS[item])


def test_a_checkpoint_without_checksums_loads_with_a_warning(saved, tmp_path, monkeypatch):
    copy, warnings = shutil.copytree(saved, tmp_path / "run"), []
    (copy / "checkpoints/latest/7" / CHECKSUMS).unlink()
    monkeypatch.setattr("dbiased_jax.runs.checkpoints.logger.warning", lambda *line: warnings.append(line))
    np.testing.assert_equal(Checkpoints(copy, "latest").restore("variables"), ITEMS["variables"])
    assert len(warnings) == 1


def test_a_checkpoint_is_saved_and_synced_under_the_rules_of_windows(tmp_path, monkeypatch):
    def open_no_folder(path, *arguments, **options):
        if Path(path).is_dir():
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_any(path, *arguments, **options)

    def sync_only_for_writers(descriptor):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        synced.add(os.fstat(descriptor).st_ino)

    open_any, synced = os.open, set()
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", open_no_folder)
        patch.setattr(os, "fsync", sync_only_for_writers)
        Checkpoints(tmp_path, "latest").save(7, **ITEMS)
    np.testing.assert_equal(Checkpoints(tmp_path, "latest").restore("variables"), ITEMS["variables"])
    assert {path.stat().st_ino for path in tmp_path.glob("*/latest/7/**/*") if path.is_file()} <= synced


@pytest.mark.parametrize("fault", ["is damaged", "is cut short", "cannot be read"])
def test_a_record_file_that_changes_while_it_is_read_is_named(scenes, tmp_path, fault):
    copy = PreparedSet(shutil.copytree(scenes.folder, tmp_path / "set"))
    index, [path] = copy.index(["test"]), copy.folder.glob("*-test.tfrecord*")
    # The last record comes up only after more than the pipeline reads ahead.
    stream = pipeline.examples(copy, index, np.append(np.zeros(1000, int), -1), {})
    next(stream)
    with path.open("r+b") as file:
        file.seek(index.offsets[-1])
        file.write(b"?") if fault == "is damaged" else file.truncate()
    if fault == "cannot be read":
        path.unlink()
    with pytest.raises(InputError, match=f"{path.name} {fault}"):
        list(stream)


def test_a_half_written_compiled_program_is_replaced(tmp_path):
    program = """
import os, pathlib, sys, warnings
sys.stderr = sys.stdout
from dbiased_jax.runtime import process_settings
process_settings.tune()
import jax

def run():
    jax.clear_caches()
    assert jax.jit(lambda value: value + 1)(1) == 2

run()
[entry] = pathlib.Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("*lambda*-cache")
half = entry.read_bytes()[: entry.stat().st_size // 2]
entry.write_bytes(half)
run()
assert entry.stat().st_size > len(half)
warnings.warn("another warning")
"""
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    printed = python("-c", program, env=os.environ | cache)
    assert "another warning" in printed and "cache" not in printed

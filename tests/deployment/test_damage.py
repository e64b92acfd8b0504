"""Damaged exports, and folders that cannot be written."""

import dataclasses
import errno
import io
import json
import os
import re
import shutil
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbiased_jax import InputError
from dbiased_jax.files import array_files
from dbiased_jax.runs.run import Run
from tests.builders import command
from tests.deployment.made_models import run_of, save_model

NAME = "params/label_embedding/table"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    run = run_of("transformer", train__warm_start="../secret/first", data__path="../secret/set")
    return save_model(
        tmp_path_factory.mktemp("original") / "run", dataclasses.replace(run, best_balance=0.35)
    )


@pytest.fixture
def source(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def export(source, *options):
    return command(
        "export", "--workdir", source, "--out", source.with_name("out"), "--no-stablehlo", *options
    )


def test_an_export_without_the_artifact_holds_the_weights_the_balance_and_no_path(source, tmp_path, capsys):
    assert export(source, "--balance", "auto") == 0
    out = tmp_path / "out"
    assert names_in(out) == names_in(source)
    np.testing.assert_equal(*(array_files.load(folder / "weights.npz") for folder in (out, source)))
    assert Run.open(out).config.evaluate.balance == Run.open(out).reading_balance == 0.35
    assert "secret" not in (out / "run.json").read_text()
    assert json.loads((out / "run.json").read_text())["config"]["train.warm_start"] == "first"
    assert export(source) == 1
    assert "out exists" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: {NAME: table[1:]}, f"{NAME} is float32 of shape (12, "),
        (lambda table: {NAME: table.astype(str)}, f"{NAME} is <U"),
        (lambda table: {}, f"{NAME} is absent"),
        (lambda table: {NAME: table, "params/more": table}, "should be absent"),
        (
            lambda table: {NAME: np.where(table > 1, np.nan, table)},
            f"{NAME} holds values that are not finite",
        ),
    ],
)
def test_weights_that_do_not_fit_are_named(source, tmp_path, capsys, change, message):
    arrays = array_files.load(source / "weights.npz")
    changed = change(arrays.pop(NAME))
    np.savez(source / "weights.npz", **arrays, **changed)
    assert export(source) == 1
    assert message in capsys.readouterr().err
    assert names_in(tmp_path) == {"run"}


@pytest.mark.parametrize("name", ["weights.npz", "statistics.npz", "run.json", "vocabulary.json"])
def test_a_truncated_or_missing_file_is_named(source, capsys, name):
    path = source / name
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert export(source) == 1
    assert name in capsys.readouterr().err
    path.unlink()
    assert export(source) == 1
    assert (name if name != "run.json" else "holds no run") in capsys.readouterr().err


@pytest.mark.parametrize("name", ["predicate_counts", "triplets", "annotated", "overlapping"])
@pytest.mark.parametrize(
    "change",
    [None, lambda values: values[..., 1:], lambda values: values * np.nan, lambda values: -1 - values],
    ids=["missing", "short", "nan", "negative"],
)
def test_statistics_that_do_not_fit_are_named(source, tmp_path, capsys, name, change):
    arrays = array_files.load(source / "statistics.npz")
    values = arrays.pop(name)
    np.savez(source / "statistics.npz", **arrays, **({name: change(values)} if change else {}))
    assert export(source) == 1
    assert f"statistics.npz: {name} is missing, damaged, or does not fit" in capsys.readouterr().err
    assert names_in(tmp_path) == {"run"}


def test_a_negative_size_in_the_config_is_named(source, capsys):
    manifest = json.loads((source / "run.json").read_text())
    manifest["config"]["train.batch_size"] = -8
    (source / "run.json").write_text(json.dumps(manifest))
    assert export(source) == 1
    assert re.search(r"run\.json: .*train\.batch_size", capsys.readouterr().err)


def test_weights_that_unpack_to_a_huge_array_are_refused_unread(source, capsys):
    arrays = array_files.load(source / "weights.npz") | {NAME: np.zeros(2**24, np.float32)}
    np.savez_compressed(source / "weights.npz", **arrays)
    tracemalloc.start()
    try:
        assert export(source) == 1
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()
    assert f"{NAME} is float32 of shape (16777216,)" in capsys.readouterr().err


def test_an_archive_that_could_unpack_without_bound_is_refused(tmp_path, monkeypatch):
    with (
        zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_BZIP2) as archive,
        archive.open("a.npy", "w") as file,
    ):
        np.save(file, np.zeros(100))
    with pytest.raises(InputError, match="compressed in a way that NumPy does not write"):
        array_files.load(tmp_path / "a.npz")
    array_files.save(tmp_path / "a.npz", {"a": np.zeros(100)})
    monkeypatch.setattr(array_files, "MAX_BYTES", 800)
    with pytest.raises(InputError, match="pass the limit of 800"):
        array_files.load(tmp_path / "a.npz")


@given(
    st.sampled_from([np.savez, np.savez_compressed]), st.floats(0, 1, exclude_max=True), st.integers(0, 255)
)
def test_a_changed_byte_never_gives_other_values(tmp_path_factory, save, place, byte):
    buffer, path = io.BytesIO(), tmp_path_factory.getbasetemp() / "changed.npz"
    save(buffer, a=np.arange(6.0))
    content = bytearray(buffer.getvalue())
    content[int(place * len(content))] = byte
    path.write_bytes(content)
    try:
        arrays = array_files.load(path)
    except InputError as error:
        assert "changed.npz" in str(error)
    else:
        assert all(values.tolist() == list(range(6)) for values in arrays.values())


def test_a_header_that_states_fewer_values_than_are_stored_is_refused(tmp_path):
    np.savez(path := tmp_path / "a.npz", a=np.arange(90_000))
    path.write_bytes(path.read_bytes().replace(b"(90000,)", b"(10000,)"))
    with pytest.raises(InputError, match="more than its header states"):
        array_files.load(path)


@pytest.mark.parametrize(
    ("module", "function", "code"), [(np, "savez", errno.ENOSPC), (os, "mkdir", errno.EROFS)]
)
def test_a_full_or_read_only_folder_is_named_and_left_empty(
    source, tmp_path, monkeypatch, capsys, module, function, code
):
    def fail(*arguments, **options):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(module, function, fail)
    assert export(source) == 1
    assert f"cannot write {tmp_path / 'out'}: {os.strerror(code)}" in capsys.readouterr().err
    assert names_in(tmp_path) == {"run"}

"""No output replaces an input, and no address becomes a local folder."""

import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from dbiased_jax import InputError, Predictor
from dbiased_jax.runs.trained_model import BUNDLED_MODEL
from tests.builders import command, write_lines
from tests.formats import samples

OBJECTS = [{"label": "person", "box": [20, 10, 60, 90]}, {"label": "hat", "box": [30, 5, 50, 20]}]
LINE = {"id": "a.png", "objects": OBJECTS, "relations": [{"subject": 0, "predicate": "wear", "object": 1}]}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(folder, capsys, *arguments):
    before = contents(folder)
    assert command(*arguments, "--overwrite") == 1
    assert "would replace the input" in capsys.readouterr().err
    assert contents(folder) == before


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a", "b", "seen"):
        write_lines(tmp_path / name, [LINE])
    shutil.copytree(BUNDLED_MODEL, "model")
    shutil.copy("model/vocabulary.json", "names")
    Path("triplets").write_text('[["person", "wear", "hat"]]')
    for name in ("photos", "drawn", "features", "detector"):
        Path(name).mkdir()
    Image.new("RGB", (100, 100)).save("photos/a.png")
    Path("features/a.npz").write_text("arrays")
    Path("detector/config.json").write_text("{}")
    Path("link").symlink_to("a")
    Path("album").symlink_to("photos")
    os.link("photos/a.png", "drawn/a.png")
    return tmp_path


@pytest.mark.parametrize(
    "words",
    [
        "predict a --out a",
        "predict a --out link",
        "predict link --out photos/../a",
        "predict a --workdir model --out model/weights.npz",
        "predict a --features features --out features/a.npz",
        "predict a --detector detector --out detector/config.json",
        "predict a --detector detr:detector --out detector/config.json",
        "predict a --photos photos --out album/a.png",
        "predict a --photos photos --draw drawn",
        "predict photos --out photos/a.png",
        "score a b --json a",
        "score a b --json b",
        "score a b --seen seen --json seen",
        "score a b --vocabulary names --json names",
        "score a b --zero-shot triplets --json triplets",
        "convert a --out link",
        "convert a --vocabulary names --save-vocabulary names",
        "convert a --photos album --out photos/a.png",
        "evaluate --workdir model --json model/run.json",
    ],
)
def test_an_input_is_never_replaced(folder, capsys, words):
    assert_refused(folder, capsys, *words.split())


@pytest.mark.parametrize("sample", [sample for sample, name in samples.FORMAT_OF.items() if name != "graphs"])
def test_no_file_of_a_source_is_replaced(tmp_path, capsys, sample):
    convert = "convert", sample(tmp_path), "--format", samples.FORMAT_OF[sample]
    for path in contents(tmp_path):
        assert_refused(tmp_path, capsys, *convert, "--out", path)
    own = "--out", tmp_path / "graphs.json", "--save-vocabulary", tmp_path / "vocabulary.json", "--overwrite"
    assert command(*convert, *own) == command(*convert, *own) == 0


def test_the_companions_of_a_source_file_are_kept(tmp_path, capsys):
    source = samples.vrd(tmp_path) / "annotations_test.json"
    assert_refused(tmp_path, capsys, "convert", source, "--format", "vrd", "--out", tmp_path / "objects.json")


def test_a_set_is_not_replaced_with_its_inputs_inside(tmp_path, capsys):
    source, out = samples.vrd(tmp_path / "vrd"), tmp_path / "set"
    prepare = "prepare", "--format", "vrd", "--out", out
    assert command(*prepare, source) == command(*prepare, source, "--overwrite") == 0
    assert_refused(tmp_path, capsys, *prepare, source, "--vocabulary", out / "vocabulary.json")
    (tmp_path / "link").symlink_to(shutil.copytree(source, out / "vrd"))
    assert_refused(tmp_path, capsys, *prepare, tmp_path / "link")


def test_no_file_of_a_run_or_of_its_data_is_replaced(copied, tmp_path, capsys):
    for path in contents(copied):
        if not path.name.startswith("."):  # A lock holds nothing.
            assert_refused(copied, capsys, "evaluate", "--workdir", copied, "--json", path)
    (tmp_path / "report").mkdir()
    (tmp_path / "report/index.html").symlink_to(copied / "metrics.json")
    assert_refused(tmp_path, capsys, "report", copied, "--out", tmp_path / "report")


def test_results_beside_the_inputs_can_be_replaced(folder):
    words = "predict a --workdir model --photos . --out model/graphs.jsonl --draw pictures --overwrite"
    write_lines(folder / "a", [LINE | {"photo": "photos/a.png"}])
    assert command(*words.split()) == command(*words.split()) == 0


def test_a_drawing_replaces_neither_the_photo_nor_the_model(folder):
    predictor, before = Predictor("model"), contents(folder)
    for photo in ("photos/a.png", Image.open("photos/a.png")):
        for draw in ("photos/a.png", "album/a.png", "drawn/a.png", "model/weights.npz"):
            with pytest.raises(InputError, match="would replace the input"):
                predictor(photo, OBJECTS, draw=draw)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("convert a --out gs://bucket/a", "--out"),
        ("convert s3://bucket/a", "SOURCE"),
        ("prepare a --out GS://bucket", "--out"),
        ("prepare a --photos photos --detector hf://some/model", "--detector"),
        ("predict a --detector detr:gs://bucket/detr", "--detector"),
        ("train --workdir gs://bucket/run", "--workdir"),
        ("train --config gs://bucket/config.py", "--config"),
        ("train --config.data.path=gs://bucket/set", "config.data.path"),
        ("sweep --config vrd_tables --config.train.warm_start gs://bucket/run", "config.train.warm_start"),
        ("evaluate --workdir model --data gs://", "--data"),
        ("predict a file:///a.jpg", "INPUT"),
        ("score a b --json az://bucket/scores.json", "--json"),
        ("report model --out gs://bucket/report", "--out"),
        ("export --workdir model --no-stablehlo --out gs://bucket/model", "--out"),
    ],
)
def test_an_address_is_refused(folder, capsys, words, name):
    before = set(folder.iterdir())
    assert command(*words.split()) == 1
    message = capsys.readouterr().err
    assert f"{name} is a " in message and ":// address" in message and "Mount the bucket" in message
    assert set(folder.iterdir()) == before


@pytest.mark.parametrize("address", ["gs://bucket/a", Path("gs://bucket/a")])
def test_the_predictor_refuses_an_address(address):
    for call in (
        lambda: Predictor(address),
        lambda: Predictor(detector=address),
        lambda: Predictor()(address),
        lambda: Predictor()(objects=OBJECTS, draw=address),
    ):
        with pytest.raises(InputError, match="is a gs:// address"):
            call()


@pytest.mark.parametrize("name", ["C:/graphs", "12:30/graphs", "runs/base:tde/graphs", "a:b"])
def test_other_colons_are_local(folder, name):
    assert command("convert", "a", "--out", name) == 0
    assert Path(name).is_file()


def test_a_detectors_kind_is_no_scheme(folder):
    assert command("predict", "a", "--detector", f"detr:{folder}/detector") == 0


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_a_path_through_a_folder_that_is_yet_to_be_made_leads_to_no_input(tmp_path, flags):
    line = '{"id": 1, "objects": [{"label": "sky", "box": [0, 0, 9, 9]}]}'
    (tmp_path / "a").write_text(line)
    assert command("convert", tmp_path / "a", "--out", tmp_path / "new/../a", *flags) == 1
    (tmp_path / "b").write_text("mine")
    assert command("convert", tmp_path / "a", "--out", tmp_path / "other/../b") == 1
    assert [(tmp_path / name).read_text() for name in "ab"] == [line, "mine"]

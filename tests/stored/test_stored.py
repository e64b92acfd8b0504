"""Files that earlier releases wrote. README.md says how they were made."""

import json
import re
import runpy
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest

from dbiased_jax.config.checks import choose_decoding
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.formats import run_manifest
from dbiased_jax.metrics.results import Results
from dbiased_jax.reports.method_labels import settings_of
from dbiased_jax.runs.checkpoints import Checkpoints
from dbiased_jax.runs.run import Run
from dbiased_jax.runtime.tensorflow_import import tensorflow_datasets
from tests.builders import command, flags_of, read_examples, read_lines

pytestmark = pytest.mark.usefixtures("quick_compilation")

HERE = Path(__file__).parent
StandaloneModel = runpy.run_path(str(HERE.parents[1] / "examples/run_stablehlo.py"))["Model"]

WIDTHS = ("hidden", "embedding_width", "pair_width", "union_hidden", "feed_forward")
FIRST_FLAGS = flags_of(
    **{f"model__{width}": 8 for width in WIDTHS},
    model__map_width=2,
    optimizer__learning_rate=0.02,
    train__batch_size=4,
    train__steps=20,
    train__validate_every=10,
)
MODELS = [
    "default",
    *(f"{name}-export" for name in ["default", "tde", "cogtree", "adjusted", "resampling", "tail", "joined"]),
]


@pytest.fixture
def format_1(tmp_path, monkeypatch):
    with tarfile.open(HERE / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def metrics_in(path):
    return json.loads(Path(path).read_text())["metrics"]


def test_the_set_opens(format_1):
    prepared = PreparedSet(Path("set"))
    examples = {split: read_examples(prepared, split) for split in prepared.description.images}
    assert {split: len(found) for split, found in examples.items()} == {"train": 7, "val": 1, "test": 2}
    graph, features = examples["val"][0]
    assert (graph.id, graph.size, graph.labels.tolist()) == ("scene-7", (640, 480), [11, 1, 11, 8, 12])
    assert prepared.vocabulary.objects[graph.labels[0] - 1] == "bench"
    assert graph.relations.tolist() == [[1, 0, 4], [2, 0, 1], [3, 0, 1], [3, 1, 1], [4, 2, 1]]
    assert graph.boxes[0] == pytest.approx([252.4268, 222.6442, 328.0486, 337.8653])
    assert {
        name: (values.shape, round(values.sum(dtype=float), 2))
        for name, values in vars(features).items()
        if values is not None
    } == {
        "feature_map": ((6, 8, 4), 0.32),
        "box_features": ((5, 24), -3.5),
        "box_logits": ((5, 13), 12.77),
        "detection_boxes": ((5, 4), 5199.76),
        "detection_features": ((5, 24), -6.76),
        "detection_logits": ((5, 13), 4.3),
        "detection_class_boxes": ((5, 13, 4), 67615.0),
    }
    assert prepared.statistics(["train"]).predicate_counts[1:].tolist() == [16, 8, 8, 6, 3, *[0] * 7]
    [record] = tensorflow_datasets().builder_from_directory("set").as_dataset(split="val").as_numpy_iterator()
    np.testing.assert_array_equal(record["relations"], graph.relations)


def test_the_results_are_read_and_reported(format_1, capsys):
    results, expected = Results.read(Path("default")), metrics_in("expected/default.json")
    assert results.scores.metrics == expected
    assert results.outcomes.figures()["Mean"] == pytest.approx(expected["Mean"])
    assert command("report", "default", "finished", "--out", "report") == 0
    printed = capsys.readouterr().out
    assert f"{expected['Mean']:.1f}" in printed and "no pixels" in printed and results.scores.data == "set"


@pytest.mark.parametrize("workdir", MODELS)
def test_a_model_scores_and_predicts_as_it_did(format_1, workdir):
    name = workdir.removesuffix("-export")
    assert command("evaluate", "--workdir", workdir, "--data", "set", "--json", "now.json") == 0
    now = metrics_in("now.json")
    now.pop("both_ends", None)  # The first release did not report it.
    assert now == pytest.approx(metrics_in(f"expected/{name}.json"), abs=1e-4)
    if Path(f"expected/{name}.jsonl").exists():
        assert (
            command("predict", "boxes.jsonl", "--workdir", workdir, "--features", "features", "--out", "now")
            == 0
        )
        [line], [then] = read_lines(Path("now")), read_lines(Path(f"expected/{name}.jsonl"))
        for entry in line["objects"]:  # The first release gave no names.
            assert entry.pop("name").startswith(entry["label"])
        for part in ("objects", "relations"):
            assert line[part] == [
                each | {"score": pytest.approx(each["score"], abs=1e-4)} for each in then[part]
            ]


def test_the_artifact_predicts_as_the_run_did(format_1):
    [then] = read_lines(Path("expected/default.jsonl"))
    model = StandaloneModel(Path("default-export"))
    with np.load("features/a.npz") as arrays:
        result = model(
            boxes=[each["box"] for each in then["objects"]],
            image_size=[then["width"], then["height"]],
            features=arrays["box_features"],
            labels=[model.manifest["object_names"].index(each["label"]) for each in then["objects"]],
            feature_map=arrays["feature_map"],
        )
    names = [f"{each['label']} {number}" for number, each in enumerate(then["objects"])]
    scores = [each["score"] for each in then["objects"]]
    assert list(model.relations(result)) == [
        (
            pytest.approx(each["score"] * scores[each["subject"]] * scores[each["object"]], abs=1e-4),
            names[each["subject"]],
            each["predicate"],
            names[each["object"]],
        )
        for each in then["relations"]
    ]


@pytest.mark.parametrize("first_command", [True, False])
def test_an_unfinished_run_resumes_to_the_weights_of_the_unbroken_one(format_1, monkeypatch, first_command):
    one = jax.devices()[:1]  # As the release had. Each device draws its own dropout masks.
    monkeypatch.setattr(jax, "devices", lambda: one)
    flags = ["--config", "base", "--data", "set", *FIRST_FLAGS, "--config.data.boxes_only=true"]
    assert command("train", "--workdir", "unfinished", *flags * first_command) == 0
    now, then = (Checkpoints(Path(run), "latest").restore("variables") for run in ("unfinished", "finished"))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), now, then)
    # A report pools it with the release's runs of the same recipe.
    assert settings_of(Results.read(Path("unfinished"))) == settings_of(Results.read(Path("finished")))


@pytest.mark.parametrize("workdir", MODELS)
def test_an_upgraded_manifest_is_the_one_that_would_be_written_now(format_1, workdir):
    upgraded, run = run_manifest.read(Path(workdir), dict)["config"], Run.open(Path(workdir))
    assert upgraded.keys() == run.fields.keys() - {
        "data.needs_pixels",
        "data.other_paths",
        "evaluate.zero_shot",
        "model.count_boxes",
        "model.pair_network",
        "model.text_names",
    }
    stored, run.config.evaluate.decoding = run.config.evaluate.decoding, None
    choose_decoding(run.config)
    assert run.config.evaluate.decoding == stored


@pytest.mark.parametrize(
    ("manifest", "line"),
    [
        ("set/prepared.json", "train --data set --workdir new"),
        ("set/prepared.json", "evaluate --workdir default"),
        ("default/run.json", "train --data set --workdir default"),
        ("default/run.json", "evaluate --workdir default"),
        ("default/run.json", "predict boxes.jsonl --workdir default"),
        ("default/run.json", "export --workdir default --out new"),
        ("default/run.json", "report default --out new"),
        ("tail-export/run.json", "predict boxes.jsonl --workdir tail-export"),
        ("tail-export/run.json", "train --data set --workdir new --config.train.warm_start=tail-export"),
    ],
)
def test_a_newer_format_is_refused(format_1, capsys, manifest, line):
    """Whatever else the newer file holds."""
    Path(manifest).write_text(json.dumps({"format_version": 99}))
    assert command(*line.split()) == 1
    assert re.search(f"{manifest} has format version 99.* Upgrade dbiased-jax", capsys.readouterr().err)


def test_a_newer_artifact_is_refused(format_1):
    Path("default-export/model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ValueError, match="export has format version 99"):
        StandaloneModel(Path("default-export"))

"""Files that earlier code wrote. README.md says how they were made."""

import json
import runpy
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest

from dbiased_jax.config import loading
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.datasets.tensorflow_runtime import tensorflow_datasets
from dbiased_jax.formats.manifests import FORMAT_VERSION
from dbiased_jax.metrics.results import Results
from dbiased_jax.reports.settings import settings_of
from dbiased_jax.runs.checkpoints import Checkpoints
from dbiased_jax.runs.run import Run
from tests.builders import command, flags_of, read_examples, read_lines

pytestmark = pytest.mark.usefixtures("quick_compilation")

HERE = Path(__file__).parent
StandaloneModel = runpy.run_path(str(HERE.parents[1] / "examples/run_stablehlo.py"))["Model"]

FIGURES = {"R@50": 8.33333, "mR@50": 2.77778, "Mean": 7.15278}
EARLY_FIGURES = {"R@50": 35.0, "mR@50": 15.27778, "Mean": 34.63542}
ONE_MORE_STEP = flags_of(
    **{
        f"model__{width}": 8
        for width in ("hidden", "embedding_width", "pair_width", "union_hidden", "feed_forward")
    },
    model__map_width=2,
    optimizer__learning_rate=0.02,
    train__batch_size=4,
    train__steps=31,
)


def unpack(name, folder, prefix=""):
    with tarfile.open(HERE / f"{name}.tar.xz") as archive:
        archive.extractall(folder, [each for each in archive if each.name.startswith(prefix)], filter="data")


@pytest.fixture
def format_1(tmp_path, monkeypatch):
    unpack("format-1", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def early(tmp_path, monkeypatch):
    unpack("format-1", tmp_path, "set")
    unpack("format-1-early", tmp_path)
    monkeypatch.chdir(tmp_path)


def assert_figures(metrics, expected):
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def assert_evaluates_to(expected, *arguments):
    assert command("evaluate", *arguments, "--json", "now.json") == 0
    assert_figures(json.loads(Path("now.json").read_text())["metrics"], expected)


def assert_predicts_as_it_did(*arguments):
    assert command("predict", "boxes.jsonl", *arguments, "--out", "now.jsonl") == 0
    [now], [then] = read_lines(Path("now.jsonl")), read_lines(Path("predictions.jsonl"))
    for part in ("objects", "relations"):
        assert now[part] == [each | {"score": pytest.approx(each["score"], abs=1e-4)} for each in then[part]]


def assert_has_gone_one_step_on(before):
    """A fresh start would not be this close to the stored weights."""
    latest = Checkpoints(Path("run"), "latest")
    assert latest.steps == [30, 31]
    moves = jax.tree.map(lambda a, b: np.abs(a - b).max(), latest.restore("variables"), before)
    assert 0 < max(jax.tree.leaves(moves["params"])) < 0.02
    assert Results.is_finished(Path("run"))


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
    results = Results.read(Path("run"))
    assert_figures(results.scores.metrics, FIGURES)
    assert_figures(results.outcomes.figures(), FIGURES)
    # A report pools it with later runs of the same recipe.
    assert settings_of(results.config) == settings_of(loading.fields(Run.open(Path("run")).config))
    assert command("report", "run", "--out", "report") == 0
    assert "8.3" in capsys.readouterr().out


@pytest.mark.parametrize("workdir", ["run", "export"])
def test_the_run_and_the_export_score_and_predict_as_they_did(format_1, workdir):
    assert_evaluates_to(FIGURES, "--workdir", workdir, "--data", "set")
    assert_predicts_as_it_did("--workdir", workdir, "--features", "features")


def test_the_artifact_predicts_as_the_run_did(format_1):
    [then] = read_lines(Path("predictions.jsonl"))
    model = StandaloneModel(Path("export"))
    with np.load("features/a.npz") as arrays:
        result = model(
            boxes=[each["box"] for each in then["objects"]],
            image_size=[then["width"], then["height"]],
            features=arrays["box_features"],
            logits=arrays["box_logits"],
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


def test_the_run_resumes_with_the_changelogs_flags(format_1):
    before = Checkpoints(Path("run"), "latest").restore("variables")
    flags = flags_of(
        task="sgcls",
        model__encoder="mlp",
        data__every_relation=False,
        evaluate__balance_per_image=False,
        data__background_share=1,
        model__pair_dropout=0,
        model__layout_noise=0,
        optimizer__sam_radius=0,
        train__least_steps=600,
    )
    assert command("train", "--data", "set", "--workdir", "run", *ONE_MORE_STEP, *flags) == 0
    assert_has_gone_one_step_on(before)


@pytest.mark.parametrize(
    ("manifest", "line"),
    [
        ("set/prepared.json", "train --data set --workdir new"),
        ("set/prepared.json", "evaluate --workdir run"),
        ("run/run.json", "train --data set --workdir run"),
        ("run/run.json", "evaluate --workdir run"),
        ("run/run.json", "predict boxes.jsonl --workdir run"),
        ("run/run.json", "export --workdir run --out new"),
        ("run/run.json", "report run --out new"),
        ("export/run.json", "predict boxes.jsonl --workdir export"),
        ("export/run.json", "train --data set --workdir new --config.train.warm_start=export"),
    ],
)
def test_a_newer_format_is_refused(format_1, capsys, manifest, line):
    """Whatever else the newer file holds."""
    Path(manifest).write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    assert command(*line.split()) == 1
    assert (
        f"{manifest} has format version {FORMAT_VERSION + 1}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade dbiased-jax."
    ) in capsys.readouterr().err


def test_a_newer_artifact_is_refused(format_1):
    Path("export/model.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(ValueError, match=f"export has format version {FORMAT_VERSION + 1}"):
        StandaloneModel(Path("export"))


def test_the_early_run_scores_and_predicts_as_it_did(early):
    assert_evaluates_to(EARLY_FIGURES, "--workdir", "run")
    assert_predicts_as_it_did("--workdir", "run")


def test_the_early_run_resumes_with_the_classic_variant(early):
    before = Checkpoints(Path("run"), "latest").restore("variables")
    flags = [*ONE_MORE_STEP, *flags_of(data__boxes_only=True)]
    assert command("train", "--config", "base:classic", "--data", "set", "--workdir", "run", *flags) == 0
    assert_has_gone_one_step_on(before)

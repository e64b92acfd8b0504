import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.datasets import generated
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.prepare import writer
from dbiased_jax.runtime.tensorflow_import import tensorflow, tensorflow_datasets
from dbiased_jax.training.planning import plan_run
from dbiased_jax.training.training_batches import Feed
from tests.builders import command, config_of, flags_of, read_examples, write_lines

OBJECTS = [{"label": "cat", "box": [0, 0, 30, 30]}, {"label": "mat", "box": [0, 20, 90, 60]}]
LINES = [
    {
        "id": f"in/{n}.jpg",
        "objects": OBJECTS,
        "relations": [{"subject": 0, "predicate": "on", "object": 1}],
        "split": split,
    }
    for n, split in enumerate(["train", "train", "val", "test"])
]


def test_records_come_back_as_written_also_through_tfds(scenes):
    source = generated.GeneratedScenes(120)
    graphs = [graph for graph in source.graph_set.graphs if graph.split == "test"]
    builder = tensorflow_datasets().builder_from_directory(scenes.folder)
    assert {name: split.num_examples for name, split in builder.info.splits.items()} == {
        "train": 84,
        "val": 12,
        "test": 24,
    }
    through_tfds = builder.as_dataset(split="test").as_numpy_iterator()
    for graph, features, ours, theirs in zip(
        graphs, source.features(graphs), read_examples(scenes, "test"), through_tfds, strict=True
    ):
        assert (ours.graph.id, theirs["id"].decode(), ours.graph.size) == (graph.id, graph.id, graph.size)
        for field in ("boxes", "labels", "relations"):
            np.testing.assert_array_equal(getattr(ours.graph, field), getattr(graph, field))
            np.testing.assert_array_equal(theirs[field], getattr(graph, field))
        for field, values in features.arrays().items():
            np.testing.assert_allclose(getattr(ours.features, field), values, rtol=1e-3, atol=1e-6)
            np.testing.assert_array_equal(theirs[field].ravel(), getattr(ours.features, field).ravel())


def test_batches_depend_only_on_seed_and_step(scenes):
    def batches(steps, seed=0):
        run = plan_run(config_of("quickstart:sgdet", seed=seed, data__flip=True), scenes)
        return [jax.tree.leaves(batch) for batch in Feed(run, scenes).batches(steps, devices=2)]

    unbroken = batches(range(14))
    np.testing.assert_equal(batches(range(9, 14)), unbroken[9:])
    with pytest.raises(AssertionError):
        np.testing.assert_equal(batches(range(1), seed=1), unbroken[:1])


@pytest.mark.parametrize("damage", ["flip a byte", "cut in a record", "cut between records"])
def test_damaged_records_are_named(scenes, tmp_path, damage):
    copy = PreparedSet(shutil.copytree(scenes.folder, tmp_path / "set"))
    [path] = copy.folder.glob("*-test.tfrecord*")
    content = bytearray(path.read_bytes())
    content[500] ^= damage == "flip a byte"
    ends = {"cut in a record": -9, "cut between records": copy.index(["test"]).offsets[-1]}
    path.write_bytes(content[: ends.get(damage)])
    with pytest.raises(InputError, match=r"(damaged|cut short).*prepare"):
        read_examples(copy, "test")


def test_a_newer_format_is_refused(scenes, tmp_path):
    manifest = json.loads((scenes.folder / "prepared.json").read_text())
    (tmp_path / "prepared.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        PreparedSet(tmp_path)


def test_an_interrupted_preparation_resumes_and_is_never_taken_for_whole(scenes, tmp_path):
    class Failing(generated.GeneratedScenes):
        fail_at = "val"

        def features(self, graphs):
            asked.append(graphs[0].split)
            if graphs[0].split == self.fail_at:
                raise KeyboardInterrupt
            return super().features(graphs)

    source, asked = Failing(120), []
    with pytest.raises(KeyboardInterrupt):
        writer.write(source.graph_set, tmp_path / "set", source)
    assert not (tmp_path / "set").exists()
    shutil.copytree(tmp_path / "set.dbiased-partial", tmp_path / "changed.dbiased-partial")

    source.fail_at = None
    writer.write(source.graph_set, tmp_path / "set", source)
    assert asked == ["train", "val", "val", "test"]
    assert PreparedSet(tmp_path / "set").description == scenes.description
    assert not (tmp_path / "set.dbiased-partial").exists()

    changed = dataclasses.replace(source.graph_set, graphs=source.graph_set.graphs[1:])
    writer.write(changed, tmp_path / "changed", source)
    assert asked[4:] == ["train", "val", "test"]


def test_nothing_is_overwritten_unasked(tmp_path, capsys):
    source, out = write_lines(tmp_path / "labels.jsonl", LINES), tmp_path / "set"
    assert command("prepare", source, "--out", tmp_path, "--overwrite") == 1
    assert "is not a prepared set" in capsys.readouterr().err
    assert command("prepare", source, "--out", out) == 0
    assert command("prepare", source, "--out", out) == 1
    assert "--overwrite" in capsys.readouterr().err

    (out / "notes.txt").write_text("mine")
    assert command("prepare", write_lines(source, LINES[1:]), "--out", out, "--overwrite") == 0
    assert PreparedSet(out).description.images["train"] == 1
    assert (out / "notes.txt").read_text() == "mine"


@pytest.fixture
def prepare_with(tmp_path):
    """Prepares the four images with good feature files, but for the changes to the last."""

    def prepare(**changes):
        (tmp_path / "features/in").mkdir(parents=True)
        good = {"box_features": np.ones((2, 5)), "pair_features": np.arange(6).reshape(2, 3)}
        for name in ("0", "1.jpg", "2"):
            np.savez(tmp_path / f"features/in/{name}.npz", **good)
        if arrays := {key: values for key, values in (good | changes).items() if values is not None}:
            np.savez(tmp_path / "features/in/3.npz", **arrays)
        source = write_lines(tmp_path / "labels.jsonl", LINES)
        return command("prepare", source, "--features", tmp_path / "features", "--out", tmp_path / "set")

    return prepare


def test_a_users_own_arrays_are_imported(prepare_with, tmp_path):
    assert prepare_with(box_features=np.full((2, 5), 7.5)) == 0
    [example] = read_examples(PreparedSet(tmp_path / "set"), "test")
    assert example.features.box_features.tolist() == [[7.5] * 5] * 2
    assert example.features.pair_features.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"box_features": np.ones((3, 5))}, "3.npz, box_features: has shape (3, 5); expected (2, width)"),
        ({"box_features": np.ones((2, 6))}, "(6,) here, but rows of shape (5,) for earlier images"),
        ({"box_features": [[0] * 5, [0, 0, np.nan, 0, 0]]}, "3.npz, box_features: holds NaN at [1, 2]"),
        ({"box_features": np.full((2, 5), -np.inf)}, "holds -inf, which is beyond"),
        ({"box_features": np.full((2, 5), 65_520)}, "holds 65520, which is beyond ±65504"),
        ({"box_logits": np.ones((2, 1))}, "box_logits: has one column"),
        ({"box_features": np.full((2, 5), None)}, "3.npz: not a readable .npz file of plain arrays"),
        ({"box_features": np.full((2, 5), "1")}, "Give numbers"),
        ({"pair_features": None}, "pair_features: absent here"),
        ({"feature_map": np.ones((2, 2, 2))}, "State the width and height of 'in/3.jpg'"),
        ({"box_feature": np.ones(2)}, "Did you mean 'box_features'"),
        ({"detection_features": np.ones((2, 5))}, "no detection_boxes"),
        (
            {"box_features": None, "pair_features": None},
            "1 of 4 images have no feature file, such as 'in/3.jpg'",
        ),
    ],
)
def test_bad_arrays_are_refused(prepare_with, tmp_path, capsys, changes, message):
    assert prepare_with(**changes) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "set").exists()


@pytest.mark.parametrize(
    ("detections", "fields", "message"),
    [
        ([[9, 0, 3, 5]] * 2, {}, "inverted"),
        ([[0, 0, 0.5, 0.5]] * 2, {}, "fractions"),
        ([[70, 70, 99, 99]] * 2, {"task": "sgdet"}, "two detections that match"),
        ([[0, 0, 9, 9]] * 2, {"data__flip": True, "data__flip_swaps": (("on", "on"),)}, "cannot be mirrored"),
    ],
)
def test_features_that_cannot_train_a_model_are_refused(tmp_path, capsys, detections, fields, message):
    (tmp_path / "in").mkdir()
    for number in range(len(LINES)):
        arrays = {"detection_logits": np.ones((2, 3)), "pair_features": np.ones((2, 3))}
        np.savez(tmp_path / f"in/{number}.npz", detection_boxes=detections, **arrays)
    source = write_lines(tmp_path / "labels.jsonl", [line | {"width": 100, "height": 100} for line in LINES])
    training = "--data", tmp_path / "set", "--workdir", tmp_path / "run", *flags_of(**fields)
    assert command("prepare", source, "--features", tmp_path, "--out", tmp_path / "set") or command(
        "train", *training
    )
    assert message in capsys.readouterr().err


def test_a_stream_has_no_tuner_whose_sleep_would_delay_its_end(scenes, monkeypatch):
    dataset, tuned = tensorflow().data.Dataset, []
    start = dataset.as_numpy_iterator
    monkeypatch.setattr(
        dataset,
        "as_numpy_iterator",
        lambda self: tuned.append(self.options().autotune.enabled) or start(self),
    )
    read_examples(scenes, "test", 1)
    assert tuned == [False]

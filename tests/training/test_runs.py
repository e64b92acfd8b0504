"""A run's life through the command line: train, resume, evaluate, move, predict, export."""

import json
import shutil
import signal

import jax
import numpy as np
import pytest

from dbiased_jax import Predictor
from dbiased_jax.config.defaults import SMALL_NETWORK
from dbiased_jax.datasets import generated
from dbiased_jax.files.locks import sole_writer
from dbiased_jax.formats import graph_lines
from dbiased_jax.runs.checkpoints import Checkpoints
from dbiased_jax.runs.run import Run
from dbiased_jax.runtime.tensorflow_import import tensorflow
from dbiased_jax.training import train as training
from dbiased_jax.training.step import make_train_step
from dbiased_jax.training.training_batches import Feed
from tests.builders import command, random_boxes, read_lines, train, write_lines


def metrics_of(path):
    return json.loads(path.read_text())["metrics"]


def test_a_run_records_its_results_and_no_absolute_path(finished):
    record = json.loads((finished / "metrics.json").read_text())
    assert (record["task"], record["split"], record["images"]) == ("predcls", "test", 24)
    assert record["data"] == "data" and "no pixels" in record["inputs"]
    assert record["caveats"] == [generated.CAVEAT]
    losses = [value for _, value in record["history"]["loss/total"]]
    assert losses[-1] < 0.6 * losses[0]
    assert record["step"] == max(record["history"]["val/Mean"], key=lambda entry: entry[1])[0]
    [events] = (finished / "tensorboard").iterdir()
    read = tensorflow().compat.v1.train.summary_iterator(str(events))
    scalars = {(value.tag, event.step): value.simple_value for event in read for value in event.summary.value}
    assert scalars["loss/total", 60] == pytest.approx(losses[-1], abs=1e-4)
    assert {("loss/kl", 20), ("val/mR_at_50", 40)} <= set(scalars)
    files = [path for path in finished.rglob("*") if path.is_file()]
    assert not [path for path in files if str(finished.parent).encode() in path.read_bytes()]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_saves_and_resumes_to_the_same_weights(
    finished, tmp_path, monkeypatch, capsys, number
):
    def interrupted(*arguments):
        for step, batch in enumerate(batches(*arguments), start=1):
            if step == 33:
                signal.raise_signal(number)
            yield batch

    batches = Feed.batches
    monkeypatch.setattr(Feed, "batches", interrupted)
    assert train(tmp_path) == 130
    assert Checkpoints(tmp_path, "latest").step == 33
    assert train(tmp_path) == 0
    assert "Resuming after step 33" in capsys.readouterr().err
    for series, item in [("latest", "variables"), ("latest", "optimizer"), ("best", "variables")]:
        np.testing.assert_equal(
            *(Checkpoints(folder, series).restore(item) for folder in (tmp_path, finished))
        )
    assert metrics_of(tmp_path / "metrics.json") == metrics_of(finished / "metrics.json")


def test_only_the_length_of_a_run_may_change(copied, scenes, capsys, tmp_path):
    assert train(copied, loss__kl_weight=2, seed=1) == 1
    assert "loss.kl_weight: 0.5 there, 2.0 here\n  seed: 0 there, 1 here" in capsys.readouterr().err
    assert train(copied, train__steps=30) == 1
    assert "already done 60 steps" in capsys.readouterr().err
    with sole_writer(copied):
        assert train(copied) == 1
    assert "another process" in capsys.readouterr().err
    assert train(copied, train__steps=65) == 0
    assert "Stopped at step 65: all steps are done" in capsys.readouterr().err

    shutil.rmtree(copied / "data")
    assert train(copied, train__steps=70, data__generated_images=50) == 1
    assert "another data set" in capsys.readouterr().err


def test_a_resumed_run_takes_its_stored_config_and_only_what_is_given_is_compared(
    copied, monkeypatch, capsys
):
    monkeypatch.setitem(SMALL_NETWORK, "model.dropout", 0.4)
    assert train(copied, train__steps=61) == 0
    assert "with its own model.dropout" in capsys.readouterr().err
    assert command("train", "--workdir", copied, "--config.train.steps=62") == 0
    assert command("train", "--workdir", copied) == 0
    config = Run.open(copied).config
    assert (config.train.steps, config.model.dropout, config.train.batch_size) == (62, 0.1, 6)
    assert command("train", "--workdir", copied, "--config.model.dropout=0.4") == 1
    assert "model.dropout: 0.1 there, 0.4 here" in capsys.readouterr().err


def test_a_config_without_its_variant_is_another_run(copied, capsys):
    run = Run.open(copied)
    run.config.loss.kl_weight = 0
    run.save(copied)
    assert train(copied) == 1
    assert "loss.kl_weight: 0.0 there, 0.5 here" in capsys.readouterr().err


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_weights(copied, monkeypatch, capsys):
    def poisoned(*arguments):
        for step, batch in enumerate(batches(*arguments), start=61):
            yield batch._replace(images=batch.images._replace(sizes=batch.images.sizes * (step != 63)))

    batches = Feed.batches
    monkeypatch.setattr(Feed, "batches", poisoned)
    assert train(copied, train__steps=70) == 1
    assert "not finite at step 63. The weights of step 60 are kept" in capsys.readouterr().err
    assert all(
        np.isfinite(leaf).all()
        for leaf in jax.tree.leaves(Checkpoints(copied, "latest").restore("variables"))
    )


@pytest.mark.parametrize("batch_size", [32, 1, 5])
def test_evaluate_repeats_the_test_figures_at_any_batch_size(copied, batch_size):
    run = Run.open(copied)
    run.config.evaluate.batch_size = batch_size
    run.save(copied)
    assert command("evaluate", "--workdir", copied, "--json", copied / "again.json") == 0
    assert metrics_of(copied / "again.json") == metrics_of(copied / "metrics.json")


def test_a_moved_run_and_its_export_predict_without_the_data_and_score_the_same(copied, tmp_path):
    shutil.rmtree(copied / "data")
    truth, graphs = tmp_path / "truth.jsonl", generated.GeneratedScenes(120).graph_set.graphs
    with truth.open("w") as file:
        graph_lines.write([graph for graph in graphs if graph.split == "test"], generated.VOCABULARY, file)
    assert command("export", "--workdir", copied, "--out", tmp_path / "model") == 0
    for name in ("moved", "model"):
        assert (
            command("predict", truth, "--workdir", tmp_path / name, "--out", tmp_path / f"{name}.jsonl") == 0
        )
    assert read_lines(tmp_path / "moved.jsonl") == read_lines(tmp_path / "model.jsonl")

    names = ["--vocabulary", copied / "vocabulary.json", "--json", tmp_path / "scores.json"]
    assert command("score", truth, tmp_path / "moved.jsonl", *names) == 0
    scored, tested = metrics_of(tmp_path / "scores.json"), metrics_of(copied / "metrics.json")
    for name in ("R@20", "R@100", "mR@50", "Mean"):
        assert scored[name] == pytest.approx(tested[name])


def test_a_damaged_checkpoint_is_named_and_the_run_goes_on_from_the_one_before(finished, copied, capsys):
    damaged = copied / "checkpoints/latest/60"
    for path in damaged.rglob("d/*"):
        path.write_bytes(path.read_bytes()[:-20])
    assert command("evaluate", "--workdir", copied, "--checkpoint", "latest") == 1
    assert f"cannot read the checkpoint in {damaged}" in capsys.readouterr().err
    assert train(copied, train__steps=70) == 1
    assert "remove that folder to go back to step 40" in capsys.readouterr().err
    assert Run.open(copied).config.train.steps == 60

    shutil.rmtree(damaged)
    assert train(copied) == 0
    for series in ("latest", "best"):
        np.testing.assert_equal(
            *(Checkpoints(run, series).restore("variables") for run in (copied, finished))
        )


def test_best_weights_from_after_the_last_save_are_not_tested(copied):
    best = Checkpoints(copied, "best")
    expected = metrics_of(copied / "metrics.json")
    best.save(80, variables=jax.tree.map(np.zeros_like, best.restore("variables")))
    assert train(copied) == 0
    assert metrics_of(copied / "metrics.json") == expected


def test_an_update_that_overflows_with_a_finite_loss_is_not_saved(copied, monkeypatch, capsys):
    def overflowing(*arguments):
        step = make_train_step(*arguments)

        def overflow(state, batch, clock):
            state, scalars = step(state, batch, clock)
            return jax.tree.map(lambda leaf: np.asarray(leaf) + np.inf, state), scalars

        return overflow

    monkeypatch.setattr(training, "make_train_step", overflowing)
    assert train(copied, train__steps=61) == 1
    assert "not finite after step 61. The weights of step 60 are kept" in capsys.readouterr().err
    assert Checkpoints(copied, "latest").step == 60


def test_a_damaged_record_stops_training_which_goes_on_once_it_is_mended(copied, capsys):
    [path] = copied.glob("data/*-train.tfrecord*")
    content = path.read_bytes()
    path.write_bytes(content[::-1])
    assert train(copied, train__steps=62) == 1
    assert f"{path} is damaged, in the record at byte" in capsys.readouterr().err
    assert Checkpoints(copied, "latest").step == 60
    path.write_bytes(content)
    assert train(copied, train__steps=62) == 0


@pytest.mark.slow
def test_images_of_any_size_train_and_predict_with_no_pair_dropped(tmp_path):
    random = np.random.default_rng(0)

    def line(number, count):
        objects = [
            {"label": "abcd"[n % 4], "box": box} for n, box in enumerate(random_boxes(count, random).tolist())
        ]
        relations = [
            {"subject": 0, "predicate": "xyz"[n % 3], "object": n} for n in range(count if count != 2 else 0)
        ]
        return {
            "id": number,
            "objects": objects,
            "relations": relations,
            "split": ("train", "val", "test")[number % 3],
        }

    lines = [line(number, count) for number, count in enumerate(np.repeat([0, 1, 2, 5, 300], 3).tolist())]
    source = write_lines(tmp_path / "labels.jsonl", lines)
    assert command("prepare", source, "--out", tmp_path / "set") == 0
    assert train(tmp_path / "run", "--data", tmp_path / "set", train__steps=3, train__batch_size=2) == 0
    out = tmp_path / "predicted.jsonl"
    assert command("predict", source, "--workdir", tmp_path / "run", "--top-k", 10**5, "--out", out) == 0
    assert [len(line["relations"]) for line in read_lines(out)][::3] == [0, 0, 2, 20, 300 * 299]


@pytest.mark.slow
def test_word_vectors_start_the_embeddings_and_missing_names_are_listed(scenes, tmp_path, capsys):
    (tmp_path / "glove.txt").write_text("person 10 20 30\nhorse -10 -20 -30\n")
    fields = {"model__word_vectors": tmp_path / "glove.txt", "train__steps": 1}
    # VCTree also has a layer on the box features, of which this run has none.
    assert train(tmp_path / "run", "--data", scenes.folder, model__encoder="vctree", **fields) == 0
    assert "start at random: child, robot, dog, cat, cup" in capsys.readouterr().err
    table = Checkpoints(tmp_path / "run", "latest").restore("variables")["params"]["label_embedding"]["table"]
    np.testing.assert_allclose(table[[1, 5]], [[10, 20, 30], [-10, -20, -30]], atol=0.1)
    assert 0.5 < table[6:].std() < 2


def test_the_python_predictor_takes_boxes_and_gives_embeddings(finished):
    predictor = Predictor(finished)
    objects = [
        {"label": "cup", "box": np.array([210, 130, 280, 200])},
        {"label": "table", "box": (200, 200, 300, 300)},
    ]
    graph = predictor(objects=objects, size=(640, 480), embeddings=True)
    best, _ = graph["relations"]
    found = {
        (relation["subject"], relation["predicate"], relation["object"]) for relation in graph["relations"]
    }
    # The generated scenes name this layout "standing on" by a state that the model cannot see.
    assert found in [{(0, name, 1), (1, "under", 0)} for name in ("on", "standing on")]
    assert (graph["objects"][0]["embedding"].shape, best["embedding"].shape) == ((32,), (64,))
    assert len(predictor(objects=objects, top_k=1)["relations"]) == 1
    with pytest.raises(ValueError, match="Did you mean 'table'"):
        predictor(objects=[{"label": "tabel", "box": [0, 0, 9, 9]}])


def test_training_replaces_no_export_results_or_files_of_the_user(copied, tmp_path, capsys):
    assert command("export", "--workdir", copied, "--out", tmp_path / "model") == 0
    shutil.rmtree(copied / "checkpoints/latest")
    (tmp_path / "vocabulary.json").write_text("mine")
    for folder, name in [
        (tmp_path / "model", "weights.npz"),
        (copied, "metrics.json"),
        (tmp_path, "vocabulary.json"),
    ]:
        assert train(folder) == 1
        assert f"holds {name}, but no run to resume" in capsys.readouterr().err
    assert Checkpoints(copied, "best").step is not None

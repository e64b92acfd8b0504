"""Networks learn on the quick start's scenes, and beat the frequency prior on held-out ones."""

import dataclasses
import json

import jax
import numpy as np
import pytest

from dbiased_jax.config.loading import Request
from dbiased_jax.core.graphs import TASKS
from dbiased_jax.datasets import generated
from dbiased_jax.formats import graph_lines
from dbiased_jax.inference.engine import Engine
from dbiased_jax.inference.evaluation import evaluate
from dbiased_jax.models.encoders.base import ENCODERS
from dbiased_jax.prepare import writer
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import load_variables
from dbiased_jax.training.train import train
from tests.builders import command, config_of, read_examples, read_lines, write_lines

# `pytest -m slow` runs the other combinations.
QUICK = [("motifs", "sgcls"), ("mlp", "sgdet")]


@pytest.fixture(scope="session")
def quickstart_data(tmp_path_factory):
    source = generated.GeneratedScenes(config_of("quickstart").data.generated_images)
    folder = tmp_path_factory.mktemp("quickstart") / "set"
    writer.write(source.graph_set, folder, source)
    return folder


def trained(variants, workdir, data, **fields):
    return train(
        Request.whole(config_of(f"quickstart:{variants}", **fields)), workdir, data, jax.devices()[:1]
    ).metrics


@pytest.mark.parametrize(
    ("encoder", "task"),
    [pytest.param(e, t, marks=() if (e, t) in QUICK else pytest.mark.slow) for e in ENCODERS for t in TASKS],
)
def test_each_encoder_learns_each_task_without_reading_test_labels(
    quickstart_data, scenes, tmp_path, encoder, task
):
    metrics = trained(f"{encoder},{task}", tmp_path, quickstart_data)
    prior = evaluate(tmp_path, prior=True).metrics
    print(f"\n{encoder} {task}: Mean {metrics['Mean']:.1f}, prior {prior['Mean']:.1f}")
    assert metrics["Mean"] > prior["Mean"] + 15
    assert metrics["R@20"] > prior["R@20"] + 15

    _, features = example = read_examples(scenes, "test", 1)[0]
    np.savez(tmp_path / f"{example.graph.id}.npz", **features.arrays())
    lines = write_lines(tmp_path / "in.jsonl", [graph_lines.to_record(example.graph, generated.VOCABULARY)])
    assert (
        command(
            "predict", lines, "--workdir", tmp_path, "--features", tmp_path, "--out", tmp_path / "out.jsonl"
        )
        == 0
    )
    [predicted] = read_lines(tmp_path / "out.jsonl")
    assert len(predicted["objects"]) == len(
        features.detection_boxes if task == "sgdet" else example.graph.boxes
    )

    def scrambled(example):
        graph = example.graph
        changes = {"labels": graph.labels % 12 + 1, "relations": graph.relations[:0]}
        if task == "sgdet":
            changes["boxes"] = graph.boxes[::-1] / 2
        return example._replace(graph=dataclasses.replace(graph, **changes))

    run, examples = Run.open(tmp_path), read_examples(scenes, "test")
    engine, variables = Engine(run, jax.devices()[:1]), load_variables(tmp_path, run)
    honest, blind = (
        [dataclasses.astuple(scores) for _, scores in engine.score_pairs(variables, stream)]
        for stream in (examples, map(scrambled, examples))
    )
    is_same = all(map(np.array_equal, jax.tree.leaves(honest), jax.tree.leaves(blind)))
    assert is_same == (task != "predcls")


@pytest.mark.parametrize("boxes_only", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_default_recipe_learns_and_decodes_at_its_best_balance(quickstart_data, tmp_path, boxes_only):
    scores = train(
        Request.whole(
            config_of("base", data__boxes_only=boxes_only, train__steps=200, train__validate_every=200)
        ),
        tmp_path,
        quickstart_data,
        jax.devices()[:1],
    )
    assert scores.metrics["Mean"] > evaluate(tmp_path, prior=True).metrics["Mean"] + 15
    assert scores.balance == Run.open(tmp_path).best_balance is not None


@pytest.mark.slow
def test_the_baselines_train_and_lift_the_tail(quickstart_data, tmp_path):
    plain = trained("plain", tmp_path / "plain", quickstart_data)
    for variant in ("cogtree", "logit_adjustment", "resampling"):
        extra = {"loss__cogtree_run": tmp_path / "plain"} if variant == "cogtree" else {}
        metrics = trained(variant, tmp_path / variant, quickstart_data, **extra)
        assert metrics["tail_mR@50"] > plain["tail_mR@50"], variant
    tree = json.loads(Run.open(tmp_path / "cogtree").config.loss.cogtree)
    assert sorted(jax.tree.leaves(tree)) == sorted(generated.VOCABULARY.predicates)
    assert any(node[0] == "near" and "chasing" in jax.tree.leaves(node) for node in tree)


@pytest.mark.slow
def test_tde_fits_its_branches_and_learns_the_average_pair(quickstart_data, tmp_path):
    """Its recall is no test here: the layout that decides these scenes is much of what TDE subtracts."""
    trained("tde", tmp_path, quickstart_data)
    losses = json.loads((tmp_path / "metrics.json").read_text())["history"]["loss/total"]
    assert losses[-1][1] < 0.6 * losses[0][1]
    averages = load_variables(tmp_path, Run.open(tmp_path))["averages"]
    subject, object_ = averages["pair_network"]["typical_layout"]["average"]["mean"][:16].reshape(2, 8)
    np.testing.assert_allclose(subject, object_, atol=1e-4)  # Every pair occurs in both orders.
    assert subject[4] == pytest.approx(0.515, abs=0.02)  # Centres lie evenly from 110 to 550 of 640.

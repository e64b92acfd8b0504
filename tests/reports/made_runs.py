"""Finished runs made by hand, without training."""

import dataclasses
import re

import numpy as np

from dbiased_jax.files import manifests
from dbiased_jax.formats import run_manifest
from dbiased_jax.metrics.example_images import ExampleImage, Guess, NamedBox, Relation
from dbiased_jax.metrics.frontier import Frontier, Point
from dbiased_jax.metrics.outcomes import MISSED, Outcomes
from dbiased_jax.metrics.results import MANIFEST, Results
from dbiased_jax.metrics.scores import Scores

PREDICATES = ("on", "has", "near", "ride")
CONFIG = {
    "seed": 0,
    "task": "predcls",
    "data.path": "../data",
    "model.encoder": "motifs",
    "loss.method": "dbiased",
    "loss.weighting": "isf",
    "loss.kl_weight": 0.5,
    "train.steps": 100,
}
FRONTIER = Frontier(
    tuple(
        Point(balance, {"R@50": r, "R@100": r, "mR@50": m, "mR@100": m, "Mean": (r + m) / 2})
        for balance, r, m in ((0.0, 60, 20), (0.5, 50, 40), (1.0, 30, 50))
    )
)


def outcomes_of(sizes, predicates, hits, predicate_count):
    """A miss is taken for the first predicate, or the first for the second."""
    predicates, hits = np.asarray(predicates), np.asarray(hits, bool)
    predicted = np.where(hits, predicates, 1 + (predicates == 1))
    return Outcomes(predicate_count, np.asarray(sizes), predicates, np.where(hits, 0, MISSED), predicted)


def bare_run(outcomes, seed=0):
    """Enough for a comparison."""
    names = {f"p{number}": {} for number in range(1, outcomes.predicate_count + 1)}
    scores = Scores({}, names, outcomes.image_count, task="predcls", split="test")
    return Results({"seed": seed}, "data", scores, 1, {}, outcomes, ())


def example_of(objects, predicates):
    boxes = tuple(
        NamedBox(name, (10.0 * n, 5.0 * n, 10.0 * n + 30, 5.0 * n + 40)) for n, name in enumerate(objects)
    )
    truth = tuple(Relation(0, 1 + n % 2, predicate) for n, predicate in enumerate(predicates))
    guesses = (
        Guess(0, 1, predicates[0], 0.9, (0,), "right"),
        Guess(0, 2, predicates[2], 0.8, (), "wrong"),
        Guess(1, 2, predicates[3], 0.7, (), "unannotated"),
    )
    return ExampleImage(f"{objects[0]}.jpg", (100, 100), boxes, truth, boxes, guesses)


def run_of(
    seed=0, hits=6, *, names=PREDICATES, objects=("man", "horse", "hat"), data="data", scores=None, **fields
):
    """Ten images that each have every predicate. The first `hits` images are recalled.

    So every recall is 10 * hits. `loss__method="tde"` sets that config field.
    """
    config = CONFIG | {"seed": seed} | {field.replace("__", "."): value for field, value in fields.items()}
    count = len(names)
    outcomes = outcomes_of(
        [count] * 10, np.tile(np.arange(1, count + 1), 10), np.arange(10).repeat(count) < hits, count
    )
    made = Scores(
        {name: float(value) for name, value in outcomes.figures().items()},
        {name: {"gt_count": 10, "R@50": 10.0 * hits, "R@100": 10.0 * hits} for name in names},
        10,
        task=config["task"],
        split="test",
        tail_predicates=tuple(names[-1:]),
        frontier=None if config["loss.method"] == "tde" else FRONTIER,
    )
    history = {"loss/total": [(50, 1.0 + seed), (100, 0.5)], "val/Mean": [(100, 10.0 * hits)]}
    scores = dataclasses.replace(made, **(scores or {}))
    return Results(config, data, scores, 100, history, outcomes, (example_of(objects, names),))


def save(run, folder):
    manifests.write(
        folder / MANIFEST,
        {"config": run.config, "data_fingerprint": run.data_fingerprint, "found": run.found},
        run_manifest.VERSION,
    )
    run.write(folder)
    return folder


def unpadded(table):
    """Without the spaces and dashes that only align its columns."""
    return re.sub("-{3,}", "---", re.sub(" +", " ", table))

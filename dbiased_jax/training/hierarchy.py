"""The predicate hierarchy of a CogTree run."""

import json
from collections import Counter
from pathlib import Path

import numpy as np

from dbiased_jax import hosts
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.errors import InputError
from dbiased_jax.inference.engine import Engine
from dbiased_jax.inference.evaluation import Evaluation
from dbiased_jax.losses import cogtree
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.weights import load_variables


def build_hierarchy(biased_folder: Path, prepared: PreparedSet) -> str:
    """From what a trained run predicts for the annotated pairs of the training split, as JSON."""
    biased = Run.open(biased_folder)
    if biased.config.task == "sgdet":
        raise InputError(
            f"{biased_folder} is an SGDet run. A hierarchy needs annotated boxes: name a PredCls run."
        )
    names = biased.vocabulary.predicates
    confusion = np.zeros((len(names) + 1,) * 2)
    examples = Evaluation(biased, prepared, "train").examples()
    for example, scores in Engine(biased).score_pairs(load_variables(biased_folder, biased), examples):
        subjects, objects, predicates = example.graph.relations.T
        predicted = np.zeros((len(scores.labels),) * 2, int)
        predicted[tuple(scores.pairs.T)] = scores.probabilities[:, 1:].argmax(axis=1) + 1
        np.add.at(confusion, (predicates, predicted[subjects, objects]), 1)
    confusion = np.sum([share["counts"] for share in hosts.gather_arrays({"counts": confusion})], axis=0)
    tree = cogtree.rename_leaves(cogtree.build_tree(confusion), lambda predicate: names[predicate - 1])
    return json.dumps(tree, ensure_ascii=False)


def check_hierarchy(run: Run) -> None:
    try:
        tree = json.loads(run.config.loss.cogtree)
    except json.JSONDecodeError as error:
        raise InputError(f"config.loss.cogtree is not JSON: {error}.") from None
    found, wanted = Counter(cogtree.leaves(tree)), Counter(run.vocabulary.predicates)
    if not isinstance(tree, list) or found != wanted or "[]" in json.dumps(cogtree.rename_leaves(tree, bool)):
        raise InputError(
            "config.loss.cogtree must be nested lists, none empty, that name each predicate once. "
            f"Missing: {list(wanted - found)}. Unknown or repeated: {list(found - wanted)}."
        )

"""How well a model finds relations under names that it was not trained on.

    python -m benchmarks.new_names RUN SET LEFT_OUT.json

SET is a prepared set that has all names, and LEFT_OUT.json a vocabulary of those that RUN has not seen.
The baseline puts the nearest trained name, by the same text vectors, in the place of each.
"""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dbiased_jax import SceneGraph, Scorer, Vocabulary
from dbiased_jax.batching import pipeline
from dbiased_jax.core.regions import Regions
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.detectors import owl_text
from dbiased_jax.formats import vocabulary_file
from dbiased_jax.inference.decoding import Decoding
from dbiased_jax.inference.engine import Engine
from dbiased_jax.metrics.scores import Scores
from dbiased_jax.models.text_names import centred
from dbiased_jax.runs.trained_model import TrainedModel


def nearest(vectors: np.ndarray, known: Sequence[str], known_vectors: np.ndarray) -> list[str]:
    likeness = centred(vectors, known_vectors) @ centred(known_vectors, known_vectors).T
    return [known[row] for row in likeness.argmax(axis=1)]


def score(
    model: TrainedModel,
    truths: Sequence[SceneGraph],
    names: Vocabulary,
    stand_ins: Vocabulary,
    balance: float,
) -> Scores:
    """The model is asked for `stand_ins`, and its answers count as the `names` in the same places."""
    asked = Vocabulary(*(tuple(dict.fromkeys(each)) for each in (stand_ins.objects, stand_ins.predicates)))
    run, variables, _ = model.renamed(asked)
    labels = np.array([0, *(asked.object_ids[name] for name in stand_ins.objects)])
    columns = [0, *(asked.predicate_ids[name] for name in stand_ins.predicates)]
    decoding, scorer = Decoding.of(run, balance), Scorer(names)
    images = ((truth, Regions(truth.size or (1, 1), truth.boxes, labels[truth.labels])) for truth in truths)
    for truth, scores in Engine(run).score(variables, images):
        probabilities = decoding(scores).probabilities[:, columns]
        scorer.add(truth, dataclasses.replace(scores, labels=truth.labels, probabilities=probabilities))
    return scorer.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "data", "left_out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    model, prepared = TrainedModel.load(arguments.run), PreparedSet(arguments.data)
    new, names, lexicon = vocabulary_file.read(arguments.left_out), prepared.vocabulary, model.lexicon
    assert lexicon is not None
    index = prepared.index([arguments.split])
    graphs = [each.graph for each in pipeline.examples(prepared, index, np.flatnonzero(index.relations), {})]

    is_new = np.isin(("", *names.objects), new.objects)
    with_new_class = [
        dataclasses.replace(graph, relations=graph.relations[kept])
        for graph in graphs
        if (kept := is_new[graph.labels[graph.relations[:, :2]]].any(axis=1)).any()
    ]
    others = nearest(owl_text.class_vectors(new.objects), lexicon.classes, lexicon.trained_vectors)
    swaps = dict(zip(new.objects, others, strict=True))
    mapped = Vocabulary(tuple(swaps.get(name, name) for name in names.objects), names.predicates)
    for title, stand_ins in (("by text", names), ("nearest name", mapped)):
        figure = score(model, with_new_class, names, stand_ins, 0).metrics["R@50"]
        print(f"Relations with a new class, {title}: R@50 {figure:.1f} on {len(with_new_class)} images")

    ids, alone = np.zeros(len(names.predicates) + 1, np.int32), Vocabulary(names.objects, new.predicates)
    ids[[names.predicate_ids[name] for name in new.predicates]] = np.arange(len(new.predicates)) + 1
    with_new_predicate = [
        dataclasses.replace(graph, relations=np.column_stack([rows[:, :2], ids[rows[:, 2]]]))
        for graph in graphs
        if len(rows := graph.relations[ids[graph.relations[:, 2]] > 0])
    ]
    others = nearest(
        owl_text.predicate_vectors(new.predicates), lexicon.predicates, lexicon.predicate_vectors
    )
    for title, predicates in (("by text", new.predicates), ("nearest name", tuple(others))):
        result = score(model, with_new_predicate, alone, Vocabulary(names.objects, predicates), 1)
        print(f"New predicates alone, {title}: mR@50 {result.metrics['mR@50']:.1f} on {result.images} images")
    by_name = score(model, graphs, names, names, 0.75).per_predicate
    figure = float(np.mean([by_name[name]["R@50"] for name in new.predicates]))
    print(f"New predicates among all, by text, at balance 0.75: mR@50 {figure:.1f}")


if __name__ == "__main__":
    main()

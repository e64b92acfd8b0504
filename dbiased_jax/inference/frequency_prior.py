"""The frequency prior: a baseline that learns nothing, and only counts predicates per class pair."""

from collections.abc import Iterable, Iterator

import numpy as np

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.regions import class_probabilities
from dbiased_jax.datasets.records import Example
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.runs.run import Run


def score_pairs(run: Run, examples: Iterable[Example]) -> Iterator[tuple[Example, PairScores]]:
    """Outside PredCls, labels and scores are the detector's."""
    if run.inputs.foreign_classes:
        raise InputError("outside PredCls, the frequency prior needs a detector with the data set's classes.")
    classes = len(run.vocabulary.objects) + 1
    keys, logits = run.statistics.log_frequencies(classes, overlapping_only=False)
    rows, table = {key: row for row, key in enumerate(keys.tolist())}, class_probabilities(logits)
    for example in examples:
        regions = run.inputs.view(example)
        labels, scores = (
            regions.best_classes()
            if regions.labels is None
            else (regions.labels, np.ones(len(regions.labels)))
        )
        pair_rows = [rows.get(key, len(keys)) for key in (labels[regions.pairs] @ (classes, 1)).tolist()]
        yield example, PairScores(regions.boxes, labels, scores, regions.pairs, table[pair_rows])

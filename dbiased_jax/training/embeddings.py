"""Starting values for a run's class embeddings, from the word vectors that its config names."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dbiased_jax.formats import word_vectors
from dbiased_jax.models.blueprint import WordVectors
from dbiased_jax.runs.run import Run

logger = logging.getLogger(__name__)

_START = "start"


def read_class_vectors(path: Path, run: Run) -> WordVectors:
    classes: Sequence[str] = run.vocabulary.objects
    input_classes = classes
    if run.inputs.foreign_classes:
        input_classes = run.inputs.logit_names or [""] * (run.inputs.foreign_classes - 1)
    names = [name for name in dict.fromkeys([*classes, *input_classes]) if name]
    found, width = word_vectors.read(path, [*names, _START])
    if missing := [name for name in names if name not in found]:
        logger.warning(
            "%s has no vector for these classes, which start at random: %s", path, ", ".join(missing)
        )

    def table(*rows: str) -> np.ndarray:
        return np.stack([found.get(name, np.full(width, np.nan, np.float32)) for name in rows])

    return WordVectors(table("", *classes), table("", *input_classes), table(_START))

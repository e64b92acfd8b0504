"""What a new run knows of its names: the word vectors that its config names, or their text vectors."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dbiased_jax.detectors import owl_text, traceable
from dbiased_jax.formats import names as spelling
from dbiased_jax.formats import word_vectors
from dbiased_jax.models import text_names
from dbiased_jax.models.blueprint import WordVectors
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import Variables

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


def read_text_variables(run: Run) -> Variables:
    """Predicates that differ only in grammar, as "wear" and "wearing" do, get the same vector."""
    predicates = [name for each in run.by_dialect for name in each.vocabulary.predicates]
    stems = np.unique(list(map(spelling.stem, predicates)), return_inverse=True)[1]
    sums = traceable.group_sums(owl_text.predicate_vectors(predicates), stems, len(predicates))
    backgrounds = [columns.start - number for number, columns in enumerate(run.columns)]
    vectors = {
        "class_text": np.insert(owl_text.class_vectors(list(run.class_ids)), 0, 0, axis=0),
        "predicate_text": np.insert(
            sums[stems] / np.bincount(stems)[stems, None].astype("f"), backgrounds, 0, 0
        ),
    }
    return {text_names.COLLECTION: {name: {"vectors": rows} for name, rows in vectors.items()}}

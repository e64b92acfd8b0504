"""Training on several prepared sets at once. The first gives the run its names, validation and test."""

from collections.abc import Sequence

from ml_collections import ConfigDict

from dbiased_jax.batching.model_inputs import Inputs
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.datasets.statistics import Statistics
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.runs.run import Dialect, Run
from dbiased_jax.training.training_batches import training_splits


def fingerprints(sets: Sequence[PreparedSet]) -> tuple[str, ...]:
    return tuple(prepared.description.fingerprint for prepared in sets)


def check(config: ConfigDict, inputs: Inputs, first: PreparedSet, others: Sequence[PreparedSet]) -> None:
    earlier = fingerprints([first, *others])
    for position, prepared in enumerate(others, start=1):
        if earlier.index(earlier[position]) < position:
            raise InputError(f"the set in {prepared.folder} is given twice. Name each set once.")
        try:
            inputs.check(prepared.description.row_shapes, prepared.description.origin, str(prepared.folder))
        except InputError as error:
            raise InputError(
                f"{error} To train on the labels and boxes of all sets, add --config.data.boxes_only=true."
            ) from None


def dialects(sets: Sequence[PreparedSet], train_on_validation: bool) -> list[Dialect]:
    summed: dict[Vocabulary, Statistics] = {}
    for prepared in sets:
        own, names = prepared.statistics(training_splits(train_on_validation, prepared)), prepared.vocabulary
        summed[names] = summed[names] + own if names in summed else own
    return [Dialect(*entry) for entry in summed.items()]


def describe(run: Run) -> str:
    """One line, or nothing for a single set."""
    if not run.other_fingerprints:
        return ""
    return (
        f"Sets: {len(run.other_fingerprints) + 1}, with {len(run.class_ids):,} classes in all, and "
        f"{len(run.columns)} output layers. Validation and test keep to the first\n"
    )

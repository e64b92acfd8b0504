"""What a run is, apart from its weights: config, vocabulary, statistics and the inputs that it reads."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from ml_collections import ConfigDict

from dbiased_jax import array_files
from dbiased_jax.config import checks, loading
from dbiased_jax.datasets.samples import Inputs
from dbiased_jax.datasets.statistics import Statistics, first_misfit
from dbiased_jax.errors import InputError
from dbiased_jax.formats import manifests, names, triplet_file, vocabulary_file
from dbiased_jax.formats.output import open_output
from dbiased_jax.graphs import Vocabulary
from dbiased_jax.long_tail import tail_mask
from dbiased_jax.losses.weights import class_weights
from dbiased_jax.metrics.results import MANIFEST
from dbiased_jax.models.architecture import Architecture, WordVectors
from dbiased_jax.models.head import FrequencyTable
from dbiased_jax.models.scene_graph_model import SceneGraphModel

_VOCABULARY = "vocabulary.json"
_STATISTICS = "statistics.npz"
_ZERO_SHOT = "zero-shot.json"
FILES = MANIFEST, _VOCABULARY, _STATISTICS, _ZERO_SHOT


@dataclasses.dataclass(frozen=True)
class _Manifest:
    config: dict[str, Any]
    inputs: Inputs
    data_fingerprint: str
    best_balance: float | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    config: ConfigDict
    """With every derived value filled in, and with paths relative to the run folder."""
    vocabulary: Vocabulary
    statistics: Statistics
    inputs: Inputs
    data_fingerprint: str
    best_balance: float | None = None
    """The balance that was best on held-out validation images, with the weights that were tested last."""
    zero_shot: Int[np.ndarray, "triplets 3"] | None = None
    """The list that `evaluate.zero_shot` named."""

    @classmethod
    def open(cls, folder: Path) -> "Run":
        if not (folder / MANIFEST).is_file():
            raise InputError(f"{folder} holds no run. Name a folder that `dbiased train` has written.")
        manifest = manifests.read(folder / MANIFEST, _Manifest)
        config = loading.from_stored(manifest.config, str(folder / MANIFEST))
        try:
            checks.check(config)
        except InputError as error:
            raise InputError(f"{folder / MANIFEST}: {error}") from None
        vocabulary = vocabulary_file.read(folder / _VOCABULARY)
        return cls(
            config,
            vocabulary,
            _read_statistics(folder / _STATISTICS, vocabulary),
            manifest.inputs,
            manifest.data_fingerprint,
            manifest.best_balance,
            triplet_file.read(folder / _ZERO_SHOT, vocabulary) if config.evaluate.zero_shot else None,
        )

    def save(self, folder: Path) -> None:
        with open_output(folder / _VOCABULARY, overwrite=True) as file:
            vocabulary_file.write(self.vocabulary, file)
        if self.zero_shot is not None:
            with open_output(folder / _ZERO_SHOT, overwrite=True) as file:
                json.dump(self.zero_shot.tolist(), file)
        array_files.save(folder / _STATISTICS, vars(self.statistics))
        manifest = _Manifest(
            loading.fields(self.config), self.inputs, self.data_fingerprint, self.best_balance
        )
        manifests.write(folder / MANIFEST, manifest)

    def predicate_id(self, name: str, field: str) -> int:
        ids = self.vocabulary.predicate_ids
        if name not in ids:
            raise InputError(
                f"config.{field} names the predicate {name!r}, which the data set lacks."
                f"{names.suggestion(str(name), ids)}"
            )
        return ids[name]

    @functools.cached_property
    def class_weights(self) -> Float[np.ndarray, " predicates+1"]:
        loss, counts = self.config.loss, self.statistics.predicate_counts.copy()
        for name, count in loss.counts:
            counts[self.predicate_id(name, "loss.counts")] = count
        return class_weights(counts, loss.weighting, loss.beta)

    @functools.cached_property
    def is_tail(self) -> Bool[np.ndarray, " predicates+1"]:
        loss, counts = self.config.loss, self.statistics.predicate_counts
        if not loss.tail:
            return tail_mask(counts, loss.tail_threshold)
        return np.isin(np.arange(len(counts)), [self.predicate_id(name, "loss.tail") for name in loss.tail])

    @property
    def classifier(self) -> str:
        """The `DualLogits` that predict. Under TailR the two classifiers swap roles."""
        loss = self.config.loss
        if (loss.method, loss.regularizer) == ("dbiased", "tail"):
            return "unweighted"
        return "joined" if loss.method == "dbiased" and self.config.evaluate.join else "reweighted"

    @property
    def has_posterior(self) -> bool:
        """Whether undoing the class weights gives the predicates' probabilities, as the balance needs."""
        return self.config.loss.method not in ("tde", "cogtree") and not self.config.data.resample

    def model(self, vectors: WordVectors | None = None) -> SceneGraphModel:
        """`vectors` matter only for initialising it."""
        config = self.config
        object_classes = len(self.vocabulary.objects) + 1
        architecture = Architecture(
            task=config.task,
            object_classes=object_classes,
            predicate_classes=len(self.vocabulary.predicates) + 1,
            foreign_classes=self.inputs.foreign_classes,
            single_classifier=config.loss.method != "dbiased",
            causal=config.loss.method == "tde",
            **{field: value for field, value in config.model.items() if field != "word_vectors"},
        )
        frequencies = FrequencyTable(object_classes, *self.statistics.log_frequencies(object_classes))
        return architecture.build(frequencies, vectors)


def _read_statistics(path: Path, vocabulary: Vocabulary) -> Statistics:
    arrays = array_files.load(path)
    if name := first_misfit(arrays, vocabulary):
        raise InputError(
            f"{path}: {name} is missing, damaged, or does not fit {_VOCABULARY}. Restore it from a copy."
        )
    return Statistics(**arrays)

"""A run with its weights. One that has read names as text can be given other names, without training."""

import copy
import dataclasses
import functools
import logging
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from dbiased_jax.config.values import change
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.datasets.statistics import Statistics
from dbiased_jax.detectors import owl_text
from dbiased_jax.formats import names
from dbiased_jax.models.text_names import COLLECTION, centred
from dbiased_jax.runs.lexicon import ROLES, Lexicon, head_names
from dbiased_jax.runs.run import Dialect, Run
from dbiased_jax.runs.stored_weights import Variables, load_variables
from dbiased_jax.runs.translation import dialect_shares, translate

logger = logging.getLogger(__name__)

BUNDLED_MODEL = Path(__file__).parents[1] / "bundled_model"
MAX_CLASSES, MAX_PREDICATES = 10_000, 2_000
_FAR_CLASS, _FAR_PREDICATE = 0.25, 0.2
"""A name whose likeness to every trained one is under this is far from all that the model knows."""


class TrainedModel(NamedTuple):
    """Always an ordinary model of one vocabulary, with tables for its classes and a plain output layer."""

    run: Run
    variables: Variables
    lexicon: Lexicon | None = None

    @classmethod
    def load(cls, folder: Path, series: str | None = None) -> "TrainedModel":
        run = Run.open(folder)
        variables = load_variables(folder, run, series)
        if not run.config.model.text_names:
            return cls(run, variables, Lexicon.read(folder, run.lexicon) if run.lexicon else None)
        return cls.of(run, variables)

    @classmethod
    def of(cls, run: Run, variables: Variables, dialect: int = 0) -> "TrainedModel":
        """From a run with `model.text_names`, in the names of one of its dialects."""
        lexicon, own = Lexicon.of(run, variables), without_text(run.by_dialect[dialect])
        params = {name: part for name, part in variables["params"].items() if not name.endswith("_text")}
        kept = {name: part for name, part in variables.items() if name != COLLECTION} | {"params": params}
        model = cls(own, kept, lexicon).with_classes(own.vocabulary.objects)
        return model._with_outputs(lexicon.weights[:, run.columns[dialect]])

    def renamed(
        self, vocabulary: Vocabulary, counts: Float[np.ndarray, " predicates+1"] | None = None
    ) -> "TrainedModel":
        """`counts` are the training samples of a set with this vocabulary, for a warm start on it."""
        if vocabulary == self.run.vocabulary and counts is None:
            return self
        _check_count(vocabulary.objects, "classes", MAX_CLASSES)
        model = self.with_classes(vocabulary.objects)
        if vocabulary.predicates == self.run.vocabulary.predicates and counts is None:
            return model
        assert model.lexicon is not None
        _check_count(vocabulary.predicates, "predicates", MAX_PREDICATES)
        weights, counts, nearest = translate(model.lexicon, vocabulary, owl_text.predicate_vectors, counts)
        _report_new(nearest)
        run = model.run.speaking(Dialect(vocabulary, Statistics.without_triplets(counts)))
        return model._replace(run=run)._with_outputs(weights)

    def with_classes(self, classes: Sequence[str]) -> "TrainedModel":
        if self.lexicon is None:
            raise InputError(
                "this model knows only the names that it was trained on. For other names use the bundled "
                "model, or train with --config.model.text_names=true."
            )
        lexicon, run = self.lexicon.keeping(classes, owl_text.class_vectors), self.run
        direction = functools.partial(centred, known=lexicon.trained_vectors)
        if new := lexicon.classes[len(self.lexicon.classes) :]:
            likeness = (direction(lexicon.vectors_of(new)) @ direction(lexicon.trained_vectors).T).max(axis=1)
            far = [
                name
                for name, best in zip(new, likeness, strict=True)
                if best < _FAR_CLASS or _is_foreign(name)
            ]
            _warn_if_far("classes", far)
        tables = np.pad(
            direction(lexicon.vectors_of(classes)) @ lexicon.projections, ((0, 0), (1, 0), (0, 0))
        )
        embeddings = {
            f"{role}_embedding": {"table": table.astype(np.float32)}
            for role, table in zip(ROLES, tables, strict=True)
        }
        if tuple(classes[: len(run.vocabulary.objects)]) != run.vocabulary.objects:
            statistics = Statistics.without_triplets(run.statistics.predicate_counts)
            config = change(copy.deepcopy(run.config), {"evaluate.zero_shot": ""})
            run = dataclasses.replace(run, config=config, statistics=statistics, zero_shot=None)
        run = dataclasses.replace(run, vocabulary=Vocabulary(tuple(classes), run.vocabulary.predicates))
        return TrainedModel(run, self.variables | {"params": self.variables["params"] | embeddings}, lexicon)

    def mention_rates(self) -> Float[np.ndarray, " classes"] | None:
        """How often relations have each class at one end. The class of a typical end has 1."""
        if (lexicon := self.lexicon) is None:
            return None
        vocabulary, shares = (
            self.run.vocabulary,
            lexicon.mentions / lexicon.mentions.sum(axis=1, keepdims=True),
        )
        shares = dialect_shares(lexicon, vocabulary) @ shares
        known, own = shares[shares > 0], shares[lexicon.class_rows(vocabulary.objects)]
        return np.maximum(own, np.quantile(known, 0.25)) / np.exp(known @ np.log(known))

    def _with_outputs(self, weights: Float[np.ndarray, "features+1 outputs"]) -> "TrainedModel":
        """Each classifier gets `weights`, and the tilt that its class weights would have given it."""
        class_weights, params = self.run.class_weights, dict(self.variables["params"])
        rivals = weights.shape[1] - len(class_weights)
        tilts = {"reweighted": np.log(np.append(class_weights, [class_weights[0]] * rivals)), "unweighted": 0}
        kernels, bias = weights[:-1].astype(np.float32), weights[-1]
        for position, name in enumerate(head_names(params)):
            kernel, kernels = np.split(kernels, [len(params[name]["reweighted"]["kernel"])])
            params[name] = {
                classifier: {"kernel": kernel, "bias": ((bias + tilt) * (position == 0)).astype(np.float32)}
                for classifier, tilt in tilts.items()
                if classifier in params[name]
            }
        run = dataclasses.replace(self.run, rivals=rivals)
        return TrainedModel(run, self.variables | {"params": params}, self.lexicon)


def without_text(run: Run) -> Run:
    """The run of the same network with ordinary ends, for its own dialect alone."""
    config = change(copy.deepcopy(run.config), {"model.text_names": False})
    return dataclasses.replace(run, config=config, other_dialects=())


def _check_count(listed: Sequence[str], kind: str, limit: int) -> None:
    if not 0 < len(listed) <= limit:
        raise InputError(f"a model takes from 1 to {limit:,} {kind}, and {len(listed):,} are given.")


def _report_new(nearest: Mapping[str, tuple[str, float]]) -> None:
    if passive := list(filter(names.is_passive, nearest)):
        logger.warning(
            "The model cannot turn a relation round, so untrained it never chooses %s. Ask for the active "
            "form, as in 'wear' for 'worn by'.",
            names.listed(list(map(repr, passive))),
        )
    active = {name: closest for name, closest in nearest.items() if name not in passive}
    far = [name for name, (_, likeness) in active.items() if likeness < _FAR_PREDICATE or _is_foreign(name)]
    if near := [f"{name!r} (like {known!r})" for name, (known, _) in active.items() if name not in far]:
        logger.info(
            "These predicates are new to the model, which guesses them from their text and finds them "
            "less often: %s. With a threshold of 0 it shows its weak guesses too.",
            names.listed(near),
        )
    _warn_if_far("predicates", far)


def _is_foreign(name: str) -> bool:
    """The text network has read little but English."""
    return not any(letter.isascii() and letter.isalpha() for letter in name)


def _warn_if_far(kind: str, far: Sequence[str]) -> None:
    if far:
        logger.warning(
            "These %s are far from all that the model was trained on, so their relations are little better "
            "than guesses: %s. Try English words for like things, or train on examples of them.",
            kind,
            names.listed(list(map(reprlib.repr, far))),
        )

"""The interface of a method: its network's head, its loss, its sampling, its decoding and its stages."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, Self, dataclass_transform

import numpy as np
from jaxtyping import Array, Float, Int

from dbiased_jax.core.batch import Pairs
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.core.registry import Registry
from dbiased_jax.losses.cross_entropy import cross_entropy
from dbiased_jax.losses.dual_biased import DualLogits
from dbiased_jax.methods.resampling import Resampling
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.models.scene_graph_model import Relations, SceneGraphModel

Terms = dict[str, Float[Array, ""]]
"""This device's share of each term of a loss. Training logs each, and minimises their sum."""


class OwnTerms(dict[str, Any]):
    """Terms to which `|` only adds, so that a subclass cannot replace one by accident."""

    def __or__(self, added: Any) -> Any:
        if taken := [name for name in added if name in self]:
            raise InputError(f"the loss already has a term {taken[0]!r}. Give yours another name.")
        return OwnTerms({**self, **added})


class Stage(Protocol):
    """What a method may ask of training, before the first step and after the last."""

    def predictions(self, split: str, folder: str = "") -> Iterator[tuple[SceneGraph, PairScores]]:
        """This host's share of the images, as the run in `folder` scores them, or else as this run does."""

    def total(self, counts: np.ndarray) -> np.ndarray:
        """The sum over all hosts."""

    def choose_balance(self) -> None:
        """Records the balance that is best on the validation images, if any are held out."""


class EarlierRun(NamedTuple):
    setting: str
    """The method's setting that names the run's folder. Its name ends in `_run`."""
    variant: str
    """What a sweep trains that run as."""


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Method:
    """Each annotated field that a subclass adds is a setting: `config.loss.NAME`."""

    config: Any
    """The run's config, for the fields that all methods share."""
    predicates: tuple[str, ...] = ()
    class_weights: Any = None
    """Eq. 5, background first."""
    is_tail: Any = None

    promises: ClassVar[Mapping[str, Any]] = {}
    """The fields that the variant of its name sets. Another variant that sets them otherwise is refused."""
    suggests: ClassVar[Mapping[str, Any]] = {}
    """The fields that the variant sets unless another variant does."""
    takes_any_network: ClassVar[bool] = True
    """If not, a config that names no encoder gets the simplest one."""
    takes_any_names: ClassVar[bool] = True
    """If not, it has parts that are built for one list of predicates, and it trains on one set alone."""
    step_arguments: ClassVar[tuple[str, ...]] = ("class_weights", "is_tail")
    """`loss` sees these fields as JAX arrays, so that runs that differ in them alone compile once."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False)(cls)

    def model(self, **parts: Any) -> SceneGraphModel:
        """Puts its head on the parts that the config names."""
        return SceneGraphModel(**parts)

    def loss(self, relations: Relations, pairs: Pairs) -> Terms:
        return OwnTerms(predicates=self.cross_entropy(relations.logits.reweighted, pairs))

    def cross_entropy(self, logits: Float[Array, "pairs classes"], pairs: Pairs) -> Float[Array, ""]:
        return cross_entropy(logits, pairs.labels, pairs.mask, self.class_weights)

    def resampling(
        self, relation_counts: Int[np.ndarray, " images"], predicates: Int[np.ndarray, " relations"]
    ) -> Resampling | None:
        """How often an epoch holds each training image, and which of its relations are left out."""
        data = self.config.data
        settings = data.resample_threshold, data.resample_drop, self.config.seed
        classes = len(self.predicates) + 1
        return Resampling.create(relation_counts, predicates, classes, *settings) if data.resample else None

    def logits(self, logits: DualLogits) -> Float[Array, "pairs classes"]:
        """Those that predict."""
        return logits.reweighted

    @property
    def bias(self) -> Float[np.ndarray, " classes"]:
        """The factors by which training has tilted the probabilities of `logits`. The balance undoes them."""
        return self.class_weights

    @property
    def plain_factors(self) -> Float[np.ndarray, " classes"] | None:
        """What those probabilities are multiplied by where no balance applies."""
        return None

    @property
    def has_posterior(self) -> bool:
        """Whether undoing `bias` gives the predicates' true probabilities, as the balance needs."""
        return not self.config.data.resample

    @classmethod
    def earlier_run(cls, loss: Any) -> EarlierRun | None:
        """The trained run that the settings `loss` still lack, if the method builds on one."""
        return None

    def before_training(self, stage: Stage) -> Self:
        """The method to train with. The run records any setting that has changed."""
        return self

    def after_training(self, stage: Stage) -> Self:
        """The method to test and predict with. The run records any setting that has changed."""
        if self.has_posterior:
            stage.choose_balance()
        return self


METHODS = Registry[type[Method]]("method", built_in="dbiased_jax.methods")

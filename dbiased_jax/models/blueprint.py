"""What all parts of a network are built from: the shared sizes, and what the training data tells."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from dbiased_jax.models.head import FrequencyTable


class WordVectors(NamedTuple):
    """Starting values of the class embeddings, background first. NaN marks a row that starts at random."""

    classes: Float[np.ndarray, "classes width"]
    input_classes: Float[np.ndarray, "input_classes width"]
    start: Float[np.ndarray, "1 width"]
    """What the decoder reads before its first label."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Blueprint:
    """Class counts include background. `config/fields.py` describes the sizes."""

    task: str
    object_classes: int = 2
    predicate_classes: int = 2
    foreign_classes: int | None = None
    """The width of the detector's logits, where these do not follow the data set's classes."""
    frequencies: FrequencyTable | None = None
    vectors: WordVectors | None = None
    other_outputs: int = 0
    """The columns that training adds for other sets' predicates and backgrounds."""
    rivals: int = 0
    """The columns that renaming adds for predicates that were not asked for. They count as background."""

    hidden: int
    embedding_width: int
    text_names: bool | None = False
    pair_width: int
    union_hidden: int
    union_groups: int
    map_width: int
    feed_forward: int
    dropout: float
    pair_dropout: float = 0.0
    layout_noise: float = 0.0
    count_boxes: bool = True
    role_gain: float
    frequency_bias: bool

    @property
    def names_objects(self) -> bool:
        """Whether the network predicts each box's class. In PredCls that is given."""
        return self.task != "predcls"

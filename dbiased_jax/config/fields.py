"""The config fields that all networks and methods share. Each starts from the paper's value.

`defaults.py` lays our own choices over these, so no change there can move a paper's config. A stored run
that lacks a field gets the value here: give a new field the one that changes nothing. A field at None
follows the data. Each encoder, pair network and method declares its own settings, in its own file.
"""

import dataclasses
from typing import Annotated, Literal

from msgspec import Meta

from dbiased_jax.core.field_types import (
    Count,
    Detail,
    Fraction,
    Free,
    Positive,
    Size,
    Source,
    Sources,
    Weight,
    own_fields,
)


@dataclasses.dataclass
class _Top:
    seed: Detail[Count] = 0
    task: Detail[Literal["predcls", "sgcls", "sgdet"]] = "predcls"


@dataclasses.dataclass
class _Data:
    path: Free[str] = ""  # The prepared set, unless --data names one.
    other_paths: Sources = ()  # More prepared sets to train on. Validation and test keep to the first.
    generated_images: Detail[Count] = 0  # Without a prepared set, generate this many scenes.
    train_on_validation: Detail[bool] = False  # Also train on the validation images, and skip validation.
    boxes_only: Detail[bool] = False  # In PredCls, read labels and boxes alone, whatever the set holds.
    needs_pixels: Free[bool] = True  # Refuse a set without box and union features.
    flip: Detail[bool] = True
    flip_swaps: Detail[tuple[tuple[str, str], ...]] = ()  # Predicates that a flip exchanges.
    every_relation: bool = False  # A pair with several predicates trains on all, and not on one drawn.
    pairs_per_image: Detail[Size] = 1024
    foreground_per_image: Detail[Size] = 256
    background_share: Annotated[float, Meta(gt=0, le=1)] = 1.0  # Of the unrelated pairs within those limits.
    max_detections: Detail[Size | None] = None  # In SGDet, keep only an image's best. None keeps all.
    resample: bool = False  # BGNN's bi-level resampling, with the next two settings.
    resample_threshold: Detail[Positive] = 0.1
    resample_drop: Detail[Fraction] = 0.9
    shapes: Detail[Size | None] = None  # How many batch shapes to compile. More shapes mean less padding.


@dataclasses.dataclass
class _Model:
    encoder: str | None = "motifs"
    pair_network: str = ""  # By default, the one that the encoder names.
    hidden: Detail[Size] = 512  # Object states.
    embedding_width: Detail[Size] = 200  # Class embeddings. With word vectors, their width is used.
    word_vectors: Detail[Source] = "data/glove.6B.200d.txt"  # A GloVe text file, to start them from.
    text_names: bool | None = False  # Read names as text vectors, so that the model takes any names.
    pair_width: Detail[Size] = 4096  # Union and pair features.
    union_hidden: Detail[Size] = 256  # The hidden layer that makes union features.
    union_groups: Detail[Size] = 8  # Its output layer is split into this many blocks, to save time.
    map_width: Detail[Size] = 32  # Channels to which the feature map is projected before pooling.
    feed_forward: Detail[Size] = 2048  # The hidden layer in attention blocks and object classifiers.
    dropout: Detail[Fraction] = 0.2  # In attention and refining blocks, and where objects are classified.
    pair_dropout: Fraction = 0.0  # In the hidden layer of union features, and before the predicate head.
    layout_noise: Weight = 0.0  # The spread of the noise that training adds to a pair's layout.
    count_boxes: bool = True  # A pair's layout includes the number of boxes in its image.
    role_gain: Detail[Positive] = 10.0  # Initial scale of the layer that gives objects their two roles.
    frequency_bias: bool = True  # Trained logits for each pair of classes.


@dataclasses.dataclass
class _Loss:
    method: str = "dbiased"
    weighting: Literal["none", "if", "isf", "ief"] = "ief"
    beta: Detail[Fraction | None] = 0.99996  # For ief.
    counts: Detail[tuple[tuple[str, float], ...]] = ()  # (predicate, count), in place of the data's own.
    tail_threshold: Detail[Weight | None] = None  # Predicates with fewer training samples form the tail...
    tail: Detail[tuple[str, ...]] = ()  # ...unless they are named here.


@dataclasses.dataclass
class _Optimizer:
    name: Literal["sgd", "adamw", "muon"] = "sgd"  # Muon takes AdamW outside the hidden layers.
    # As used. The paper says 0.001, which the code that it builds on multiplies by the batch size.
    learning_rate: Detail[Positive] = 0.01
    momentum: Detail[Fraction] = 0.9
    weight_decay: Detail[Weight | None] = 1e-4  # Biases and the frequency table do not decay.
    sam_radius: Weight | None = 0.0  # A second pass takes the gradient this far uphill; 0 is off.
    clip_norm: Detail[Positive] = 5.0
    warmup_steps: Detail[Count | None] = 500
    schedule: Literal["plateau", "cosine", "constant"] = "plateau"  # Plateau: a tenth when validation stalls.


@dataclasses.dataclass
class _Train:
    batch_size: Detail[Size] = 10  # Images in a step, over all devices.
    epochs: Detail[Positive] = 8.0
    least_steps: Detail[Size | None] = 600  # A small set gets more epochs, to reach these.
    steps: Detail[Size | None] = 50_000  # Overrides both.
    validate_every: Detail[Size | None] = 2000
    checkpoint_every: Free[Size | None] = None
    monitor: Detail[str | None] = None  # The validation figure to follow.
    keep: Detail[Literal["latest", "best"]] = "latest"  # The weights to test and predict with.
    warm_start: Source = ""  # A run or export to take the first weights from.


@dataclasses.dataclass
class _Evaluate:
    batch_size: Free[Size] = 32  # Most images on a device at once. It changes no result.
    zero_shot: Free[Source] = ""  # A fixed list of triplets for zR, in place of those that training lacks.
    join: bool = False  # Predict with the mean of the two classifiers, and not the re-weighted one alone.
    # This alone decides how probabilities become scores. At None, setting one of the next three chooses it.
    decoding: Literal["plain", "balance", "best_balance", "logit_adjustment"] | None = None
    balance: Detail[Annotated[float, Meta(ge=0, le=1)] | None] = None  # From 0 (for R) to 1 (for mR).
    logit_adjustment: Detail[Weight] = 0.0  # Divides probabilities by the training counts to this power.
    auto_balance: Detail[bool] = False  # Chooses best_balance: the one that was best on validation, if any.
    balance_per_image: bool = False  # Leans to mR where an image seems to have more related pairs...
    usual_pairs: Detail[Positive | None] = None  # ...than the mean training image. Not in SGDet.


_SECTIONS = {
    "": _Top,
    "data.": _Data,
    "model.": _Model,
    "loss.": _Loss,
    "optimizer.": _Optimizer,
    "train.": _Train,
    "evaluate.": _Evaluate,
}
SHARED_FIELDS = {
    prefix + name: field
    for prefix, section in _SECTIONS.items()
    for name, field in own_fields(section).items()
}
LENGTH = ("train.steps", "train.epochs", "train.least_steps")

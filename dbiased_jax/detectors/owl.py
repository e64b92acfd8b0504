"""OWL-ViT (Minderer et al., 2022) as a detector: it looks for whichever names it is given."""

import collections
import functools
import hashlib
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jaxtyping import Array, Float, UInt8
from PIL import Image
from scipy.special import expit

from dbiased_jax.backbones.maps import Sizes
from dbiased_jax.core import boxes as box_ops
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.regions import Regions
from dbiased_jax.core.resizing import Size
from dbiased_jax.detectors import box_pooling, suppression
from dbiased_jax.detectors.detector import DETECTORS, Boxes, Detector
from dbiased_jax.detectors.owl_network import OwlHeads, OwlImage
from dbiased_jax.detectors.owl_text import name_vectors
from dbiased_jax.pretrained import hub
from dbiased_jax.pretrained.owl import PUBLISHED, read_heads, read_image
from dbiased_jax.pretrained.tensors import Params

MAX_DETECTIONS = 60
MAX_CLASSES = 10_000
MIN_SCORE = 0.01
"""Low, because OWL-ViT gives even clear objects a score of only 0.1 to 0.5."""
_SAME_CLASS_IOU = 0.5
_OVERLAP_POWER = 8
_MAP_SIDE, _MAP_CHANNELS = 24, 128
_BOX_CHUNK = 32


class OwlOutputs(NamedTuple):
    tokens: Float[Array, "batch rows columns width"]
    logits: Float[Array, "batch tokens names"]
    """Each stands alone, and is read by a sigmoid."""
    boxes: Float[Array, "batch tokens 4"]
    """Centre and size as fractions of the image."""


class OwlNetwork(nn.Module):
    """The text tower is no part of it. Its vectors for the names are a parameter."""

    image: OwlImage
    heads: OwlHeads
    name_count: int

    @nn.compact
    def __call__(self, pixels: UInt8[Array, "batch side side 3"], sizes: Sizes) -> OwlOutputs:
        names = self.param("names", nn.initializers.normal(), (self.name_count, self.heads.text_width))
        tokens = self.image(pixels, sizes)
        guesses = self.heads(tokens)
        return OwlOutputs(
            tokens, *(jax.lax.collapse(part, 1, 3) for part in (guesses.logits(names), guesses.boxes))
        )


@DETECTORS.register("owl")
class Owl(Detector):
    class Settings(Detector.Settings, frozen=True):
        classes: Annotated[tuple[str, ...], msgspec.Meta(max_length=MAX_CLASSES)] = ()

    resampling = Image.Resampling.BICUBIC
    sure_score, takes_any_names = 0.1, True

    def __init__(self, network: OwlNetwork, params: Params, digest: str, settings: Settings) -> None:
        super().__init__(network, params, digest, settings)
        self.classes, self.class_count = settings.classes, len(settings.classes) + 1
        self._size = network.image.side, network.image.side

    @classmethod
    def recognises(cls, source: str) -> bool:
        """Also OWLv2, which `load` then refuses by name."""
        return hub.model_type(source) in ("owlvit", "owlv2")

    @classmethod
    def settings_for(cls, classes: Sequence[str]) -> dict[str, Any]:
        return {"classes": classes}

    @classmethod
    def load(cls, source: str | None, settings: Settings) -> Self:
        source, names = source or PUBLISHED, settings.classes
        check_names(names)
        vectors, text_digest = name_vectors(names, source)
        image, heads = read_image(source), read_heads(source)
        network = OwlNetwork(OwlImage(**image.sizes), OwlHeads(**heads.sizes), len(names))
        digest = hashlib.sha256((image.digest + heads.digest + text_digest).encode()).hexdigest()[:16]
        return cls(
            network, {"image": image.params, "heads": heads.params, "names": vectors}, digest, settings
        )

    def input_sizes(self, size: Size) -> tuple[Size, Size]:
        return self._size, self._size

    def feature_map(self, outputs: OwlOutputs, size: Size) -> Float[np.ndarray, "rows columns channels"]:
        return np.asarray(small_map(outputs.tokens))

    def describe(self, outputs: OwlOutputs, size: Size, boxes: Boxes) -> Regions:
        blend = functools.partial(_blend_tokens, outputs, _token_boxes(outputs, size))
        features, logits = box_pooling.in_chunks(blend, boxes, _BOX_CHUNK)
        return Regions(size, boxes, features=features, logits=with_background(logits))

    def detect(self, outputs: OwlOutputs, size: Size) -> Regions:
        logits, boxes = np.asarray(outputs.logits), _token_boxes(outputs, size)
        kept = suppression.distinct(expit(logits), boxes, MIN_SCORE, _SAME_CLASS_IOU, MAX_DETECTIONS)
        return self.describe(outputs, size, boxes[kept])._replace(logits=with_background(logits[kept]))


@jax.jit
def small_map(
    tokens: Float[Array, "rows columns width"],
) -> Float[Array, "fewer_rows fewer_columns channels"]:
    """Tokens would take about a megabyte a photo to store. Sums of channels keep most of their use."""
    rows, columns, width = tokens.shape
    channels = min(width, _MAP_CHANNELS)
    groups = jnp.pad(tokens, ((0, 0), (0, 0), (0, -width % channels))).reshape(rows, columns, -1, channels)
    cells = groups.sum(axis=2) / groups.shape[2] ** 0.5
    return jax.image.resize(cells, (min(rows, _MAP_SIDE), min(columns, _MAP_SIDE), channels), "linear")


@jax.jit
def _blend_tokens(
    outputs: OwlOutputs, token_boxes: Float[Array, "tokens 4"], boxes: Float[Array, "boxes 4"]
) -> tuple[Float[Array, "boxes width"], Float[Array, "boxes names"]]:
    blend = functools.partial(jnp.matmul, shares_of(outputs.logits, token_boxes, boxes), precision="highest")
    return blend(jax.lax.collapse(outputs.tokens, 0, 2)), blend(outputs.logits)


def shares_of(
    logits: Float[Array, "tokens names"],
    token_boxes: Float[Array, "tokens 4"],
    boxes: Float[Array, "boxes 4"],
) -> Float[Array, "boxes tokens"]:
    """A box's features and logits are those of the tokens that find nearly that box, the surer ones most.

    A token describes the object that it finds, and little of its own patch, so a mean over the box is worse.
    """
    overlaps = jnp.nan_to_num(box_ops.iou(boxes[:, None], token_boxes[None]))
    votes = _OVERLAP_POWER * jnp.log(jnp.maximum(overlaps, 1e-6))
    return nn.softmax(votes + nn.log_sigmoid(logits.max(axis=1))[None])


def _token_boxes(outputs: OwlOutputs, size: Size) -> Boxes:
    return box_ops.clip(suppression.from_fractions(np.asarray(outputs.boxes), size), *size)


def with_background(logits: Float[np.ndarray, "boxes names"]) -> Float[np.ndarray, "boxes classes"]:
    """Beside a logit of 0, the softmax of one name is its sigmoid. Names that fit the same box share it."""
    return logits.__array_namespace__().pad(logits, ((0, 0), (1, 0)))


def check_names(names: Sequence[str]) -> None:
    if not names:
        raise InputError(
            "OWL-ViT needs names to look for. Use it on a set that has classes, or from Python as "
            'load_detector("owl", classes=["cup", "traffic light"]).'
        )
    for name, count in collections.Counter(names).items():
        if count > 1 or not name.strip():
            raise InputError(f"The class name {name!r} is {'repeated' if count > 1 else 'blank'}. Remove it.")

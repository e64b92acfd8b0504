"""The default detector: DETR, from the files that `transformers` reads."""

import dataclasses
import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import safetensors.numpy
from jaxtyping import Array, Float, Int

from dbiased_jax.detectors import pooling, selection
from dbiased_jax.detectors.detector import MAX_DETECTIONS, Boxes, Detector
from dbiased_jax.detectors.detr_network import DetrConfig, DetrOutputs, read_detr
from dbiased_jax.detectors.resnet import STRIDES
from dbiased_jax.detectors.weights import Weights
from dbiased_jax.errors import InputError
from dbiased_jax.features import ImageFeatures, class_probabilities
from dbiased_jax.formats.json_depth import refuse_deep_nesting
from dbiased_jax.resizing import Size

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"

MIN_SCORE = 0.1
"""Low, because the objects of a user's data set are often not COCO's, and get only weak scores."""
_SAME_CLASS_IOU = 0.7
_ANY_CLASS_IOU = 0.9
_BOX_CHUNK = 16

# COCO numbers its 80 classes up to 90. The config names most of the gaps, but they were never annotated.
_COCO_GAPS = {
    12: "street sign",
    26: "hat",
    29: "shoe",
    30: "eye glasses",
    45: "plate",
    66: "mirror",
    68: "window",
    69: "desk",
    71: "door",
    83: "blender",
}


class _Labels(msgspec.Struct):
    id2label: dict[int, str]


class Detr(Detector):
    kind = "detr"
    default_short_side = 480
    enlarges = False

    def __init__(self, config_path: Path, weights_path: Path, short_side: int | None = None) -> None:
        config, labels = _read_config(config_path)
        try:
            weights = Weights(safetensors.numpy.load_file(weights_path), weights_path, "DETR")
        except (OSError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(f"Cannot read DETR's weights from {weights_path}: {error}.") from error
        network, params = read_detr(weights, config, len(labels))
        slots = _trained_slots(labels)
        self.classes = tuple(labels[slot] for slot in slots)
        self._columns = [len(labels), *slots]
        self.class_count = len(self._columns)
        super().__init__(network, params, weights.digest(), short_side)

    def describe(self, outputs: DetrOutputs, size: Size, boxes: Boxes | None, detect: bool) -> ImageFeatures:
        pool = functools.partial(_box_features, outputs, np.array(size))
        features = ImageFeatures(
            feature_map=pooling.cover(outputs.encoded, STRIDES[-1], size),
            box_features=None if boxes is None else pooling.in_chunks(pool, boxes, _BOX_CHUNK),
        )
        if not detect:
            return features
        logits, fractions = np.asarray(outputs.logits)[:, self._columns], np.asarray(outputs.boxes)
        pixels = np.array(size, np.float32)
        query_boxes = selection.from_centres(fractions[:, :2] * pixels, fractions[:, 2:] * pixels)
        kept = choose_queries(class_probabilities(logits), query_boxes)
        return dataclasses.replace(
            features,
            detection_boxes=query_boxes[kept],
            detection_features=pooling.in_chunks(pool, query_boxes[kept], _BOX_CHUNK),
            detection_logits=logits[kept],
        )


def choose_queries(
    probabilities: Float[np.ndarray, "queries classes"], boxes: Boxes
) -> Int[np.ndarray, " detections"]:
    """The queries that find an object, best first. Weak queries often repeat a strong one's box."""
    scores, labels = probabilities[:, 1:].max(axis=1), probabilities[:, 1:].argmax(axis=1)
    distinct = np.zeros(len(scores), bool)
    for label in np.unique(labels):
        rows = np.flatnonzero((labels == label) & (scores >= MIN_SCORE))
        distinct[rows[selection.suppress(boxes[rows], scores[rows], _SAME_CLASS_IOU)]] = True
    rows = np.flatnonzero(distinct)
    return rows[selection.suppress(boxes[rows], scores[rows], _ANY_CLASS_IOU, MAX_DETECTIONS)]


@jax.jit
def _box_features(
    outputs: DetrOutputs, size: pooling.Size, boxes: Float[Array, "boxes 4"]
) -> Float[Array, "boxes features"]:
    """Fine maps tell small objects apart. At stride 32 the encoder's map replaces the wide last stage."""
    parts = [
        pooling.box_average(cells, stride, size, boxes)
        for cells, stride in zip([*outputs.levels[:-1], outputs.encoded], STRIDES, strict=True)
    ]
    # The maps differ in scale, and the largest would drown the others.
    return jnp.concatenate([jax.nn.standardize(part, epsilon=1e-8) for part in parts], axis=-1)


def _read_config(path: Path) -> tuple[DetrConfig, list[str]]:
    try:
        text = path.read_bytes()
        refuse_deep_nesting(text, str(path))
        config, names = (
            msgspec.json.decode(text, type=DetrConfig),
            msgspec.json.decode(text, type=_Labels).id2label,
        )
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. A DETR folder holds {CONFIG_FILE} and {WEIGHTS_FILE}."
        ) from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not the config of a supported DETR: {error}.") from error
    if sorted(names) != list(range(len(names))) or set(names.values()) <= {"N/A"}:
        raise InputError(f"{path}: id2label must name the classes, numbered from 0 without gaps.")
    return config, [names[slot] for slot in range(len(names))]


def _trained_slots(labels: list[str]) -> list[int]:
    return [slot for slot, name in enumerate(labels) if name not in ("N/A", _COCO_GAPS.get(slot))]

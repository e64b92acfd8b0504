"""The default detector: DETR, from the files that `transformers` reads."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jaxtyping import Array, Float, Int

from dbiased_jax.detectors import pooling, selection
from dbiased_jax.detectors.config_file import ConfigFile
from dbiased_jax.detectors.detector import MAX_DETECTIONS, Boxes, Detector
from dbiased_jax.detectors.detr_network import DetrConfig, DetrOutputs, Positive, read_detr
from dbiased_jax.detectors.resnet import STRIDES
from dbiased_jax.detectors.weights import Weights
from dbiased_jax.errors import InputError
from dbiased_jax.features import ImageFeatures, class_probabilities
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
_SIZES = {
    "d_model": 256,
    "num_queries": 100,
    "encoder_layers": 6,
    "encoder_attention_heads": 8,
    "encoder_ffn_dim": 2048,
    "decoder_layers": 6,
    "decoder_attention_heads": 8,
    "decoder_ffn_dim": 2048,
}
_SUPPORTED = {
    "model_type": "detr",
    "activation_function": "relu",
    "position_embedding_type": "sine",
    "dilation": False,
    "backbone_config.output_stride": 32,
    "backbone_config.hidden_act": "relu",
    "backbone_config.layer_type": "bottleneck",
    "backbone_config.downsample_in_first_stage": False,
}
_SUPPORTED_PIXELS = {
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
}
# Many of timm's other networks have all the tensors of these, and compute something else.
_PLAIN_RESNET = r"((tv_|wide_|microsoft/)?resnet-?(26|50|101|152)(_2)?|resnext\d+_\d+x\d+d)(\..+)?"
# From the names of transformers' own ResNet, and of its version 5, to those of the published file.
_RENAMINGS: dict[str, Any] = {
    r"backbone\.model": "backbone.conv_encoder.model",
    r"embedder\.embedder": "layer.0",
    r"encoder\.stages\.(\d)\.layers": lambda found: f"layer{int(found[1]) + 1}",
    r"layer\.(\d)\.convolution": lambda found: f"conv{int(found[1]) + 1}",
    r"layer\.(\d)\.normalization": lambda found: f"bn{int(found[1]) + 1}",
    r"shortcut\.convolution": "downsample.0",
    r"shortcut\.normalization": "downsample.1",
    r"\.o_proj": ".out_proj",
    r"mlp\.fc": "fc",
}


class Detr(Detector):
    kind = "detr"
    default_short_side = 480
    enlarges = False

    def __init__(self, config_path: Path, weights_path: Path, short_side: int | None = None) -> None:
        if not config_path.exists():
            raise InputError(
                f"There is no {config_path}. A DETR folder holds {CONFIG_FILE} and {WEIGHTS_FILE}."
            )
        config = ConfigFile(config_path)
        _refuse_variants(config)
        if (path := config_path.with_name("preprocessor_config.json")).exists():
            ConfigFile(path).require(_SUPPORTED_PIXELS)
        try:
            tensors = safetensors.numpy.load_file(weights_path)
        except (OSError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(f"Cannot read DETR's weights from {weights_path}: {error}.") from error
        weights = Weights({_renamed(name): values for name, values in tensors.items()}, weights_path, "DETR")
        sizes = {name: config.get(name, Positive, default) for name, default in _SIZES.items()}
        labels = _labels(config, weights)
        stride_in_1x1 = config.get("backbone_config.downsample_in_bottleneck", bool, False)
        network, params = read_detr(weights, DetrConfig(**sizes), len(labels), stride_in_1x1)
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


def _refuse_variants(config: ConfigFile) -> None:
    config.require(_SUPPORTED)
    family = config.get("backbone_config.model_type", str)
    if family not in (None, "timm_backbone", "resnet"):
        raise config.unsupported("backbone_config.model_type", "a ResNet")
    name = "backbone_config.backbone" if family else "backbone"
    if family != "resnet" and not re.fullmatch(_PLAIN_RESNET, config.get(name, str, "resnet50")):
        raise config.unsupported(name, "a plain ResNet or ResNeXt with bottleneck blocks")
    for name in config.get("backbone_kwargs", dict, {}).keys() - {"in_chans", "out_indices", "out_features"}:
        raise config.unsupported(f"backbone_kwargs.{name}", "its default")


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMINGS.items():
        name = re.sub(pattern, replacement, name)
    return name


def _labels(config: ConfigFile, weights: Weights) -> list[str]:
    """Transformers saves no names for two unnamed classes, and calls them as we do here."""
    slots = range(weights.shape("class_labels_classifier.bias", None)[0] - 1)
    names = config.get("id2label", dict[int, str], {slot: f"LABEL_{slot}" for slot in slots})
    if sorted(names) != list(slots) or set(names.values()) <= {"N/A"}:
        raise InputError(f"{config.path}: id2label must name the {len(slots)} classes, numbered from 0.")
    return [names[slot] for slot in slots]


def _trained_slots(labels: list[str]) -> list[int]:
    gaps = _COCO_GAPS if _COCO_GAPS.items() <= set(enumerate(labels)) else {}
    return [slot for slot, name in enumerate(labels) if name != "N/A" and slot not in gaps]

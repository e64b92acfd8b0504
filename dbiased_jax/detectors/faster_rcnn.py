"""The paper's detector: Faster R-CNN as Scene-Graph-Benchmark.pytorch runs it."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from dbiased_jax.backbones.maps import Backbone, Maps, Sizes, cell_count, inside
from dbiased_jax.core import boxes as box_ops
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.regions import Regions, class_probabilities
from dbiased_jax.core.resizing import SHORT_SIDE, Size
from dbiased_jax.detectors import box_pooling, detector, suppression
from dbiased_jax.detectors.detector import DETECTORS, MAX_DETECTIONS, Boxes, Detector
from dbiased_jax.pretrained.faster_rcnn import read_faster_rcnn
from dbiased_jax.pretrained.tensors import Params

_BGR_MEAN = np.array([102.9801, 115.9465, 122.7717], np.float32)
_CANDIDATES_PER_LEVEL = 6000
_PROPOSALS = 1000
_PROPOSAL_IOU = 0.7

_OFFSET_SCALES = np.array([10, 10, 5, 5], np.float32)
_MIN_SCORE = 0.01
_CLASS_IOU = 0.3
_BOXES_PER_CLASS = 300
_BOX_CHUNK = 100

Levels = Sequence[box_pooling.Map]
Pooled = Float[Array, "boxes bins bins channels"]


class BoxEncoder(nn.Module):
    widths: tuple[int, int]

    @nn.compact
    def __call__(self, pooled: Pooled) -> Float[Array, "boxes features"]:
        channels_first = jnp.moveaxis(pooled, -1, 1).reshape(len(pooled), -1)
        hidden = nn.relu(nn.Dense(self.widths[0], name="fc6")(channels_first))
        return nn.relu(nn.Dense(self.widths[1], name="fc7")(hidden))


class FasterRcnnNetwork(nn.Module):
    """A call gives the maps of a batch. Other methods take one image's maps, or boxes from `roi_align`."""

    backbone: Backbone
    classes: int
    anchors: int = 4
    proposal_channels: int = 256
    box_widths: tuple[int, int] = (4096, 4096)
    relation_widths: tuple[int, int] | None = None
    """Of a second encoder for box features, which the reference trains with its relation model."""

    def setup(self) -> None:
        self.hidden = nn.Conv(self.proposal_channels, (3, 3))
        self.objectness = nn.Conv(self.anchors, (1, 1))
        self.anchor_offsets = nn.Conv(4 * self.anchors, (1, 1))
        self.box_encoder = BoxEncoder(self.box_widths)
        self.relation_encoder = BoxEncoder(self.relation_widths) if self.relation_widths else self.box_encoder
        self.classifier, self.class_offsets = nn.Dense(self.classes), nn.Dense(4 * self.classes)

    def __call__(self, pixels: UInt8[Array, "batch height width 3"], sizes: Sizes) -> list[Maps]:
        levels = self.backbone((pixels[..., ::-1] - _BGR_MEAN) * inside(pixels, sizes, 1), self.canvas(sizes))
        if self.is_initializing():  # Flax makes only the parameters of layers that run.
            pooled = jnp.zeros((1, box_pooling.ROI_BINS, box_pooling.ROI_BINS, levels[0].shape[-1]))
            self.score_anchors([levels[0][0]]), self.classify(pooled), self.encode(pooled)
        return levels

    def canvas(self, sizes: Int[box_ops.AnyArray, "*batch 2"]) -> Int[box_ops.AnyArray, "*batch 2"]:
        """The reference pads a lone image to whole cells, which shapes its results; our padding must not."""
        return cell_count(sizes, self.backbone.strides[-1]) * self.backbone.strides[-1]

    def score_anchors(self, levels: Levels) -> list[tuple[box_pooling.Map, Float[Array, "_ _ anchors 4"]]]:
        """Objectness logits and box offsets, on each level and on every second cell of the last."""
        maps = [nn.relu(self.hidden(cells)) for cells in (*levels, levels[-1][::2, ::2])]
        offsets = [self.anchor_offsets(cells).reshape(*cells.shape[:2], -1, 4) for cells in maps]
        return list(zip(map(self.objectness, maps), offsets, strict=True))

    def classify(self, pooled: Pooled) -> tuple[Float[Array, "boxes classes"], Float[Array, "boxes _ 4"]]:
        """Class logits, and box offsets for each class."""
        features = self.box_encoder(pooled)
        return self.classifier(features), self.class_offsets(features).reshape(len(pooled), -1, 4)

    def encode(self, pooled: Pooled) -> Float[Array, "boxes features"]:
        return self.relation_encoder(pooled)


@DETECTORS.register("faster-rcnn")
class FasterRcnn(Detector):
    """Boxes in the methods of this class are in pixels of the resized image."""

    class Settings(Detector.Settings, frozen=True):
        short_side: detector.ShortSide = SHORT_SIDE

    def __init__(
        self, network: FasterRcnnNetwork, params: Params, digest: str, settings: Settings, anchors: np.ndarray
    ) -> None:
        """`anchors` holds the boxes of the first cell of each level that `score_anchors` gives."""
        super().__init__(network, params, digest, settings)
        self.class_count, self._anchors = network.classes, anchors
        self._strides, self._canvas = network.backbone.strides, network.canvas

    @classmethod
    def recognises(cls, source: str) -> bool:
        return Path(source).expanduser().is_file() and Path(source).suffix not in (".safetensors", ".npz")

    @classmethod
    def load(cls, source: str | None, settings: Settings) -> Self:
        if source is None:
            raise InputError("Name the Faster R-CNN's checkpoint (model_final.pth) with --detector.")
        (sizes, params, digest), anchors = read_faster_rcnn(Path(source).expanduser(), box_pooling.ROI_BINS)
        return cls(FasterRcnnNetwork(**sizes), params, digest, settings, anchors)

    def input_sizes(self, size: Size) -> tuple[Size, Size]:
        return detector.sizes_by_short_side(size, self.settings.short_side, self._strides[-1], enlarge=True)

    def propose(self, levels: Levels, size: Size) -> tuple[Boxes, Float[np.ndarray, " boxes"]]:
        """Boxes that may hold an object and their objectness logits, best first."""
        found_boxes, found_logits = [], []
        outputs = jax.device_get(self.apply("score_anchors", levels))
        strides = (*self._strides, 2 * self._strides[-1])
        for (logits, offsets), anchors, stride in zip(outputs, self._anchors, strides, strict=True):
            columns, rows = cell_count(self._canvas(np.array(size)), stride)
            logits = logits[:rows, :columns]
            candidates = suppression.best(logits.ravel(), _CANDIDATES_PER_LEVEL)
            y, x, anchor = np.unravel_index(candidates, logits.shape)
            references = anchors[anchor] + stride * np.stack([x, y, x, y], axis=-1).astype(np.float32)
            boxes = box_ops.clip(suppression.decode(references, offsets[y, x, anchor]), *size)
            kept = suppression.suppress(boxes, logits[y, x, anchor], _PROPOSAL_IOU, _PROPOSALS)
            found_boxes.append(boxes[kept])
            found_logits.append(logits[y, x, anchor][kept])
        kept = suppression.best(np.concatenate(found_logits), _PROPOSALS)
        return np.concatenate(found_boxes)[kept], np.concatenate(found_logits)[kept]

    def feature_map(self, outputs: Levels, size: Size) -> Float[np.ndarray, "rows columns channels"]:
        return box_pooling.cover(outputs[-1], self._strides[-1], size)

    def describe(self, outputs: Levels, size: Size, boxes: Boxes) -> Regions:
        logits, _ = self._on_boxes("classify", outputs, size, boxes)
        return Regions(size, boxes, features=self._on_boxes("encode", outputs, size, boxes), logits=logits)

    def detect(self, outputs: Levels, size: Size) -> Regions:
        proposals, _ = self.propose(outputs, size)
        logits, offsets = self._on_boxes("classify", outputs, size, proposals)
        class_boxes = box_ops.clip(suppression.decode(proposals[:, None], offsets / _OFFSET_SCALES), *size)
        kept, labels = choose_detections(class_probabilities(logits), class_boxes)
        boxes = class_boxes[kept, labels]
        features = self._on_boxes("encode", outputs, size, boxes)
        return Regions(size, boxes, features=features, logits=logits[kept], class_boxes=class_boxes[kept])

    def _on_boxes(self, method: str, levels: Levels, size: Size, boxes: Boxes) -> Any:
        align = functools.partial(box_pooling.roi_align, levels, self._strides, self._canvas(np.array(size)))
        return box_pooling.in_chunks(lambda chunk: self.apply(method, align(chunk)), boxes, _BOX_CHUNK)


def choose_detections(
    probabilities: Float[np.ndarray, "proposals classes"],
    class_boxes: Float[np.ndarray, "proposals classes 4"],
) -> tuple[Int[np.ndarray, " detections"], Int[np.ndarray, " detections"]]:
    """The best proposals in their own order, and for each its best class that survives suppression."""
    surviving = np.zeros_like(probabilities)
    for label in range(1, probabilities.shape[1]):
        rows = np.flatnonzero(probabilities[:, label] > _MIN_SCORE)
        rows = rows[suppression.suppress(class_boxes[rows, label], probabilities[rows, label], _CLASS_IOU)]
        rows = np.sort(rows)[:_BOXES_PER_CLASS]
        surviving[rows, label] = probabilities[rows, label]
    scores = surviving.max(axis=1)
    kept = np.sort(suppression.best(scores, min(MAX_DETECTIONS, int(np.count_nonzero(scores)))))
    return kept, surviving[kept].argmax(axis=1)

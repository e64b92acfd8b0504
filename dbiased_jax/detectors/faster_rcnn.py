"""The paper's detector: Faster R-CNN as Scene-Graph-Benchmark.pytorch runs it."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Float, Int

from dbiased_jax import boxes as box_ops
from dbiased_jax.detectors import pooling, rcnn_network, selection
from dbiased_jax.detectors.detector import MAX_DETECTIONS, Boxes, Detector, apply_module
from dbiased_jax.detectors.resnet import STRIDES, cell_count
from dbiased_jax.detectors.weights import Params, Weights
from dbiased_jax.features import ImageFeatures, class_probabilities
from dbiased_jax.formats import torch_file
from dbiased_jax.resizing import SHORT_SIDE, Size

_PROPOSAL_STRIDES = (*STRIDES, 64)
_CANDIDATES_PER_LEVEL = 6000
_PROPOSALS = 1000
_PROPOSAL_IOU = 0.7

_OFFSET_SCALES = np.array([10, 10, 5, 5], np.float32)
_MIN_SCORE = 0.01
_CLASS_IOU = 0.3
_BOXES_PER_CLASS = 300

_RELATION_ENCODER = "roi_heads.relation.box_feature_extractor"
_BOX_CHUNK = 100

Levels = Sequence[pooling.Map]


class FasterRcnn(Detector):
    """Boxes in the methods of this class are in pixels of the resized image."""

    kind = "faster-rcnn"
    default_short_side = SHORT_SIDE
    enlarges = True
    classes = None

    def __init__(self, path: Path, short_side: int | None = None) -> None:
        weights = Weights(torch_file.read_tensors(path), path, "a Faster R-CNN with a feature pyramid")
        pyramid, params = rcnn_network.read_pyramid(weights, path.with_name("config.yml"))
        anchors = weights.shape("rpn.head.cls_logits.bias", None)[0]
        self._cell_anchors = [
            weights.tensor(f"rpn.anchor_generator.cell_anchors.{level}", anchors, 4).copy()
            for level in range(len(_PROPOSAL_STRIDES))
        ]
        self.proposal_head = _bind(*rcnn_network.read_proposal_head(weights, pyramid.channels, anchors))

        head, head_params = rcnn_network.read_box_head(weights, pyramid.channels)
        head_params = jax.device_put(head_params)  # Here, so that a shared encoder is held once.
        self.class_count = head.classes
        self._box_head = _bind(head, head_params)
        if any(f"{_RELATION_ENCODER}.{layer}.weight" in weights for layer in ("fc6", "fc7")):
            self._box_encoder = _bind(
                *rcnn_network.read_box_encoder(weights, _RELATION_ENCODER, pyramid.channels)
            )
        else:
            self._box_encoder = _bind(head.encoder, head_params["encoder"])
        super().__init__(pyramid, params, weights.digest(), short_side)

    def propose(self, levels: Levels, size: Size) -> tuple[Boxes, Float[np.ndarray, " boxes"]]:
        """Boxes that may hold an object and their objectness logits, best first."""
        found_boxes, found_logits = [], []
        outputs = jax.device_get(self.proposal_head(levels))
        for (logits, offsets), anchors, stride in zip(
            outputs, self._cell_anchors, _PROPOSAL_STRIDES, strict=True
        ):
            columns, rows = cell_count(rcnn_network.canvas(np.array(size)), stride)
            logits = logits[:rows, :columns]
            y, x, anchor = np.unravel_index(
                selection.best(logits.ravel(), _CANDIDATES_PER_LEVEL), logits.shape
            )
            references = anchors[anchor] + stride * np.stack([x, y, x, y], axis=-1).astype(np.float32)
            boxes = box_ops.clip(selection.decode(references, offsets[y, x, anchor]), *size)
            kept = selection.suppress(boxes, logits[y, x, anchor], _PROPOSAL_IOU, _PROPOSALS)
            found_boxes.append(boxes[kept])
            found_logits.append(logits[y, x, anchor][kept])
        kept = selection.best(np.concatenate(found_logits), _PROPOSALS)
        return np.concatenate(found_boxes)[kept], np.concatenate(found_logits)[kept]

    def describe(self, outputs: Levels, size: Size, boxes: Boxes | None, detect: bool) -> ImageFeatures:
        def on_boxes(head: Any, boxes: Boxes) -> Any:
            canvas = rcnn_network.canvas(np.array(size))
            return pooling.in_chunks(
                lambda chunk: head(pooling.roi_align(outputs, canvas, chunk)), boxes, _BOX_CHUNK
            )

        features = ImageFeatures(feature_map=pooling.cover(outputs[-1], STRIDES[-1], size))
        if boxes is not None:
            features = dataclasses.replace(
                features,
                box_features=on_boxes(self._box_encoder, boxes),
                box_logits=on_boxes(self._box_head, boxes)[0],
            )
        if not detect:
            return features
        proposals, _ = self.propose(outputs, size)
        logits, offsets = on_boxes(self._box_head, proposals)
        class_boxes = box_ops.clip(selection.decode(proposals[:, None], offsets / _OFFSET_SCALES), *size)
        kept, labels = choose_detections(class_probabilities(logits), class_boxes)
        return dataclasses.replace(
            features,
            detection_boxes=class_boxes[kept, labels],
            detection_features=on_boxes(self._box_encoder, class_boxes[kept, labels]),
            detection_logits=logits[kept],
            detection_class_boxes=class_boxes[kept],
        )


def choose_detections(
    probabilities: Float[np.ndarray, "proposals classes"],
    class_boxes: Float[np.ndarray, "proposals classes 4"],
) -> tuple[Int[np.ndarray, " detections"], Int[np.ndarray, " detections"]]:
    """The best proposals in their own order, and for each its best class that survives suppression."""
    surviving = np.zeros_like(probabilities)
    for label in range(1, probabilities.shape[1]):
        rows = np.flatnonzero(probabilities[:, label] > _MIN_SCORE)
        rows = rows[selection.suppress(class_boxes[rows, label], probabilities[rows, label], _CLASS_IOU)]
        rows = np.sort(rows)[:_BOXES_PER_CLASS]
        surviving[rows, label] = probabilities[rows, label]
    scores = surviving.max(axis=1)
    kept = np.sort(selection.best(scores, min(MAX_DETECTIONS, int(np.count_nonzero(scores)))))
    return kept, surviving[kept].argmax(axis=1)


def _bind(module: nn.Module, params: Params) -> functools.partial[Any]:
    return functools.partial(apply_module, module, jax.device_put(params))

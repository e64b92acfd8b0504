"""Ties detections to annotated boxes. The detector's own classes play no part, so they may be any."""

import numpy as np
from jaxtyping import Float, Int32, Real

from dbiased_jax.core import boxes
from dbiased_jax.core.graphs import BACKGROUND, SceneGraph

MATCH_IOU = 0.5


def match_detections(
    detections: Real[np.ndarray, "detections 4"], truth: SceneGraph
) -> tuple[Int32[np.ndarray, " detections"], Float[np.ndarray, "annotated detections"]]:
    """Each detection's training label, and its IoU with each annotated box that it matches, else 0.

    The label is that of the box it overlaps most, or background. It matches every box of that label that
    it overlaps by more than half.
    """
    overlaps = boxes.iou(truth.boxes[:, None], detections[None].astype(np.float32))
    if not len(truth.boxes):
        return np.full(len(detections), BACKGROUND, np.int32), overlaps
    labels = np.where(overlaps.max(axis=0) >= MATCH_IOU, truth.labels[overlaps.argmax(axis=0)], BACKGROUND)
    return labels.astype(np.int32), overlaps * ((truth.labels[:, None] == labels) & (overlaps > MATCH_IOU))

"""Translates a detector's class names into those of a relation model."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int32

from dbiased_jax.core.graphs import BACKGROUND, Vocabulary

# Other names for COCO's classes in scene graph data sets, tried in order when the name itself is absent.
SYNONYMS = {
    "airplane": ("plane",),
    "backpack": ("bag",),
    "bicycle": ("bike",),
    "cell phone": ("phone", "mobile phone"),
    "couch": ("sofa",),
    "dining table": ("table",),
    "fire hydrant": ("hydrant",),
    "handbag": ("bag",),
    "potted plant": ("plant", "houseplant"),
    "skis": ("ski",),
    "sports ball": ("ball",),
    "teddy bear": ("bear",),
    "tennis racket": ("racket",),
    "tv": ("monitor", "television", "screen"),
    "wine glass": ("glass", "cup"),
}


def map_classes(names: Sequence[str], vocabulary: Vocabulary) -> Int32[np.ndarray, " names+1"]:
    """The model's class id for each of the detector's; background where the model has no such class."""
    ids = {name.casefold(): id_ for name, id_ in vocabulary.object_ids.items()}

    def translate(name: str) -> int:
        others = name.casefold(), *SYNONYMS.get(name.casefold(), ())
        return vocabulary.object_ids.get(name) or next((ids[one] for one in others if one in ids), BACKGROUND)

    return np.array([BACKGROUND, *map(translate, names)], np.int32)

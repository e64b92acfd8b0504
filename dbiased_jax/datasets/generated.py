"""Made-up scenes with long-tailed predicates, features and noisy detections. They need no download.

Layout decides a pair's coarse predicate. Classes, and a state that shows only in the features, refine it
into a rarer one. As in real data, annotations often give the coarse name where the fine one applies.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int

from dbiased_jax.core import boxes
from dbiased_jax.core.features import FeatureOrigin, ImageFeatures
from dbiased_jax.core.graphs import GraphSet, SceneGraph, Vocabulary, ordered_pairs

CAVEAT = "These scenes are generated. Scores show that the code runs, not that a method works."

_KINDS = {
    "agent": ("person", "child", "robot"),
    "animal": ("dog", "horse", "cat"),
    "thing": ("cup", "hat", "ball"),
    "support": ("table", "bench", "box"),
}
_COARSE = ("on", "under", "near", "in")
# (coarse predicate, subject kind, object kind, whether the subject is active): None fits any.
_FINE = {
    "riding": ("on", "agent", "animal", None),
    "standing on": ("on", None, "support", True),
    "carrying": ("under", "agent", "thing", None),
    "hiding under": ("under", "animal", None, True),
    "chasing": ("near", "animal", None, True),
    "talking to": ("near", "agent", "agent", None),
    "held by": ("in", "thing", "agent", None),
    "playing in": ("in", "agent", None, True),
}
VOCABULARY = Vocabulary(tuple(name for names in _KINDS.values() for name in names), (*_COARSE, *_FINE))

_KIND_OF = [None, *(kind for kind, names in _KINDS.items() for _ in names)]
_CLASSES = len(_KIND_OF)
_SIZE = (640, 480)
_FEATURES, _MAP_SHAPE = 24, (6, 8, 4)
_SPLITS = ("train",) * 7 + ("val", "test", "test")
_ANNOTATION_RATES = {"on": 0.95, "under": 0.35, "near": 0.6, "in": 0.9}
_FINE_RATE = 0.7


class GeneratedScenes:
    """A graph set and its source of features."""

    origin = FeatureOrigin()

    def __init__(self, images: int) -> None:
        random = np.random.default_rng(0)
        self._looks = random.normal(size=(_CLASSES + 1, _FEATURES))
        self._features: dict[str, ImageFeatures] = {}
        graphs = [self._scene(number, random) for number in range(images)]
        self.graph_set = GraphSet(VOCABULARY, graphs, caveats=(CAVEAT,))

    def features(self, graphs: Sequence[SceneGraph]) -> Iterator[ImageFeatures]:
        return (self._features[graph.id] for graph in graphs)

    def where(self, graph: SceneGraph) -> str:
        return graph.id

    def stamp(self, graph: SceneGraph) -> bytes:
        return b""

    def _scene(self, number: int, random: np.random.Generator) -> SceneGraph:
        corners = _place_boxes(random)
        labels = random.integers(1, _CLASSES, len(corners)).astype(np.int32)
        active = random.random(len(corners)) < 0.3
        relations = _annotate(corners, labels, active, random)
        graph = SceneGraph(
            f"scene-{number}", corners, labels, relations, _SIZE, _SPLITS[number % len(_SPLITS)]
        )

        # The detector misses some boxes, finds some twice, and sees one that is not there.
        found = np.repeat(np.arange(len(corners)), random.choice(3, len(corners), p=(0.05, 0.85, 0.1)))
        detections = np.concatenate([_jitter(corners[found], 0.05, random), _place_boxes(random)[:1]])
        detected, detected_active = np.append(labels[found], 0), np.append(active[found], False)
        self._features[graph.id] = ImageFeatures(
            feature_map=self._feature_map(corners, labels, random),
            box_features=self._appearance(labels, active, random),
            box_logits=_noisy_logits(labels, random),
            detection_boxes=detections,
            detection_features=self._appearance(detected, detected_active, random),
            detection_logits=_noisy_logits(detected, random),
            detection_class_boxes=_jitter(np.repeat(detections[:, None], _CLASSES, axis=1), 0.01, random),
        )
        return graph

    def _appearance(self, labels: np.ndarray, active: np.ndarray, random: np.random.Generator) -> np.ndarray:
        noise = random.normal(size=(len(labels), _FEATURES))
        return 0.7 * (self._looks[labels] + active[:, None] * self._looks[-1] + noise)

    def _feature_map(
        self, corners: np.ndarray, labels: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        rows, columns, channels = _MAP_SHAPE
        feature_map = 0.1 * random.normal(size=_MAP_SHAPE)
        cells = (boxes.centres(corners) / _SIZE * (columns, rows)).astype(int)
        np.add.at(feature_map, (cells[:, 1] % rows, cells[:, 0] % columns), self._looks[labels, :channels])
        return feature_map


def _place_boxes(random: np.random.Generator) -> Float[np.ndarray, "objects 4"]:
    """Two to four boxes, each with one or two companions on top, beside or inside it."""
    placed = []
    for _ in range(random.integers(2, 5)):
        size = random.uniform(70, 130, 2)
        centre = random.uniform(110, np.subtract(_SIZE, 90))
        placed.append((centre, size))
        for layout in random.choice(3, random.integers(1, 3), replace=False, p=(0.55, 0.3, 0.15)):
            share = (0.7, 0.9, 0.35)[layout]
            direction = ((0, -1), (random.choice((-1.1, 1.1)), 0), (0, 0))[layout]
            offset = np.multiply(direction, (1 + share) / 2) + random.normal(0, 0.05, 2)
            placed.append((centre + offset * size, share * size))
    centres, sizes = np.array(placed)[random.permutation(len(placed))].swapaxes(0, 1)
    return boxes.clip(np.hstack([centres - sizes / 2, centres + sizes / 2]).astype(np.float32), *_SIZE)


def _annotate(
    corners: np.ndarray, labels: np.ndarray, active: np.ndarray, random: np.random.Generator
) -> Int[np.ndarray, "relations 3"]:
    pairs = ordered_pairs(len(corners))
    subjects, objects = corners[pairs.T]
    reach = (boxes.sizes(subjects) + boxes.sizes(objects)) / 2
    across, down = ((boxes.centres(subjects) - boxes.centres(objects)) / reach).T
    stacked = (np.abs(across) < 0.4) & (np.abs(np.abs(down) - 1) < 0.25)
    layouts = {
        "in": boxes.area(boxes.intersection(subjects, objects)) > 0.9 * boxes.area(subjects),
        "on": stacked & (down < 0),
        "under": stacked & (down > 0),
        "near": (np.abs(down) < 0.3) & (np.abs(np.abs(across) - 1.1) < 0.25),
    }
    relations = []
    for coarse, holds in layouts.items():
        for subject, object_ in pairs[holds & (random.random(len(pairs)) < _ANNOTATION_RATES[coarse])]:
            facts = coarse, _KIND_OF[labels[subject]], _KIND_OF[labels[object_]], active[subject]
            fitting = (
                name
                for name, rule in _FINE.items()
                if all(wanted in (None, fact) for wanted, fact in zip(rule, facts, strict=True))
            )
            name = next(fitting, coarse) if random.random() < _FINE_RATE else coarse
            relations.append((subject, object_, VOCABULARY.predicate_ids[name]))
    return np.array(relations, np.int32).reshape(-1, 3)


def _jitter(corners: np.ndarray, spread: float, random: np.random.Generator) -> np.ndarray:
    shifts = spread * np.tile(boxes.sizes(corners) - 1, 2) * random.normal(size=corners.shape).clip(-3, 3)
    return boxes.clip((corners + shifts).astype(np.float32), *_SIZE)


def _noisy_logits(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return 3 * np.eye(_CLASSES)[labels] + random.normal(size=(len(labels), _CLASSES))

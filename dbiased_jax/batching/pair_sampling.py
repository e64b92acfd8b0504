"""Draws the training pairs of an image, and its flip."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int, Real

from dbiased_jax.batching.model_inputs import Inputs
from dbiased_jax.core.graphs import BACKGROUND
from dbiased_jax.core.regions import Regions
from dbiased_jax.datasets.detection_matching import match_detections
from dbiased_jax.datasets.index import Index, PerImage
from dbiased_jax.datasets.records import Example

DETECTION_PAIRS_PER_RELATION = 4

Relations = Int[np.ndarray, "_relations 3"]


@dataclasses.dataclass(frozen=True, eq=False)
class Sampler:
    inputs: Inputs
    pairs_per_image: int
    foreground_per_image: int
    mirrored_predicates: Int[np.ndarray, " predicates+1"] | None = None
    """Each predicate's id in the flipped image. None turns flips off."""
    every_relation: bool = False
    """Whether a pair comes once for each of its relations, or once with one of them."""
    background_share: float = 1.0
    """Of the unrelated pairs that fit the limit."""

    def object_counts(self, index: Index) -> PerImage:
        if not self.inputs.reads_detections:
            return index.objects
        return np.minimum(index.detections, self.inputs.max_detections or index.detections)

    def pair_counts(self, index: Index) -> PerImage:
        """The pairs that `draw` gives each image at most."""
        unthinned = self._unthinned_counts(index)
        per_relation = DETECTION_PAIRS_PER_RELATION if self.inputs.reads_detections else 1
        foreground = np.minimum(per_relation * self._relation_counts(index), self.foreground_per_image)
        background = np.maximum(unthinned - foreground, 0)
        return unthinned - background + np.ceil(self.background_share * background).astype(np.int64)

    def background_counts(self, index: Index) -> PerImage:
        """About how many unrelated pairs `background_share` is a share of."""
        foreground = np.minimum(self._relation_counts(index), self.foreground_per_image)
        return np.maximum(self._unthinned_counts(index) - foreground, 0)

    def _relation_counts(self, index: Index) -> PerImage:
        return index.relations if self.every_relation else index.annotated_pairs

    def _unthinned_counts(self, index: Index) -> PerImage:
        if not self.inputs.reads_detections:
            return self._pair_limit(index.objects, self._relation_counts(index) - index.annotated_pairs)
        return self._pair_limit(
            np.minimum(index.matched_detections, self.object_counts(index)), index.relations
        )

    def _pair_limit(self, labelled: PerImage | int, repeats: PerImage | int) -> Int[np.ndarray, "*images"]:
        """Two annotated relations can put their predicates on the same pair of boxes: `repeats`."""
        return np.minimum(labelled * (labelled - 1) + repeats * (labelled > 1), self.pairs_per_image)

    def draw(
        self,
        example: Example,
        random: np.random.Generator,
        drop_rates: Real[np.ndarray, " predicates+1"] | None = None,
    ) -> Regions:
        """A relation that `drop_rates` drops is left out of the loss; it does not become background."""
        graph = example.graph
        regions = self.inputs.view(example)
        relations = graph.relations[random.permutation(len(graph.relations))]
        relations = relations[relations[:, 0] != relations[:, 1]]
        if not self.every_relation:
            relations = _first_of_each_pair(relations, len(graph.boxes))
        if self.inputs.reads_detections:
            labels, overlaps = match_detections(regions.boxes, graph)
            foreground, related = _onto_detections(relations, overlaps, random)
            limit = int(self._pair_limit(int(np.count_nonzero(labels)), len(graph.relations)))
        else:
            labels, foreground, related = graph.labels, relations, relations[:, :2]
            limit = self.pairs_per_image
        if drop_rates is not None:
            foreground = foreground[random.random(len(foreground)) >= drop_rates[foreground[:, 2]]]
        foreground = _at_most(min(self.foreground_per_image, limit), foreground, random)

        labelled = labels != BACKGROUND
        unrelated = labelled[:, None] & labelled
        unrelated[related[:, 0], related[:, 1]] = False
        background = regions.pairs[unrelated[regions.pairs[:, 0], regions.pairs[:, 1]]]
        room = limit - len(foreground)
        if self.background_share < 1:
            # Rounded at random, so that an image of three boxes keeps the same share as a crowded one.
            room = int(self.background_share * min(room, len(background)) + random.random())
        background = _at_most(room, background, random)

        predicates = np.zeros(len(foreground) + len(background), np.int32)
        predicates[: len(foreground)] = foreground[:, 2]
        regions = regions.with_pairs(np.concatenate([foreground[:, :2], background]))
        if self.mirrored_predicates is not None and random.random() < 0.5:
            regions, predicates = regions.mirrored(), self.mirrored_predicates[predicates]
        return regions._replace(labels=labels, predicates=predicates, related=related)


def _at_most(limit: int, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return rows if len(rows) <= limit else rows[random.choice(len(rows), limit, replace=False)]


def _first_of_each_pair(relations: Relations, objects: int) -> Relations:
    return relations[np.unique(relations[:, 0] * objects + relations[:, 1], return_index=True)[1]]


def _onto_detections(
    relations: Relations, overlaps: Float[np.ndarray, "annotated detections"], random: np.random.Generator
) -> tuple[Relations, Int[np.ndarray, "candidates 2"]]:
    """A few pairs of detections for each relation, the well-placed ones likelier; and all that would do."""
    chosen, candidates = [np.zeros((0, 3), np.int64)], [np.zeros((0, 2), np.int64)]
    for subject, object_, predicate in relations:
        quality = np.outer(overlaps[subject], overlaps[object_])
        np.fill_diagonal(quality, 0)
        pairs = np.argwhere(quality)
        candidates.append(pairs)
        # The earliest arrivals of exponential clocks are a weighted draw without replacement.
        arrivals = random.exponential(size=len(pairs)) / quality[pairs[:, 0], pairs[:, 1]]
        kept = pairs[arrivals.argsort()[:DETECTION_PAIRS_PER_RELATION]]
        chosen.append(np.column_stack([kept, np.full(len(kept), predicate)]))
    return np.concatenate(chosen), np.concatenate(candidates)

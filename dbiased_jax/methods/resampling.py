"""The bi-level resampling baseline (BGNN; Li et al., CVPR 2021).

Images with rare predicates are repeated, and the common predicates in those images are then thinned out.
"""

import dataclasses

import numpy as np
from jaxtyping import Float, Int


@dataclasses.dataclass(frozen=True, eq=False)
class Resampling:
    predicate_repeats: Int[np.ndarray, " predicates+1"]
    image_repeats: Int[np.ndarray, " images"]
    drop: float

    @classmethod
    def create(
        cls,
        counts: np.ndarray,
        predicates: np.ndarray,
        classes: int,
        threshold: float,
        drop: float,
        seed: int,
    ) -> "Resampling":
        """`predicates` are those of all images' relations, and `counts` says how many each image has."""
        shares = np.maximum(np.bincount(predicates, minlength=classes), 1) / len(predicates)
        exact = np.maximum(1, np.sqrt(threshold / shares))
        predicate_repeats = np.floor(exact + np.random.default_rng(seed).random(len(exact))).astype(np.int64)
        image_repeats = np.ones(len(counts), np.int64)
        owners = np.repeat(np.arange(len(counts)), counts)
        np.maximum.at(image_repeats, owners, predicate_repeats[predicates])
        return cls(predicate_repeats, image_repeats, drop)

    def drop_rates(self, image: int) -> Float[np.ndarray, " predicates+1"]:
        return self.drop * (1 - self.predicate_repeats / self.image_repeats[image])

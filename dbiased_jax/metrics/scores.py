"""The result of scoring, with what a reader needs to interpret it."""

import dataclasses
from collections.abc import Collection
from typing import Any

from dbiased_jax.core.graphs import Protocol
from dbiased_jax.metrics.frontier import Frontier
from dbiased_jax.metrics.protocols import PROTOCOL_RULES


def describe_inputs(stored_fields: Collection[str]) -> str:
    """What a model saw, from the fields of `ImageFeatures` that it reads."""
    if any("feature" in field for field in stored_fields):
        return "boxes and image features"
    if stored_fields:
        return "boxes and a detector's class scores, but no image features"
    return "boxes and labels, but no pixels"


@dataclasses.dataclass(frozen=True)
class Scores:
    """Figures in percent, not rounded. A figure that does not apply is left out."""

    metrics: dict[str, float]
    per_predicate: dict[str, dict[str, int | float]]
    """By predicate name, in the vocabulary's order: `gt_count`, `R@K`, `ng-R@K` and any `AP_*`."""
    images: int
    """Those with an annotated relation: the images that recall averages over."""
    protocol: Protocol = "vg"
    task: str | None = None
    split: str | None = None
    images_without_relations: int = 0
    images_without_prediction: int = 0
    """Those of `images` that had no candidate, and count as misses."""
    tail_predicates: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    balance: float | None = None
    """Where the balance dial stood, if the predictions were decoded with it."""
    frontier: Frontier | None = None
    data: str | None = None
    """The name of the prepared set's folder, or of the file with the truth."""
    inputs: str | None = None
    """What the model saw, where that is known; see `describe_inputs`."""

    @property
    def constraint(self) -> str:
        return PROTOCOL_RULES[self.protocol].constraint

    def to_json(self) -> dict[str, Any]:
        record = dataclasses.asdict(self) | {"unit": "percent", "constraint": self.constraint}
        record |= {"caveats": list(self.caveats), "tail_predicates": list(self.tail_predicates)}
        record["frontier"] = self.frontier.to_json() if self.frontier else None
        # The long entries go last, where they hide nothing from a reader of the file.
        return dict(sorted(record.items(), key=lambda entry: isinstance(entry[1], dict)))

"""R against mR over the balance dial, and the area under that curve."""

import dataclasses
import itertools
from typing import Any, Final, Literal

BALANCES = tuple(step / 20 for step in range(21))
AUTO: Final = "auto"

Balance = float | Literal["auto"]
"""From 0, which aims at R, to 1, which aims at mR; or the one that was best on validation."""


@dataclasses.dataclass(frozen=True)
class Point:
    balance: float
    metrics: dict[str, float]
    """`R@K`, `mR@K` and `Mean`, in percent."""


@dataclasses.dataclass(frozen=True)
class Frontier:
    points: tuple[Point, ...]
    """By rising balance."""

    @property
    def curve(self) -> list[tuple[float, float]]:
        """The `position` of each point that no other beats in both R and mR, by rising R."""
        corners: list[tuple[float, float]] = []
        for recall, mean_recall in sorted((position(point.metrics) for point in self.points), reverse=True):
            if not corners or mean_recall > corners[-1][1]:
                corners.append((recall, mean_recall))
        return corners[::-1]

    @property
    def area(self) -> float:
        """Under `curve`, continued level to R = 0, in percent of what a perfect model covers."""
        curve = self.curve
        sides = itertools.pairwise([(0.0, curve[0][1]), *curve])
        return sum((right - left) * (high + low) / 2 for (left, high), (right, low) in sides) / 100

    def to_json(self) -> dict[str, Any]:
        return {"area": self.area, "points": [dataclasses.asdict(point) for point in self.points]}


def position(metrics: dict[str, float]) -> tuple[float, float]:
    """R and mR, each the mean of its values at 50 and 100. So `Mean` is the mean of the two."""
    return (metrics["R@50"] + metrics["R@100"]) / 2, (metrics["mR@50"] + metrics["mR@100"]) / 2

"""The paper's claims, each as differences between rows of the `vrd_tables` sweep."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from dbiased_jax.reports.bootstrap import Difference

Direction = Literal["higher", "lower", "same"]

_ENCODERS = ("Motifs", "VCTree", "Transformer")
_WEIGHTINGS = ("IF", "ISF", "IEF")


class Check(NamedTuple):
    """The paper has `row` higher than `other` in this figure, or lower, or the same."""

    row: str
    other: str
    figure: str
    direction: Direction = "higher"

    def verdict(self, found: Difference) -> str:
        if self.direction == "same":
            return "**fails**" if found.excludes_zero else "no difference seen"
        if not found.excludes_zero:
            return "not shown"
        return "holds" if (found.value > 0) == (self.direction == "higher") else "**fails**"


def _against(methods: tuple[str, ...], figure: str, direction: Direction = "higher") -> Iterator[Check]:
    for encoder in _ENCODERS:
        for method in methods:
            if (encoder, method) != ("Transformer", "TDE"):
                other = f"{encoder} + {method}" if method else encoder
                yield Check(f"{encoder} + DBiased-P", other, figure, direction)


def _kl_term(figure: str, direction: Direction = "higher") -> list[Check]:
    return [Check(f"DBiased-P, {name}", name, figure, direction) for name in _WEIGHTINGS]


def _kl_weight(high: float, low: float, figure: str, direction: Direction) -> list[Check]:
    return [Check(f"{name}, λ = {high}", f"{name}, λ = {low}", figure, direction) for name in _WEIGHTINGS]


CLAIMS = {
    "kl-recall": _kl_term("R@50"),
    "kl-mean-recall": _kl_term("mR@50", "same"),
    "kl-mean": _kl_term("Mean"),
    "harshest": [
        Check("IF", other, figure, direction)
        for figure, direction in list[tuple[str, Direction]]([("mR@50", "higher"), ("R@50", "lower")])
        for other in ("ISF", "IEF")
    ],
    "isf": [
        Check("DBiased-P, ISF", other, "Mean")
        for other in ("Motifs", "Motifs + TDE", "Motifs + CogTree", "Motifs + resampling")
    ],
    "best-mean-recall": list(_against(("TDE", "CogTree"), "mR@50")),
    "best-mean": list(_against(("", "TDE", "CogTree", "resampling"), "Mean")),
    "resampling": [*_against(("resampling",), "mR@50"), *_against(("resampling",), "R@50", "lower")],
    "predicates": [
        Check("Motifs + DBiased-P", other, f"{group}_mR@100")
        for other, group in (("Motifs", "tail"), ("Motifs + TDE", "head"), ("Motifs + TDE", "tail"))
    ],
    "ablations": [
        Check("DBiased-P", "Without KL", "Mean"),
        Check("Without KL", "IEF", "Mean", "same"),
        Check("HardR", "Without KL", "R@50", "lower"),
        Check("TailR", "DBiased-P", "mR@50", "lower"),
    ],
    "kl-weight": [
        *_kl_weight(2, 0, "R@100", "higher"),
        *_kl_weight(0.5, 0, "mR@100", "same"),
        *_kl_weight(2, 0.5, "mR@100", "lower"),
    ],
}

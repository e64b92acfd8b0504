"""Scores as text for a terminal."""

from collections.abc import Sequence

from tabulate import tabulate

from dbiased_jax.metrics.frontier import Frontier
from dbiased_jax.metrics.protocols import PROTOCOL_RULES
from dbiased_jax.metrics.recall import CUTOFFS, MEAN_OF
from dbiased_jax.metrics.scores import Scores

RECALLS = {
    "R": "recall",
    "phrase-R": "R of the boxes that enclose subject and object",
    "mR": "mean recall over predicates",
    "F": "harmonic mean of R and mR",
    "zR": "zero-shot recall",
    "head_mR": "mR of the frequent predicates",
    "tail_mR": "mR of the rare predicates",
    "present_mR": "mR of the predicates that occur",
    "A": "accuracy on annotated pairs",
    "ng-R": "R, no graph constraint",
    "ng-mR": "mR, no graph constraint",
    "ng-zR": "zR, no graph constraint",
    "vg_R": "R by the Visual Genome protocol",
    "vg_ng-R": "the same, no graph constraint",
}
SUMMARIES = {
    "Mean": "of R and mR at 50 and 100",
    "wmAP_rel": "AP of triplets, weighted by frequency",
    "wmAP_phr": "AP of enclosing boxes, weighted by frequency",
    "score_wtd": "0.2 R@50 + 0.4 wmAP_rel + 0.4 wmAP_phr",
    "detection_mAP": "of the boxes, at IoU 0.5",
    "both_ends": "relations whose two objects are found; no others can be recalled",
}


def format_scores(scores: Scores, per_predicate: bool = False, frontier: bool = False) -> str:
    """The conditions, the figures and the caveats; optionally rows for predicates and frontier points."""
    metrics = scores.metrics
    recalls = [
        [name, *(f"{metrics[f'{name}@{k}']:.2f}" for k in CUTOFFS), meaning]
        for name, meaning in RECALLS.items()
        if f"{name}@{CUTOFFS[0]}" in metrics
    ]
    summaries = [
        [name, f"{metrics[name]:.2f}", meaning] for name, meaning in SUMMARIES.items() if name in metrics
    ]
    if scores.frontier:
        summaries.append(
            ["Frontier", f"{scores.frontier.area:.2f}", "area under R against mR, over the balance"]
        )
    sections = [
        _conditions(scores),
        _table(recalls, ["", *(f"@{k}" for k in CUTOFFS), ""], ["left", *["right"] * len(CUTOFFS), "left"]),
        _table(summaries, [], ["left", "right", "left"]),
        _frontier_table(scores.frontier) if frontier and scores.frontier else "",
        _predicate_table(scores) if per_predicate else "",
        "\n".join(f"Note: {caveat}" for caveat in scores.caveats),
    ]
    return "\n\n".join(filter(None, sections))


def _conditions(scores: Scores) -> str:
    images = f"{scores.images:,} with relations"
    if scores.images_without_prediction:
        images += f", of which {scores.images_without_prediction:,} without a prediction count as misses"
    if scores.images_without_relations:
        images += f"; {scores.images_without_relations:,} more without"
    absent = sum(not figures["gt_count"] for figures in scores.per_predicate.values())
    predicates = f"{len(scores.per_predicate):,}"
    if absent:
        predicates += f", of which {absent:,} without a relation here count as 0 in mR"
    rows = [
        *([["Data", scores.data]] if scores.data else []),
        ["Task", scores.task or "not stated"],
        *([["Model saw", scores.inputs]] if scores.inputs else []),
        ["Split", scores.split or "not stated"],
        ["Images", images],
        ["Predicates", predicates],
        ["Protocol", f"{PROTOCOL_RULES[scores.protocol].title}, in percent"],
        ["Constraint", scores.constraint],
    ]
    if scores.balance is not None:
        rows.append(["Balance", f"{scores.balance:g}"])
    return _table(rows, [], ["left", "left"])


def _frontier_table(frontier: Frontier) -> str:
    columns = [*MEAN_OF, "Mean"]
    rows = [
        [f"{point.balance:.2f}", *(f"{point.metrics[name]:.2f}" for name in columns)]
        for point in frontier.points
    ]
    return _table(rows, ["Balance", *columns], ["right"] * (len(columns) + 1))


def _predicate_table(scores: Scores) -> str:
    by_frequency = sorted(scores.per_predicate.items(), key=lambda item: -item[1]["gt_count"])
    available = by_frequency[0][1]
    columns = [
        name for name in ("R@20", "R@50", "R@100", "ng-R@100", "AP_rel", "AP_phr") if name in available
    ]
    tail = set(scores.tail_predicates)
    rows = [
        [
            predicate,
            f"{figures['gt_count']:,}",
            *(f"{figures[name]:.2f}" if figures["gt_count"] else "-" for name in columns),
            "tail" if predicate in tail else "",
        ]
        for predicate, figures in by_frequency
    ]
    return _table(
        rows, ["Predicate", "Relations", *columns, ""], ["left", *["right"] * (len(columns) + 1), "left"]
    )


def _table(rows: list[list[str]], headers: Sequence[str], alignments: Sequence[str]) -> str:
    # Without `disable_numparse`, a predicate named "007" or "1e3" would be rewritten as a number.
    return tabulate(rows, headers, tablefmt="plain", colalign=alignments, disable_numparse=True)

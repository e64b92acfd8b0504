"""`python -m benchmarks.result_pages` rewrites the docs' tables from the files in `results/`."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.claims import CLAIMS, Check
from dbiased_jax.metrics.frontier import position
from dbiased_jax.reports import sheets
from dbiased_jax.reports.bootstrap import compare
from dbiased_jax.reports.collection import collect
from dbiased_jax.reports.groups import Group
from dbiased_jax.reports.page.charts import mean_frontier
from dbiased_jax.reports.sheets import Cell, Sheet

ROOT = Path(__file__).parents[1]
BEST = "vrd_best"
_BLOCK = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def _markdown(header: Sequence[str], rows: Iterable[Sequence[str]], names: int) -> str:
    return Sheet(header, [list(map(Cell, row)) for row in rows], names, "").markdown()


def _claim(checks: Sequence[Check], groups: dict[str, Group]) -> str:
    rows = []
    for check in checks:
        found = compare(groups[check.row].runs, groups[check.other].runs)[check.figure]
        interval = f"{found}{'' if found.covers_seeds else '†'}"
        rows.append([check.row, check.other, check.figure, check.direction, interval, check.verdict(found)])
    return _markdown(["Row", "Against", "Figure", "In the paper", "On VRD", "Verdict"], rows, 4)


def _frontier_margins(groups: Iterable[Group], best: Group) -> str:
    """Each method's mean point, and how far the best recipe's mean frontier passes above it."""
    recalls, mean_recalls = np.transpose(mean_frontier(best).curve)
    rows = []
    for group in groups:
        points = np.array([position(run.scores.metrics) for run in group.runs])
        recall, mean_recall = points.mean(axis=0)
        margin = np.interp(recall, recalls, mean_recalls, right=0) - mean_recall
        spread = f" ± {points[:, 1].std(ddof=1):.1f}" if len(points) > 1 else ""
        rows.append((margin, [group.label, f"{recall:.1f}", f"{mean_recall:.1f}{spread}", f"{margin:+.1f}"]))
    return _markdown(["Method", "R", "mR", "Frontier above it by"], [row for _, row in sorted(rows)[:5]], 1)


def _recipes(name: str) -> str:
    [table] = collect([ROOT / "results" / name]).tables
    differences = sheets.differences_sheet(table, ["R@50", "mR@50", "Mean"])
    return f"{sheets.scores_sheet(table).markdown()}\n\n{differences.markdown()}"


def blocks() -> dict[str, str]:
    tables = collect([ROOT / "results/vrd"]).tables
    groups = {group.label: group for table in tables for group in table.groups}
    # A method may be in several tables, and has all its seeds in the first.
    methods = {group.runs[0]: group for table in tables[::-1] for group in table.groups}
    baselines = [group for group in methods.values() if group.label != BEST]
    return {
        **{table.title: sheets.scores_sheet(table).markdown() for table in tables},
        "best differences": sheets.differences_sheet(tables[-1], ["R@50", "mR@50", "Mean"]).markdown(),
        "frontier margins": _frontier_margins(baselines, groups[BEST]),
        **{name: _recipes(name) for name in ("robot", "open-images")},
        **{name: _claim(checks, groups) for name, checks in CLAIMS.items()},
    }


def pages() -> dict[Path, str]:
    """The text that each page should have."""
    generated = blocks()
    return {
        path: _BLOCK.sub(lambda m: f"{m[1]}{generated[m[2]]}\n{m[3]}", path.read_text(encoding="utf-8"))
        for path in (ROOT / "docs/results.md", ROOT / "docs/claims.md")
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")

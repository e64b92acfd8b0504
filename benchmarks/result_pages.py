"""`python -m benchmarks.result_pages` rewrites the docs' tables from `benchmarks/results/`."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from benchmarks import sweep_archives
from benchmarks.claims import CLAIMS, Check
from dbiased_jax.reports import sheets
from dbiased_jax.reports.bootstrap import compare
from dbiased_jax.reports.groups import Group, Table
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
        rows.append([check.row, check.other, check.figure, check.direction, str(found), check.verdict(found)])
    return _markdown(["Row", "Against", "Figure", "In the paper", "On VRD", "Verdict"], rows, 4)


def _frontier_margins(groups: Iterable[Group], best: Group) -> str:
    """Each method's mean point, and how far the best recipe's mean frontier passes above it."""
    recalls, mean_recalls = np.transpose(best.mean_frontier.curve)
    rows = []
    for group in groups:
        recall, mean_recall = group.position
        margin = np.interp(recall.mean, recalls, mean_recalls, right=0) - mean_recall.mean
        rows.append((margin, [group.label, f"{recall.mean:.1f}", str(mean_recall), f"{margin:+.1f}"]))
    return _markdown(["Method", "R", "mR", "Frontier above it by"], [row for _, row in sorted(rows)[:5]], 1)


def _recipes(name: str) -> str:
    [table] = sweep_archives.read(name).tables
    differences = sheets.differences_sheet(table, ["R@50", "mR@50", "Mean"])
    return f"{sheets.scores_sheet(table).markdown()}\n\n{differences.markdown()}"


def blocks() -> dict[str, str]:
    tables = sweep_archives.read("vrd").tables
    groups = {group.label: group for table in tables for group in table.groups}
    # A method may be in several tables, and has all its seeds in the first.
    methods = {group.runs[0]: group for table in tables[::-1] for group in table.groups}
    baselines = [group for group in methods.values() if group.label != BEST]
    with_baseline = Table(BEST, (groups[groups[BEST].baseline or BEST], groups[BEST]))
    return {
        **{table.title: sheets.scores_sheet(table).markdown() for table in tables[:-1]},
        # Its other rows stand in the first table.
        BEST: sheets.scores_sheet(Table(BEST, (groups[BEST],))).markdown(),
        "best differences": sheets.differences_sheet(with_baseline, ["R@50", "mR@50", "Mean"]).markdown(),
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

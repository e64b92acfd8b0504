"""A table's figures as cells, and those as Markdown, LaTeX or CSV."""

import csv
import dataclasses
import io
from collections.abc import Callable, Iterable, Sequence

from tabulate import tabulate

from dbiased_jax.metrics.protocols import PROTOCOL_RULES
from dbiased_jax.metrics.recall import MEAN_OF
from dbiased_jax.reports import escaping
from dbiased_jax.reports.bootstrap import ONE_SEED
from dbiased_jax.reports.collection import task_name
from dbiased_jax.reports.groups import AREA, Group, Table

COMPARED = (*MEAN_OF, "Mean")
_OF_BOXES = ("detection_mAP", "both_ends")
_SHOWN = (*COMPARED, "phrase-R@50", "phrase-R@100", "wmAP_rel", "wmAP_phr", "score_wtd", AREA, *_OF_BOXES)
_CONDITIONS = ("data", "task", "inputs", "split", "protocol")
_NOTHING = "–"


@dataclasses.dataclass(frozen=True)
class Cell:
    text: str
    is_bold: bool = False


@dataclasses.dataclass(frozen=True)
class Sheet:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    name_columns: int
    """The first so many hold users' text, and the rest hold figures."""
    caption: str

    def markdown(self) -> str:
        """The table without its caption."""
        return self._table("pipe", escaping.markdown, str, "**{}**")

    def latex(self) -> str:
        """A `tabular` that needs no package."""
        return self._table("latex_raw", escaping.latex, escaping.latex_figure, r"{{\bfseries\boldmath {}}}")

    def _table(self, form: str, name: Callable[[str], str], figure: Callable[[str], str], bold: str) -> str:
        def text(column: int, cell: Cell) -> str:
            shown = (name if column < self.name_columns else figure)(cell.text)
            return bold.format(shown) if cell.is_bold else shown

        rows = [[text(*placed) for placed in enumerate(row)] for row in self.rows]
        sides = ["left" if column < self.name_columns else "right" for column in range(len(self.header))]
        header = [name(title) for title in self.header]
        return tabulate(rows, header, form, colalign=sides if rows else None, disable_numparse=True)


def conditions(table: Table) -> str:
    if not table.finished:
        return "No run is finished."
    scores = table.first_run.scores
    data = dict.fromkeys(run.scores.data for group in table.finished for run in group.runs)
    holders: dict[str, list[str]] = {}
    for group in table.finished:
        holders.setdefault(group.inputs, []).append(group.label)
    seen = (
        f"{'The models' if len(holders) == 1 else '; '.join(labels)} saw {inputs}."
        for inputs, labels in holders.items()
        if inputs
    )
    return " ".join(
        [
            f"Data set {' or '.join(filter(None, data)) or 'without a name'}",
            f"(fingerprint {table.first_run.data_fingerprint[:12]}),",
            f"{task_name(scores.task)}, {scores.split} split, {scores.images:,} images.",
            *seen,
            f"{PROTOCOL_RULES[scores.protocol].summary} (protocol {scores.protocol}).",
        ]
    )


def scores_sheet(table: Table) -> Sheet:
    means = {
        name: [group.spreads[name].mean for group in table.groups if name in group.spreads] for name in _SHOWN
    }
    names = [name for name in _SHOWN if means[name]]

    def cell(group: Group, name: str) -> Cell:
        if name not in group.spreads:
            return Cell(_NOTHING)
        spread = group.spreads[name]
        return Cell(str(spread), min(means[name]) < spread.mean == max(means[name]))

    def count(group: Group) -> str:
        planned = len(group.runs) + len(group.missing_seeds)
        return f"{len(group.runs)} of {planned}" if group.missing_seeds else str(planned)

    rows = [
        [Cell(group.label), Cell(count(group)), *(cell(group, name) for name in names)]
        for group in table.groups
    ]
    caption = "Mean ± standard deviation over n seeds, in percent. The best of a column is bold."
    if AREA in names:
        caption += " Area is that under the frontier of R against mR."
    if "both_ends" in names:
        caption += " both_ends is the share of relations whose two objects are found, which limits recall."
    return Sheet(["Method", "n", *names], rows, 1, caption)


def differences_sheet(table: Table, figures: Sequence[str] = COMPARED) -> Sheet:
    rows = [
        [Cell(label), Cell(table[label].baseline or "")]
        + [Cell(str(found[name]), found[name].excludes_zero) for name in figures]
        for label, found in table.differences.items()
    ]
    caption = (
        "Differences in points, with paired bootstrap 95% intervals over test images and seeds. "
        "Bold intervals exclude zero."
    )
    if not all(found["Mean"].covers_seeds for found in table.differences.values()):
        caption += f" {ONE_SEED} A side has one seed, so the interval lacks its training noise."
    if any(len(group.runs) == 2 for group in table.groups):
        caption += " Two seeds say little of the training noise, so their intervals can be very wide."
    return Sheet(["Method", "Against", *(f"Δ {name}" for name in figures)], rows, 2, caption)


def sheets_of(table: Table) -> list[Sheet]:
    return [sheet for sheet in (scores_sheet(table), differences_sheet(table)) if sheet.rows]


def to_markdown(table: Table) -> str:
    """All but the title."""
    parts = [escaping.markdown(conditions(table))]
    for sheet in sheets_of(table):
        parts += [sheet.markdown(), sheet.caption]
    if notes := table.notes:
        parts.append("\n".join(f"- Note: {escaping.markdown(note)}" for note in notes))
    return "\n\n".join(parts) + "\n"


def to_latex(table: Table) -> str:
    """A `table` environment for each sheet, which shrinks if it is wider than the text."""
    lines = [r"% Needs \usepackage{graphicx}."]
    for sheet, context in zip(
        sheets_of(table), ([conditions(table), *table.notes], [conditions(table)]), strict=False
    ):
        caption = escaping.latex(" ".join([f"{table.title}.", sheet.caption, *context]))
        lines += [
            r"\begin{table}",
            r"\centering",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{" + sheet.latex() + "}",
            rf"\caption{{{caption}}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def to_csv(table: Table) -> str:
    """Every figure of the runs, and every difference, not rounded; then the conditions."""
    records = []
    for group in table.groups:
        record: dict[str, str | float | None] = {"method": group.label, "n": len(group.runs)}
        record |= {"missing": len(group.missing_seeds), "baseline": group.baseline}
        for name, spread in group.spreads.items():
            record |= {name: spread.mean, f"{name} sd": spread.deviation}
        for name, found in table.differences.get(group.label, {}).items():
            record |= {f"{name} diff": found.value, f"{name} low": found.low, f"{name} high": found.high}
        if group.runs:
            record |= {name: getattr(group.runs[0].scores, name) for name in _CONDITIONS}
        records.append(record)
    names = dict.fromkeys(name for record in records for name in record if name not in _CONDITIONS)
    header = [*names, *_CONDITIONS]
    return _csv([header, *([record.get(name) for name in header] for record in records)])


def predicates_csv(table: Table) -> str:
    """Each predicate's R@100, as a mean over seeds."""
    groups = table.finished
    rows = (
        [name, count, *(group.recall_of(name).mean for group in groups)]
        for name, count in table.relation_counts.items()
    )
    return _csv([["predicate", "relations", *(group.label for group in groups)], *rows])


def _csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    # Quoted throughout, as a spreadsheet may also split at semicolons.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(
        [escaping.csv_field(field) if isinstance(field, str) else field for field in row] for row in rows
    )
    return text.getvalue()

"""Charts as inline SVG, whose text stays text. Legends are left to the page, which can wrap long labels."""

import contextlib
import dataclasses
import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dbiased_jax.drawing import fonts
from dbiased_jax.reports.escaping import plain
from dbiased_jax.reports.groups import AREA, Group, Table
from dbiased_jax.reports.page.panels import STYLES, Style

KL_WEIGHT = "loss.kl_weight"
_FONT_SIZE = 12
_POINTS_PER_INCH = 72
_HALF, _THIRD = (570, 400), (378, 290)
_LEFT = 68
_CURVE_POINTS = 150
_PREDICATES_IN_A_STRIP = 36
_MARKS_IN_A_STRIP = 180
MAX_PREDICATES = 150
_MUTED = "#566070"
_LOOK: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": _FONT_SIZE,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3af",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e9ee",
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "lines.linewidth": 1.6,
    "lines.markersize": 7,
}


@dataclasses.dataclass(frozen=True)
class Chart:
    title: str
    svg: Markup


class Painter:
    """The charts of one page. It numbers them, as the ids in all its drawings must differ."""

    def __init__(self) -> None:
        self._count = 0
        self._svg = Markup()

    def frontier(self, groups: Sequence[Group], others: Sequence[Group]) -> Chart:
        with self._axes(*_HALF, "R, mean of @50 and @100", "mR, mean of @50 and @100") as axes:
            for group in others:
                axes.plot(*(spread.mean for spread in group.position), "x", color="#9aa3af", markersize=6)
            for group, style in zip(groups, STYLES, strict=False):
                if AREA in group.spreads:
                    curve = zip(*group.mean_frontier.curve, strict=True)
                    axes.plot(*curve, markevery=3, markersize=5, markerfacecolor="white", **_marked(style))
                recall, mean_recall = group.position
                look: dict[str, Any] = _marked(style) | {"elinewidth": 1, "markersize": 10, "zorder": 3}
                axes.errorbar(recall.mean, mean_recall.mean, mean_recall.deviation, recall.deviation, **look)
        return Chart("R against mR", self._svg)

    def training(self, groups: Sequence[Group]) -> list[Chart]:
        names = dict.fromkeys(name for group in groups for run in group.runs for name in run.history)
        charts = []
        for name in (name for name in names if name.startswith(("loss/", "val/"))):
            title = "Training loss" if name == "loss/total" else name.replace("val/", "Validation ")
            with self._axes(*(_HALF if name == "loss/total" else _THIRD), "Step", title) as axes:
                for order, (group, style) in enumerate(zip(groups, STYLES, strict=False)):
                    steps, values = curves(group, name)
                    if len(steps):
                        gap = max(len(steps) // 6, 1)
                        marks = gap * order // len(groups), gap
                        axes.plot(steps, values.mean(axis=0), markevery=marks, **_marked(style))
                        band = values.min(axis=0), values.max(axis=0)
                        axes.fill_between(steps, *band, color=style.colour, alpha=0.15, linewidth=0)
                axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
            charts.append(Chart(title, self._svg))
        return charts

    def kl_weights(self, lines: Sequence[Sequence[Group]]) -> list[Chart]:
        """Each line's groups are in the order of their KL weights."""
        charts = []
        for name in ("R@100", "mR@100", "Mean"):
            with self._axes(*_THIRD, "λ", name) as axes:
                for groups, style in zip(lines, STYLES, strict=False):
                    spreads = [group.spreads[name] for group in groups]
                    means, bars = zip(*((one.mean, one.deviation or 0) for one in spreads), strict=True)
                    axes.errorbar(list(map(kl_weight, groups)), means, bars, elinewidth=1, **_marked(style))
            charts.append(Chart(f"{name} against λ", self._svg))
        return charts

    def predicates(self, table: Table, groups: Sequence[Group]) -> list[Chart]:
        names = list(table.relation_counts)[:MAX_PREDICATES]
        strips = math.ceil(len(names) / min(_PREDICATES_IN_A_STRIP, _MARKS_IN_A_STRIP // len(groups)))
        length = math.ceil(len(names) / strips)
        return [
            self._strip(table, groups, names[start : start + length], length)
            for start in range(0, len(names), length)
        ]

    def _strip(self, table: Table, groups: Sequence[Group], names: list[str], length: int) -> Chart:
        labels = [f"{fonts.shorten(plain(name), 24)} ({table.relation_counts[name]:,})" for name in names]
        # At 45 degrees, a label reaches this far down and to the left.
        reaches = [0.71 * fonts.text_width(label, _FONT_SIZE) for label in labels]
        below, beside = round(max(reaches)) + 24, max(_LEFT, round(max(reaches[:2])))
        width = min(1140, 120 + 90 * length)
        with self._axes(width, 200 + below, "", "R@100", beside, below) as axes:
            places = np.arange(len(names))
            for order, (group, style) in enumerate(zip(groups, STYLES, strict=False)):
                x = places + 0.8 * ((order + 0.5) / len(groups) - 0.5)
                recalls = np.array([group.recall_of(name).mean for name in names])
                # One broken line is a tenth of the text of a line for each stem.
                stems = np.column_stack([0 * x, recalls, np.nan * x]).ravel()
                axes.plot(x.repeat(3), stems, color=style.colour, linewidth=1.2, alpha=0.55)
                axes.plot(x, recalls, linestyle="", markersize=5.5, clip_on=False, **_marked(style))
            axes.bar(places[::2], 104, 1, color="#f3f5f8", zorder=0)
            axes.set(xlim=(-0.5, length - 0.5), ylim=(0, 104))
            axes.set_xticks(places, labels, rotation=45, ha="right", rotation_mode="anchor")
            axes.grid(False, axis="x")
        return Chart("R@100 of each predicate", self._svg)

    @contextlib.contextmanager
    def _axes(
        self, width: int, height: int, x_label: str, y_label: str, left: int = _LEFT, below: int = 46
    ) -> Iterator[Axes]:
        """Sizes are in the page's pixels. Afterwards, the drawing is in `_svg`."""
        self._count += 1
        look = _LOOK | {"svg.hashsalt": str(self._count)}
        with matplotlib.style.context(["default", look]), warnings.catch_warnings():
            # The browser sets the text, with whatever font has the character.
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            figure = Figure((width / _POINTS_PER_INCH, height / _POINTS_PER_INCH))
            figure.subplots_adjust(left / width, below / height, 1 - 20 / width, 1 - 10 / height)
            yield figure.add_subplot(xlabel=x_label, ylabel=y_label)
            text = io.StringIO()
            figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        body = re.sub(r"(?s).*?<svg[^>]*>", "", text.getvalue(), count=1)
        body = re.sub(r"<[^>]*>", _compact, re.sub(r">\s+<", "><", body))
        # In a narrow window it shrinks while its text stays readable, and then scrolls.
        size = f'width="{width}" viewBox="0 0 {width} {height}" style="min-width: {0.7 * width:.0f}px"'
        self._svg = Markup(f'<svg class="chart" {size}>{body}')


def kl_weight(group: Group) -> float:
    return float(group.settings[KL_WEIGHT])


def curves(group: Group, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The steps that all runs recorded, thinned if they are many, and each run's values there."""
    records = [dict(run.history.get(name, ())) for run in group.runs]
    steps = np.array(sorted(set(records[0]).intersection(*records)), int)
    steps = steps[np.linspace(0, len(steps) - 1, min(len(steps), _CURVE_POINTS)).round().astype(int)]
    return steps, np.array([[record[step] for step in steps.tolist()] for record in records])


def _marked(style: Style) -> dict[str, Any]:
    return {"color": style.colour, "marker": style.marker, "markeredgewidth": 0.6}


def _compact(tag: re.Match[str]) -> str:
    """Without the group ids that every chart repeats, and without digits that no screen shows."""
    text = re.sub(r'^<g id="[^"]*"', "<g", " ".join(tag[0].split()))
    return re.sub(r"(\.\d\d)\d+", r"\1", text)

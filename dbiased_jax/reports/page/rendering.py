"""Fills the page's template."""

from collections.abc import Sequence

import jinja2
from markupsafe import Markup

from dbiased_jax.drawing.picture import COLOURS
from dbiased_jax.metrics.example_images import TRIPLETS
from dbiased_jax.reports import escaping, sheets
from dbiased_jax.reports.collection import Collection
from dbiased_jax.reports.groups import Group, Table
from dbiased_jax.reports.method_labels import differing_fields, labels_of, values_of
from dbiased_jax.reports.page import charts, example_graphs
from dbiased_jax.reports.page.confusions import confusions_of
from dbiased_jax.reports.page.panels import STYLES, panels_of


def render_page(collection: Collection, exports: Sequence[Sequence[str]]) -> str:
    """`exports` names each table's files, which lie beside the page."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        zip=zip,
        sheets=sheets,
        examples=example_graphs,
        painter=charts.Painter(),
        panels_of=panels_of,
        confusions_of=confusions_of,
        kl_lines_of=kl_lines_of,
        settings_sheet=_settings_sheet,
        STYLES=STYLES,
        COLOURS=COLOURS,
        TRIPLETS=TRIPLETS,
        MAX_PREDICATES=charts.MAX_PREDICATES,
    )
    runs = {run for table in collection.tables for group in table.groups for run in group.runs}
    return environment.get_template("page.html").render(
        collection=collection, exports=exports, runs=len(runs)
    )


def kl_lines_of(table: Table) -> list[dict[str, list[Group]]]:
    """Groups that differ only in their KL weight form a line. Each item has a chart's lines, by label."""
    by_rest: dict[frozenset[tuple[str, str]], dict[float, Group]] = {}
    for group in table.finished:
        if charts.KL_WEIGHT in group.settings:
            rest = frozenset(item for item in group.settings.items() if item[0] != charts.KL_WEIGHT)
            by_rest.setdefault(rest, {}).setdefault(charts.kl_weight(group), group)
    by_rest = {rest: groups for rest, groups in by_rest.items() if len(groups) > 1}
    labels = labels_of([dict(sorted(rest)) for rest in by_rest]) if by_rest else []
    lines = [
        (label, [groups[weight] for weight in sorted(groups)])
        for label, groups in zip(labels, by_rest.values(), strict=True)
    ]
    return [dict(lines[start : start + len(STYLES)]) for start in range(0, len(lines), len(STYLES))]


def _settings_sheet(table: Table) -> sheets.Sheet:
    methods = [group.settings for group in table.finished]
    fields = differing_fields(methods)
    columns = [[group.label for group in table.finished], *(values_of(field, methods) for field in fields)]
    rows = [list(map(sheets.Cell, row)) for row in zip(*columns, strict=True)] if fields else []
    return sheets.Sheet(
        ["Method", *fields], rows, len(columns), "The config fields in which the rows differ."
    )


def _as_text(value: object) -> object:
    return escaping.plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value

"""Writes a report's page and tables into a folder."""

import contextlib
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from dbiased_jax.core.errors import InputError
from dbiased_jax.files.output import open_output
from dbiased_jax.reports import escaping, sheets
from dbiased_jax.reports.collection import Collection
from dbiased_jax.reports.groups import Table
from dbiased_jax.reports.page.rendering import render_page

PAGE = "index.html"


def write_report(collection: Collection, folder: Path, overwrite: bool = False) -> None:
    """No file appears until all are made. Files of other names in `folder` are left alone."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; name a folder for the report.")
    exports = [_exports(number, table) for number, table in enumerate(collection.tables, 1)]
    makers = {name: make for own in exports for name, make in own.items()}
    makers = {PAGE: partial(render_page, collection, [list(own) for own in exports]), **makers}
    with contextlib.ExitStack() as stack:
        files = {name: stack.enter_context(open_output(folder / name, overwrite)) for name in makers}
        for name, make in makers.items():
            files[name].write(make())


def titled_markdown(table: Table) -> str:
    return f"## {escaping.markdown(table.title)}\n\n{sheets.to_markdown(table)}"


def _exports(number: int, table: Table) -> dict[str, Callable[[], str]]:
    """By file name, of which a title decides only letters and digits."""
    stem = "-".join([str(number), *re.findall("[a-z0-9]+", table.title.lower()[:60])])
    formats = {".md": titled_markdown, ".csv": sheets.to_csv, ".tex": sheets.to_latex}
    if table.finished:
        formats[".predicates.csv"] = sheets.predicates_csv
    return {stem + suffix: partial(convert, table) for suffix, convert in formats.items()}

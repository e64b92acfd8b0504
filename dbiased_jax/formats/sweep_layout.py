"""`sweep.json`: which runs of a sweep form which rows of which tables."""

import dataclasses
from pathlib import Path, PurePosixPath

from dbiased_jax.core.errors import InputError
from dbiased_jax.files import manifests

LAYOUT_FILE = "sweep.json"


def seed_folder(row: Path, seed: int) -> Path:
    return row / f"seed-{seed}"


@dataclasses.dataclass(frozen=True)
class RowLayout:
    label: str
    folder: str
    """Relative to the sweep's folder, with forward slashes. It holds a folder `seed-N` for each seed."""
    seeds: tuple[int, ...]
    baseline: str | None = None
    """The label of the row in the same table from which this one's differences are taken."""

    def run_folder(self, sweep: Path, seed: int) -> Path:
        return seed_folder(sweep / self.folder, seed)


@dataclasses.dataclass(frozen=True)
class TableLayout:
    title: str
    rows: tuple[RowLayout, ...]


@dataclasses.dataclass(frozen=True)
class Layout:
    tables: tuple[TableLayout, ...]

    def write(self, sweep: Path) -> None:
        self.check(sweep / LAYOUT_FILE)
        manifests.write(sweep / LAYOUT_FILE, self)

    @classmethod
    def read(cls, sweep: Path) -> "Layout":
        layout = manifests.read(sweep / LAYOUT_FILE, cls)
        layout.check(sweep / LAYOUT_FILE)
        return layout

    def check(self, source: Path | str) -> None:
        for table in self.tables:
            labels = [row.label for row in table.rows]
            for row in table.rows:
                if fault := _fault(row, labels):
                    raise InputError(f"{source}, table {table.title!r}, row {row.label!r}: {fault}.")


def _fault(row: RowLayout, labels: list[str]) -> str | None:
    folder = PurePosixPath(row.folder)
    if labels.count(row.label) > 1:
        return "another row has this label. Rename one"
    if row.baseline is not None and (row.baseline == row.label or row.baseline not in labels):
        return f"its baseline {row.baseline!r} is no other row of the table. Name one, or none"
    if len(set(row.seeds)) < len(row.seeds):
        return "a seed is listed twice. List each once"
    if folder.is_absolute() or ".." in folder.parts:
        return f"its folder {row.folder!r} lies outside the sweep's. Give a path below it"
    return None

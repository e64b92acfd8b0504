"""Rows of a CSV file, as programs and spreadsheets write it."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from dbiased_jax.core.errors import InputError
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.text_files import lines, open_text

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 20


def rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of every row that is not empty."""
    with open_text(path) as file:
        sample = file.read(1 << 14).splitlines()
        file.seek(0)
        # A decimal comma stands between digits; it must not outvote the semicolons around it.
        votes = re.sub(r"(?<=\d),(?=\d)", "", "".join(sample))
        reader = csv.reader(lines(file), delimiter=max(DELIMITERS, key=votes.count), skipinitialspace=True)
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if any(cells):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(
                f"{path}, line {reader.line_num}: not valid CSV ({error}). Check its quotes."
            ) from None


def named_rows(path: Path, columns: Sequence[str], faults: Faults) -> Iterator[tuple[int, list[str]]]:
    """Like `rows`, for the rows below the header, and with just the cells of `columns`, in that order."""
    remaining = rows(path)
    header = _header(path, remaining, columns)
    keys = list(map(_key, header))
    positions = [keys.index(_key(column)) for column in columns]
    last = max(positions)
    for line, cells in remaining:
        if len(cells) <= last or any(cells[len(header) :]):
            faults.add(
                f"{path}, line {line}",
                f"{len(cells)} cells, but the header has {len(header)}. Complete or remove the row, "
                "and quote numbers that have a decimal comma.",
            )
        elif cells != header:  # Joined files repeat it.
            yield line, [cells[position] for position in positions]


def _header(path: Path, remaining: Iterator[tuple[int, list[str]]], columns: Sequence[str]) -> list[str]:
    fewest_missing = list(columns)
    for line, cells in itertools.islice(remaining, MAX_TITLE_ROWS + 1):
        keys = list(map(_key, cells))
        missing = [column for column in columns if _key(column) not in keys]
        if not missing:
            if repeated := [column for column in columns if keys.count(_key(column)) > 1]:
                raise InputError(f"{path}, line {line}: the column {repeated[0]} occurs twice. Remove one.")
            return cells
        fewest_missing = min(fewest_missing, missing, key=len)
    raise InputError(
        f"{path}: no header with the columns {', '.join(fewest_missing)}. Add them, or check --format."
    )


def _key(column: str) -> str:
    return re.sub(r"[\W_]", "", column.lower())

"""What the numbers in a row of YOLO text mean. The files do not say, so it is told from all rows at once."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from dbiased_jax.core.errors import InputError

_SHAPES = ("box", "polygon", "pose")
_OVERHANG = 0.5
"""How far past the border a coordinate may lie, as a fraction of the image."""


class Row(NamedTuple):
    where: str
    number: float
    """Of its class."""
    values: list[float]


class Parts(NamedTuple):
    coordinates: list[float]
    score: float | None
    track: float | None


class Columns(NamedTuple):
    """What follows the class."""

    shape: str
    has_score: bool
    has_track: bool
    score_first: bool = False
    """Some tools write the confidence before the box."""

    def __str__(self) -> str:
        if self.score_first:
            return "score,box"
        return self.shape + ",score" * self.has_score + ",track" * self.has_track

    def parts(self, row: Row) -> Parts:
        """A tracker leaves the id out in frames where it has none."""
        rest = list(row.values)
        if self.score_first:
            return Parts(rest[1:], rest[0], None)
        is_tracked = self.has_track and (self.shape == "pose" or (len(rest) - self.has_score) % 2 == 1)
        track = rest.pop() if is_tracked else None
        score = rest.pop() if self.has_score else None
        return Parts(rest[:4] if self.shape == "pose" else rest, score, track)

    def problem(self, row: Row) -> str | None:
        coordinates, score, track = self.parts(row)
        count = len(coordinates)
        keypoints = len(row.values) - 4 - self.has_score - self.has_track
        if self.shape == "pose":
            fits = keypoints > 0 and (keypoints % 2 == 0 or keypoints % 3 == 0)
        else:
            fits = count == 4 or (self.shape == "polygon" and count > 4 and count % 2 == 0)
        if not fits:
            return f"it has {len(row.values) + 1} columns"
        if score is not None and not 0 <= score <= 1:
            return f"{score:g} is no score from 0 to 1"
        if track is not None and not track.is_integer():
            return f"{track:g} is no whole track id"
        if not -_OVERHANG <= min(coordinates) <= max(coordinates) <= 1 + _OVERHANG:
            return "its coordinates are not fractions of the image, from 0 to 1"
        return None


_ALL = [Columns(*choice) for choice in itertools.product(_SHAPES, (False, True), (False, True))]
_SCORE_FIRST = Columns("box", has_score=True, has_track=False, score_first=True)


def parse(text: str) -> Columns:
    for columns in (*_ALL, _SCORE_FIRST):
        if str(columns) == text.replace(" ", "").lower():
            return columns
    raise InputError(
        f"--yolo-columns is {text!r}. Give box, polygon or pose, and then score and track where the rows "
        "have them, such as box,score,track."
    )


def choose(rows: Sequence[Row], stated: Columns | None) -> Columns:
    """The only reading that fits every row."""
    if not rows:
        return stated or _ALL[0]
    candidates = [stated] if stated else _plausible(rows)
    misfits = {
        columns: next((index for index, row in enumerate(rows) if columns.problem(row)), len(rows))
        for columns in candidates
    }
    fitting = [columns for columns, index in misfits.items() if index == len(rows)]
    if not fitting:
        closest = max(misfits, key=misfits.__getitem__)
        row = rows[misfits[closest]]
        raise InputError(
            f"{row.where}: does not fit the columns class,{closest}, as {closest.problem(row)}. "
            "Give all rows one form, and name it with --yolo-columns."
        )
    if len(fitting) > 1:
        row = max(rows, key=lambda row: len(row.values))
        cause = (
            f"its last column, {row.values[-1]:g}, could be a confidence or a track id"
            if all(columns.shape == "box" and not columns.score_first for columns in fitting)
            else f"its {len(row.values) + 1} columns can be read in several ways"
        )
        choices = " or ".join(f"--yolo-columns {columns}" for columns in fitting)
        raise InputError(f"{row.where}: ambiguous: {cause}, and no other row settles it. Give {choices}.")
    return fitting[0]


def _plausible(rows: Sequence[Row]) -> list[Columns]:
    widths = {len(row.values) for row in rows}
    if widths == {5} and _may_start_with_scores(rows):
        return [Columns("box", has_score=True, has_track=False), _SCORE_FIRST]
    if max(widths) <= 6:
        shapes = ["box"]
    elif len(widths) > 1 or all(map(_is_oriented_box, rows)):
        shapes = ["polygon"]
    else:
        shapes = ["polygon", "pose"]
    return [
        columns
        for columns in _ALL
        if columns.shape in shapes
        and (not columns.has_track or any(columns.parts(row).track is not None for row in rows))
    ]


def _may_start_with_scores(rows: Sequence[Row]) -> bool:
    """Whether the boxes lie within the image only if they are read so. Detectors clip theirs."""

    def is_inside(x: float, y: float, width: float, height: float) -> bool:
        return max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) <= 0.51

    return all(is_inside(*row.values[1:]) for row in rows) and not all(
        is_inside(*row.values[:4]) for row in rows
    )


def _is_oriented_box(row: Row) -> bool:
    """Four points whose diagonals halve each other, which a box with two keypoints is only by chance."""
    values = row.values
    return 8 <= len(values) <= 10 and all(
        abs(values[axis] + values[axis + 4] - values[axis + 2] - values[axis + 6]) < 1e-3 for axis in (0, 1)
    )

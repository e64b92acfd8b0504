"""The one check that every format's images pass on their way to becoming scene graphs."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float32, Int64
from numpy.typing import ArrayLike

from dbiased_jax.core.boxes import are_fractions, lie_outside
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import MAX_BOXES, MAX_LISTED_BOXES, MAX_SIDE, OwnFields, SceneGraph, Vocabulary
from dbiased_jax.files.faults import MAX_FAULTS, Faults
from dbiased_jax.formats import repeats


@dataclasses.dataclass(frozen=True)
class Layout:
    """What a format calls its fields, for messages, and where its ids start. `{}` stands for a position."""

    box: str = "box {}"
    label: str = "label {}"
    ends: str = "relation {}"
    predicate: str = "relation {}"
    size: str = "width and height"
    first_label: int = 1
    first_predicate: int = 1
    may_repeat_boxes: bool = False
    """Exact repeats do not count towards the limit on boxes."""
    sized_boxes: bool = False
    """Boxes are x, y, width and height, and not corners."""


class Validator:
    """Builds scene graphs from a file's values, and adds what is wrong with them to `faults`.

    A reader that has looked up class ids by name passes no vocabulary, as they cannot be out of range.
    """

    def __init__(self, faults: Faults, layout: Layout, vocabulary: Vocabulary | None = None) -> None:
        self._faults = faults
        self._layout = layout
        self._vocabulary = vocabulary
        self._places: dict[str, str] = {}

    def admits(self, where: str, boxes: int) -> bool:
        """`graph` checks the number of boxes too; asking first skips the work on a huge image."""
        limit = MAX_LISTED_BOXES if self._layout.may_repeat_boxes else MAX_BOXES
        if boxes > limit:
            self._faults.add(where, _too_many(boxes, limit))
        return boxes <= limit

    def graph(
        self,
        where: str,
        image_id: str,
        *,
        boxes: ArrayLike,
        labels: ArrayLike,
        relations: ArrayLike,
        size: tuple[int | None, int | None] | None = None,
        split: str | None = None,
        photo: str | None = None,
        object_scores: ArrayLike | None = None,
        relation_scores: ArrayLike | None = None,
        ignore_exif: bool = False,
        cut: bool = False,
        own: OwnFields | None = None,
    ) -> SceneGraph:
        """Takes boxes in pixels, and class and predicate ids as the file numbers them."""
        width, height = size or (None, None)
        if (width is None) != (height is None):
            self._faults.add(f"{where}, {self._layout.size}", "only one is given. Give both or neither.")
        file_labels = np.asarray(labels, np.int64)
        file_relations = np.asarray(relations, np.int64).reshape(-1, 3)
        shift = (0, 0, 1 - self._layout.first_predicate)
        with np.errstate(over="ignore", invalid="ignore"):  # What is not finite is refused below.
            if self._layout.sized_boxes:
                boxes = np.asarray(boxes, np.float64).reshape(-1, 2, 2).cumsum(axis=1)
            graph = SceneGraph(
                id=image_id,
                boxes=np.asarray(boxes, np.float32).reshape(-1, 4),
                labels=(file_labels + 1 - self._layout.first_label).astype(np.int32),
                relations=(file_relations + shift).astype(np.int32),
                size=None if width is None or height is None else (width, height),
                split=split,
                object_scores=None if object_scores is None else np.asarray(object_scores, np.float32),
                relation_scores=None if relation_scores is None else np.asarray(relation_scores, np.float32),
                photo=None if photo == image_id else photo,
                ignore_exif=ignore_exif,
                cut=cut,
                own=own,
            )
        earlier_faults = len(self._faults)
        self.admits(where, len(graph.boxes))
        for field, problem in self._problems(graph, file_labels, file_relations):
            self._faults.add(f"{where}, {field}", problem)
        if len(graph.boxes) > MAX_BOXES and len(self._faults) == earlier_faults:
            graph = repeats.merge(graph)
            if len(graph.boxes) > MAX_BOXES:
                self._faults.add(where, _too_many(len(graph.boxes), MAX_BOXES))
        self._places.setdefault(image_id, where)
        return graph

    def _problems(
        self,
        graph: SceneGraph,
        labels: Int64[np.ndarray, " objects"],
        relations: Int64[np.ndarray, "relations 3"],
    ) -> Iterator[tuple[str, str]]:
        layout, count = self._layout, len(graph.boxes)
        if not graph.id.strip():
            yield "id", "empty. Give every image an id."
        if graph.id in self._places:
            yield "id", f"{graph.id!r} is already used in {self._places[graph.id]}. List each image once."
        if graph.size and not all(1 <= side <= MAX_SIDE for side in graph.size):
            yield layout.size, f"{graph.size} is no image size. Give 1 to {MAX_SIDE:,} pixels a side."
        if len(labels) != count:
            yield layout.label.format(":"), f"{len(labels)} labels for {count} boxes. Give one label per box."
        yield from _box_problems(graph.boxes, layout.box)
        for row in _rows((relations[:, :2] < 0) | (relations[:, :2] >= count)):
            yield (
                layout.ends.format(row),
                f"joins objects {relations[row, 0]} and {relations[row, 1]}, but the image has {count}. "
                "Positions count from 0 within the image.",
            )
        if self._vocabulary:
            yield from _id_problems(labels, layout.first_label, len(self._vocabulary.objects), layout.label)
            predicates = len(self._vocabulary.predicates)
            yield from _id_problems(relations[:, 2], layout.first_predicate, predicates, layout.predicate)
        yield from _score_problems(graph.object_scores, count, "object")
        yield from _score_problems(graph.relation_scores, len(relations), "relation")


def refuse_fractions(graphs: list[SceneGraph], source: Path | str) -> None:
    """Taken as pixels, such boxes would all overlap, and every score would be wrong without a sign of it.

    Each image is judged alone, as a file may be joined from several tools' output.
    """
    graphs = [graph for graph in graphs if len(graph.boxes)]
    small = (graph for graph in graphs if graph.boxes.max() < 10)  # Spares nearly all the slower test.
    suspects = [graph for graph in small if are_fractions(graph.boxes, graph.size)]
    # Whole numbers are honest specks, unless there is nothing else: then they are rounded fractions.
    if len(suspects) < len(graphs) or sum(len(graph.boxes) for graph in graphs) == 1:
        suspects = [graph for graph in suspects if are_fractions(graph.boxes, graph.size, may_be_specks=True)]
    if suspects:
        others = f" and {len(suspects) - 1:,} more" if len(suspects) > 1 else ""
        raise InputError(
            f"{source}, image {suspects[0].id!r}{others}: no box reaches past pixel 1, so the coordinates "
            "seem to be fractions of the image. Multiply them by its width and height."
        )


def lies_mostly_outside(graph: SceneGraph, size: tuple[int, int]) -> bool:
    return 2 * int(lie_outside(graph.boxes, size).sum()) > len(graph.boxes)


def refuse_other_scale(graphs: list[SceneGraph], source: Path) -> None:
    """Published sets have the odd image whose boxes miss it. Where many do, the sizes are wrong."""
    astray = [graph for graph in graphs if graph.size and lies_mostly_outside(graph, graph.size)]
    if len(astray) > max(1, len(graphs) / 20):
        raise InputError(
            f"{source}, image {astray[0].id!r} and {len(astray) - 1:,} more: most boxes lie wholly outside "
            "the image. Give the width and height that the boxes refer to."
        )


def _too_many(boxes: int, limit: int) -> str:
    return f"{boxes:,} boxes; the limit is {limit:,}. Keep the best ones."


def _rows(is_bad: np.ndarray) -> list[int]:
    """No more than can be reported: an image may have a million bad relations."""
    return list(dict.fromkeys(is_bad.nonzero()[0][: 4 * MAX_FAULTS].tolist()))


def _box_problems(boxes: Float32[np.ndarray, "objects 4"], field: str) -> Iterator[tuple[str, str]]:
    def shown(row: int) -> str:
        return "(x1, y1, x2, y2) = ({:g}, {:g}, {:g}, {:g})".format(*boxes[row])

    for row in _rows(~(np.abs(boxes) <= MAX_SIDE)):
        yield field.format(row), f"{shown(row)}. Give finite pixel coordinates of at most {MAX_SIDE:,}."
    for row in _rows(boxes[:, 2:] < boxes[:, :2]):
        yield field.format(row), f"inverted: {shown(row)}. Check the order and meaning of the four numbers."


def _id_problems(
    ids: Int64[np.ndarray, " rows"], first: int, count: int, field: str
) -> Iterator[tuple[str, str]]:
    for row in _rows((ids < first) | (ids >= first + count)):
        yield (
            field.format(row),
            f"{ids[row]} is out of range: the {count} names have ids {first} to {first + count - 1}. "
            "Check that the name list belongs to these annotations.",
        )


def _score_problems(
    scores: Float32[np.ndarray, " rows"] | None, count: int, kind: str
) -> Iterator[tuple[str, str]]:
    if scores is None:
        return
    if len(scores) != count:
        yield f"{kind} scores", f"{len(scores)} scores for {count} {kind}s. Give one each."
    for row in _rows(~(np.isfinite(scores) & (scores >= 0))):
        yield (
            f"score of {kind} {row}",
            f"{scores[row]:g}. Scores are multiplied, so give probabilities, not logits.",
        )

"""Graph lines, the product's own format: one JSON object per image and line."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import msgspec
import numpy as np
from jaxtyping import Float32

from dbiased_jax.errors import InputError
from dbiased_jax.formats import names, typed_json
from dbiased_jax.formats.faults import Faults
from dbiased_jax.formats.files import open_text
from dbiased_jax.formats.relabelling import OpenVocabulary
from dbiased_jax.formats.typed_json import Box, Id, Index
from dbiased_jax.formats.validation import Layout, Validator
from dbiased_jax.graphs import BACKGROUND, GraphSet, SceneGraph, Vocabulary

logger = logging.getLogger(__name__)

MAX_LINE_LENGTH = 100_000_000
"""In characters: room for a scored relation on every pair of MAX_BOXES boxes."""

OnUnknown = Callable[[str, str], int]
"""Takes "object" or "predicate" and a name outside the vocabulary, and gives the id to use."""

_LAYOUT = Layout(
    box="objects[{}].box",
    label="objects[{}].label",
    ends="relations[{}]",
    predicate="relations[{}].predicate",
)


class _Object(msgspec.Struct, gc=False):
    label: str
    box: Box
    score: float | None = None


class _Relation(msgspec.Struct, gc=False):
    subject: Index
    predicate: str
    object: Index
    score: float | None = None


class _Line(msgspec.Struct):
    id: Id
    objects: list[_Object]
    relations: list[_Relation] = []
    width: Index | None = None
    height: Index | None = None
    split: str | None = None
    photo: str | None = None


def read(path: Path) -> GraphSet:
    """A whole file, with the names that it uses as its vocabulary."""
    found = OpenVocabulary()
    return found.sorted_set(list(stream(path, Vocabulary((), ()), found.id_of)))


def stream(
    path: Path, vocabulary: Vocabulary, on_unknown: OnUnknown | None = None, *, objects_only: bool = False
) -> Iterator[SceneGraph]:
    """Yields valid graphs one by one. After a fault it yields no more, looks for further faults, and raises.

    `on_unknown` is called at every use of a name outside the vocabulary; without it such a name is a fault.
    """
    with open_text(path) as file:
        yield from _parse(_lines(path, file), vocabulary, on_unknown, objects_only)


def from_record(
    record: dict[str, Any], vocabulary: Vocabulary, on_unknown: OnUnknown | None = None
) -> SceneGraph:
    """The inverse of `to_record`, with the checks of `stream`. Values may also be NumPy's."""
    text = msgspec.json.encode(record, enc_hook=lambda value: np.asarray(value).tolist()).decode()
    [graph] = _parse([(f"image {record.get('id')!r}", text)], vocabulary, on_unknown)
    return graph


def _parse(
    lines: Iterable[tuple[str, str]],
    vocabulary: Vocabulary,
    on_unknown: OnUnknown | None,
    objects_only: bool = False,
) -> Iterator[SceneGraph]:
    with Faults() as faults:
        validator = Validator(faults, _LAYOUT)
        objects = _NameLookup("object", vocabulary.object_ids, _LAYOUT.label, on_unknown, faults)
        predicates = _NameLookup("predicate", vocabulary.predicate_ids, _LAYOUT.predicate, on_unknown, faults)
        for position, (where, text) in enumerate(lines):
            if position == 0 and (text.startswith("[") or text == "{"):
                raise InputError(
                    f"{where}: a JSON list or an indented document, not one whole object per line. "
                    "Write each image on its own line (`jq -c '.[]'` does so for a list), or check --format."
                )
            line = typed_json.decode(text, _Line, where, faults)
            if line is None or not validator.admits(where, len(line.objects)):
                continue
            if position == 0:
                _warn_of_ignored_fields(typed_json.decode(text, dict, where, faults) or {}, where)
            if objects_only:
                line.relations = []
            relations = np.empty((len(line.relations), 3), np.int64)
            relations[:, 0] = [relation.subject for relation in line.relations]
            relations[:, 1] = [relation.object for relation in line.relations]
            relations[:, 2] = predicates.ids([relation.predicate for relation in line.relations], where)
            graph = validator.graph(
                where,
                str(line.id),
                boxes=[entry.box for entry in line.objects],
                labels=objects.ids([entry.label for entry in line.objects], where),
                relations=relations,
                size=(line.width, line.height),
                split=_split(line, where, faults),
                photo=line.photo,
                object_scores=_scores(line.objects),
                relation_scores=_scores(line.relations),
            )
            if not faults:
                yield graph


def to_record(graph: SceneGraph, vocabulary: Vocabulary) -> dict[str, Any]:
    record: dict[str, Any] = {"id": graph.id}
    if graph.size:
        record["width"], record["height"] = map(int, graph.size)
    if graph.split:
        record["split"] = graph.split
    if graph.photo:
        record["photo"] = graph.photo
    record["objects"] = [
        {"label": vocabulary.objects[label - 1], "box": box}
        for label, box in zip(graph.labels.tolist(), _short_decimals(graph.boxes), strict=True)
    ]
    record["relations"] = [
        {"subject": subject, "predicate": vocabulary.predicates[predicate - 1], "object": object_}
        for subject, object_, predicate in graph.relations.tolist()
    ]
    for field, scores in (("objects", graph.object_scores), ("relations", graph.relation_scores)):
        if scores is not None:
            for entry, score in zip(record[field], _short_decimals(scores), strict=True):
                entry["score"] = score
    return record


def write(graphs: Iterable[SceneGraph], vocabulary: Vocabulary, file: TextIO) -> None:
    for graph in graphs:
        file.write(msgspec.json.encode(to_record(graph, vocabulary)).decode() + "\n")


class _NameLookup:
    def __init__(
        self, kind: str, known: dict[str, int], field: str, on_unknown: OnUnknown | None, faults: Faults
    ) -> None:
        self._kind = kind
        self._known = known
        self._field = field
        self._on_unknown = on_unknown
        self._faults = faults
        self._reported: set[str] = set()

    def ids(self, used: list[str], where: str) -> list[int]:
        known = self._known
        return [known.get(name) or self._other_id(name, where, index) for index, name in enumerate(used)]

    def _other_id(self, spelling: str, where: str, index: int) -> int:
        name = names.clean(spelling)
        if name in self._known:
            return self._known[name]
        if name and self._on_unknown:
            return self._on_unknown(self._kind, name)
        if name not in self._reported:
            self._reported.add(name)
            hint = names.suggestion(name, self._known) or " Rename or remove it."
            problem = (
                f"{name!r} is not among the {len(self._known)} {self._kind} names of the vocabulary.{hint}"
            )
            self._faults.add(
                f"{where}, {self._field.format(index)}", problem if name else "empty. Give a name."
            )
        return BACKGROUND


def _lines(path: Path, file: TextIO) -> Iterator[tuple[str, str]]:
    for number in itertools.count(1):
        text = file.readline(MAX_LINE_LENGTH + 1)
        if not text:
            return
        if len(text) > MAX_LINE_LENGTH:
            raise InputError(
                f"{path}, line {number}: longer than the limit of {MAX_LINE_LENGTH:,} characters. "
                "Write one image per line, with its best relations only."
            )
        if text := text.strip():
            yield f"{path}, line {number}", text


def _warn_of_ignored_fields(record: dict[str, Any], where: str) -> None:
    """Extra fields are allowed, but "relationships" or "confidence" would otherwise vanish without a word."""
    ignored = record.keys() - _Line.__struct_fields__
    for field, kind in (("objects", _Object), ("relations", _Relation)):
        for entry in record.get(field, [])[:1]:
            ignored |= {f"{field}[].{key}" for key in entry.keys() - kind.__struct_fields__}
    if ignored:
        logger.warning("%s: ignoring the unknown fields %s.", where, ", ".join(sorted(ignored)))


def _split(line: _Line, where: str, faults: Faults) -> str | None:
    split = names.SPLIT_NAMES.get((line.split or "").strip().lower())
    if line.split and not split:
        faults.add(f"{where}, split", f"{line.split!r} is no split. Use train, val or test.")
    return split


def _scores(entries: Sequence[_Object] | Sequence[_Relation]) -> list[float] | None:
    if all(entry.score is None for entry in entries):
        return None
    return [1.0 if entry.score is None else entry.score for entry in entries]


def _short_decimals(values: Float32[np.ndarray, "*shape"]) -> list[Any]:
    """0.93 rather than 0.9300000071525574, wherever that reads back as the same float32."""
    exact = np.asarray(values, np.float32)
    short = exact.astype(np.bytes_).astype(np.float64)
    return np.where(short.astype(np.float32) == exact, short, exact).tolist()

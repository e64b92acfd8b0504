"""Graph lines, the product's own format: one JSON object per image and line."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import msgspec
import numpy as np

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import BACKGROUND, GraphSet, OwnFields, SceneGraph, Vocabulary
from dbiased_jax.core.object_names import object_names
from dbiased_jax.files import decimals, typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.text_files import OTHER_FORMATS, lines, open_text
from dbiased_jax.files.typed_json import Box, Id, Index
from dbiased_jax.formats import field_names, names
from dbiased_jax.formats.relabelling import OpenVocabulary
from dbiased_jax.formats.validation import Layout, Validator

OnUnknown = Callable[[str, str], int]
"""Takes "object" or "predicate" and a name outside the vocabulary, and gives the id to use."""

_LAYOUT = Layout(
    box="objects[{}].box",
    label="objects[{}].label",
    ends="relations[{}]",
    predicate="relations[{}].predicate",
    may_repeat_boxes=True,
)


class _Object(msgspec.Struct, gc=False):
    box: Box
    label: str = ""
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
    ignore_exif: bool = False
    cut: bool = False


class _PlainObject(_Object, forbid_unknown_fields=True):
    name: str = ""
    """Predictions have it. Only predicting reads it, among the own fields."""


class _PlainRelation(_Relation, forbid_unknown_fields=True):
    pass


class _PlainLine(_Line, forbid_unknown_fields=True):
    """A line with no other fields than ours, which needs no search for misspelt ones."""

    objects: list[_PlainObject]  # type: ignore[assignment]
    relations: list[_PlainRelation] = []  # type: ignore[assignment]


def read(path: Path, known: Vocabulary | None = None) -> GraphSet:
    """A whole file, with the names that it uses as its vocabulary, spelt as in `known` if they are in it."""
    found = OpenVocabulary(known)
    return found.sorted_set(list(stream(path, Vocabulary((), ()), found.id_of)))


def stream(
    path: Path,
    vocabulary: Vocabulary,
    on_unknown: OnUnknown | None = None,
    *,
    objects_only: bool = False,
    ignore_labels: bool = False,
) -> Iterator[SceneGraph]:
    """Yields valid graphs one by one. After a fault it yields no more, looks for further faults, and raises.

    `on_unknown` is called at every use of a name outside the vocabulary; without it such a name is a fault.
    `objects_only` is for predicting: it drops the relations, and keeps the user's own fields.
    """
    with open_text(path) as file:
        own_of = _own_fields if objects_only else None
        yield from _graphs(_records(path, file), vocabulary, on_unknown, objects_only, ignore_labels, own_of)


def from_record(
    record: dict[str, Any], vocabulary: Vocabulary, on_unknown: OnUnknown | None = None, prefix: str = ""
) -> SceneGraph:
    """The inverse of `to_record`, with the checks of `stream`. Values may also be arrays or tensors.

    The user's own fields may hold anything, and are kept as they are. `prefix` starts each message.
    """
    where = f"{prefix}image {record.get('id')!r}"
    with typed_json.bounded_nesting(where):
        try:
            if isinstance(objects := record.get("objects"), np.ndarray | list | tuple):
                record = record | {"objects": list(objects)}
                objects = [
                    _for_checks(each, _Object) if isinstance(each, Mapping) else each for each in objects
                ]
            checked = _for_checks(record, _Line) | ({} if objects is None else {"objects": objects})
            plain = msgspec.to_builtins(checked, str_keys=True, enc_hook=_array_as_list)
        except (TypeError, ValueError) as error:
            raise InputError(f"{where}: {error}. Give dicts, lists, strings and numbers.") from None
    [graph] = _graphs([(where, plain)], vocabulary, on_unknown, own_of=lambda _: _own_fields(record))
    return graph


def _for_checks(fields: Mapping[str, Any], kind: type[msgspec.Struct]) -> dict[str, Any]:
    """Of the user's own values, only what could be the data of a misspelt field."""

    def plain(value: Any) -> Any:
        try:
            return msgspec.to_builtins(value, str_keys=True, enc_hook=_scalar)
        except (TypeError, ValueError):
            return None

    return {key: value if key in kind.__struct_fields__ else plain(value) for key, value in fields.items()}


def _scalar(value: Any) -> Any:
    return _array_as_list(value) if getattr(value, "ndim", None) == 0 else None


def _array_as_list(value: Any) -> Any:
    # A tensor's own `tolist` also works on a GPU.
    plain = (value if hasattr(value, "tolist") else np.asarray(value)).tolist()
    if plain is value or isinstance(plain, np.generic):
        raise TypeError(f"cannot read a value of type {type(value).__name__}")
    return plain


def _own_fields(record: Any) -> OwnFields:
    if isinstance(record, _PlainLine):
        return OwnFields({}, [{"name": entry.name} if entry.name else {} for entry in record.objects])

    def others(fields: Any, kind: type[msgspec.Struct]) -> dict[str, Any]:
        listed = fields.items() if isinstance(fields, Mapping) else ()
        return {key: value for key, value in listed if key not in kind.__struct_fields__}

    return OwnFields(others(record, _Line), [others(entry, _Object) for entry in record["objects"]])


def _graphs(
    placed_records: Iterable[tuple[str, Any]],
    vocabulary: Vocabulary,
    on_unknown: OnUnknown | None,
    objects_only: bool = False,
    ignore_labels: bool = False,
    own_of: Callable[[Any], OwnFields] | None = None,
) -> Iterator[SceneGraph]:
    with Faults() as faults:
        validator = Validator(faults, _LAYOUT)
        objects = _NameLookup("object", vocabulary.object_ids, _LAYOUT.label, on_unknown, faults)
        predicates = _NameLookup("predicate", vocabulary.predicate_ids, _LAYOUT.predicate, on_unknown, faults)
        for where, record in placed_records:
            listed = record.get("objects") if isinstance(record, dict) else getattr(record, "objects", None)
            if isinstance(listed, list | tuple) and not validator.admits(where, len(listed)):
                continue
            line = record if isinstance(record, _Line) else _typed(record, where, faults, objects_only)
            if line is None:
                continue
            if objects_only:
                line.relations = []
            relations = np.empty((len(line.relations), 3), np.int64)
            relations[:, 0] = [relation.subject for relation in line.relations]
            relations[:, 1] = [relation.object for relation in line.relations]
            relations[:, 2] = predicates.ids([relation.predicate for relation in line.relations], where)
            labels = [entry.label for entry in line.objects]
            graph = validator.graph(
                where,
                str(line.id),
                boxes=[entry.box for entry in line.objects],
                labels=[1] * len(labels) if ignore_labels else objects.ids(labels, where),
                relations=relations,
                size=(line.width, line.height),
                split=_split(line, where, faults),
                photo=line.photo,
                object_scores=_scores(line.objects),
                relation_scores=_scores(line.relations),
                ignore_exif=line.ignore_exif,
                cut=line.cut,
                own=own_of(record) if own_of else None,
            )
            if not faults:
                yield graph


def _typed(record: Any, where: str, faults: Faults, objects_only: bool) -> _Line | None:
    with typed_json.bounded_nesting(where):
        line = typed_json.convert(record, _Line, where, faults)
        if line and (fault := next(_misspelt_fields(record, objects_only), None)):
            faults.add(f"{where}, {fault[0]}", fault[1])
    return line


def _misspelt_fields(record: dict[str, Any], objects_only: bool) -> Iterator[tuple[str, str]]:
    unread = {"relations"} if objects_only else set()
    yield from field_names.misspelt(record, set(_Line.__struct_fields__) - unread)
    for field, kind in (("objects", _Object), ("relations", _Relation)):
        for position, entry in enumerate([] if field in unread else record.get(field, [])):
            place = f"{field}[{position}]"
            for key, problem in field_names.misspelt(entry, kind.__struct_fields__):
                yield f"{place}.{key}", problem
            if entry.get("relations") and not (objects_only or record.get("relations")):
                yield f"{place}.relations", "not read here. Move them to the line's own `relations`."


def to_record(graph: SceneGraph, vocabulary: Vocabulary, *, named: bool = False) -> dict[str, Any]:
    """`named` gives each object the name that it has in a drawing."""
    record: dict[str, Any] = {"id": graph.id}
    if graph.size:
        record["width"], record["height"] = map(int, graph.size)
    for field in ("split", "photo", "ignore_exif", "cut"):
        if value := getattr(graph, field):
            record[field] = value
    own = graph.own or OwnFields({}, ())
    record |= own.line
    boxes, *scores = _short_decimals(graph.boxes, graph.object_scores, graph.relation_scores)
    record["objects"] = [
        {"label": vocabulary.objects[label - 1], "box": box}
        for label, box in zip(graph.labels.tolist(), boxes, strict=True)
    ]
    if named:
        labels = [entry["label"] for entry in record["objects"]]
        for entry, name in zip(record["objects"], object_names(labels, own.objects), strict=True):
            entry["name"] = name
    record["relations"] = [
        {"subject": subject, "predicate": vocabulary.predicates[predicate - 1], "object": object_}
        for subject, object_, predicate in graph.relations.tolist()
    ]
    for field, listed in zip(("objects", "relations"), scores, strict=True):
        if listed is not None:
            for entry, score in zip(record[field], listed, strict=True):
                entry["score"] = score
    for entry, fields in zip(record["objects"], own.objects, strict=bool(own.objects)):
        entry.update(fields)
    return record


def write(graphs: Iterable[SceneGraph], vocabulary: Vocabulary, file: TextIO) -> None:
    write_records((to_record(graph, vocabulary) for graph in graphs), file)


def write_records(records: Iterable[Mapping[str, Any]], file: TextIO) -> None:
    for record in records:
        file.write(msgspec.json.encode(record).decode() + "\n")


@dataclasses.dataclass
class _NameLookup:
    kind: str
    known: dict[str, int]
    place: str
    on_unknown: OnUnknown | None
    faults: Faults
    reported: set[str] = dataclasses.field(default_factory=set)

    @functools.cached_property
    def _find(self) -> Callable[[str], str | None]:
        return functools.lru_cache(maxsize=4096)(names.finder(self.known))

    def ids(self, used: list[str], where: str) -> list[int]:
        known = self.known
        return [known.get(name) or self._other_id(name, where, index) for index, name in enumerate(used)]

    def _other_id(self, spelling: str, where: str, index: int) -> int:
        if self.known and (entry := self._find(spelling)):
            return self.known[entry]
        name = names.clean(spelling)
        if name and self.on_unknown:
            return self.on_unknown(self.kind, name)
        if name not in self.reported:
            self.reported.add(name)
            hint = names.suggestion(name, self.known) or " Rename or remove it."
            problem = (
                f"{name!r} is not among the {len(self.known)} {self.kind} names of the vocabulary.{hint}"
            )
            self.faults.add(
                f"{where}, {self.place.format(index)}", problem if name else "missing or empty. Give a name."
            )
        return BACKGROUND


def _records(path: Path, file: TextIO) -> Iterator[tuple[str, Any]]:
    """Each line's place, and its content: typed already if nothing in it needs a closer look."""
    filled = ((number, text.strip()) for number, text in enumerate(lines(file), 1) if not text.isspace())
    for position, (number, text) in enumerate(filled):
        where = f"{path}, line {number}"
        if position == 0 and (text.startswith("[") or text == "{"):
            raise InputError(
                f"{where}: a JSON list or an indented document, not one whole object per line. "
                f"Write each image on its own line (`jq -c '.[]'` does so for a list). {OTHER_FORMATS}"
            )
        try:
            record = msgspec.json.decode(text, type=_PlainLine, strict=False)
        except msgspec.DecodeError:
            with typed_json.bounded_nesting(where):
                record = typed_json.parse(text, where)
        yield where, record


def _split(line: _Line, where: str, faults: Faults) -> str | None:
    split = names.SPLIT_NAMES.get((line.split or "").strip().lower())
    if line.split and not split:
        faults.add(f"{where}, split", f"{line.split!r} is no split. Use train, val or test.")
    return split


def _scores(entries: Sequence[_Object] | Sequence[_Relation]) -> list[float] | None:
    if all(entry.score is None for entry in entries):
        return None
    return [1.0 if entry.score is None else entry.score for entry in entries]


def _short_decimals(*arrays: np.ndarray | None) -> list[Any]:
    """Each array as a list. They go in one call, which costs more than an image's values do."""
    values = np.concatenate([array.ravel() for array in arrays if array is not None], dtype=np.float32)
    rest = decimals.shortest(values)
    results: list[Any] = []
    for array in arrays:
        results.append(None if array is None else rest[: array.size].reshape(array.shape).tolist())
        rest = rest[0 if array is None else array.size :]
    return results

"""COCO detection files with relations: in `rel_annotations`, or in a `rel.json` beside them."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import BACKGROUND, GraphSet, SceneGraph, Vocabulary
from dbiased_jax.files import text_files, typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.typed_json import Box, Id, Index, Triple
from dbiased_jax.formats import names
from dbiased_jax.formats.readers.base import FORMATS, Format, Source
from dbiased_jax.formats.validation import Layout, Validator

_LAYOUT = Layout(
    box="bbox of its annotation {}",
    label="category_id of its annotation {}",
    ends="its relation {} in rel.json",
    predicate="predicate of its relation {}",
    sized_boxes=True,
)


class _Category(msgspec.Struct):
    id: Index
    name: str
    supercategory: Any = None


class _Image(msgspec.Struct):
    id: Id
    file_name: str | None = None
    width: Index | None = None
    height: Index | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Index
    bbox: Box
    id: Id | None = None


class _Relation(msgspec.Struct, gc=False):
    image_id: Id
    subject_id: Id
    object_id: Id
    predicate_id: Index


class _Content(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]
    rel_categories: list[_Category | str] = []
    rel_annotations: list[_Relation] | None = None


class _RelJson(msgspec.Struct):
    rel_categories: list[str]
    train: dict[str, list[Triple]] | None = None
    val: dict[str, list[Triple]] | None = None
    test: dict[str, list[Triple]] | None = None


@dataclasses.dataclass(frozen=True)
class _File:
    path: Path
    split: str | None
    content: _Content
    classes: dict[int, str]
    predicates: dict[int, str]
    relations_by_position: dict[str, list[Triple]]
    """From `rel.json`: rows whose ends are positions among the image's annotations, in file order."""


@FORMATS.register("coco")
class Coco(Format):
    files = ("rel.json", "_annotations.coco.json", "*train*.json", "*val*.json", "*dev*.json", "*test*.json")
    is_general = True

    def read(self, source: Source) -> GraphSet:
        path = source.path.parent if source.path.name == "rel.json" else source.path
        rel_path = text_files.folder_of(path) / "rel.json"
        rel_json = typed_json.load(rel_path, _RelJson) if rel_path.exists() else None
        sources = [_load(file, rel_json) for file in _annotation_files(path)]
        known = source.vocabulary or Vocabulary((), ())
        # Files are joined by name, since exporters may number the classes of each split anew.
        _spell_alike([file.classes for file in sources], known.objects)
        _spell_alike([file.predicates for file in sources], known.predicates)
        classes = [entry for file in sources for entry in file.classes.items()]
        predicates = [entry for file in sources for entry in file.predicates.items()]
        vocabulary = Vocabulary(_in_id_order(classes), _in_id_order(predicates))
        # They may number the images anew, too.
        image_ids = [id_ for file in sources for id_ in {str(image.id) for image in file.content.images}]
        needs_prefix = len(set(image_ids)) < len(image_ids)
        with Faults() as faults:
            validator = Validator(faults, _LAYOUT)
            graphs = [
                graph
                for file in sources
                for graph in _graphs(file, needs_prefix, vocabulary, validator, faults)
            ]
        files_agree = len(dict(classes)) == len(set(classes))
        return GraphSet(vocabulary, graphs, category_names=dict(classes) if files_agree else {})


def _annotation_files(source: Path) -> list[Path]:
    if found := text_files.find(source, "*/_annotations.coco.json", "_annotations.coco.json"):
        return found
    if found := [path for path in text_files.find(source, "*.json") if names.split_in(path)]:
        return found
    raise InputError(
        f"{source}: holds no train/_annotations.coco.json or train.json. Name the file, or check --format."
    )


def _load(path: Path, rel_json: _RelJson | None) -> _File:
    content = typed_json.load(path, _Content)
    split = names.split_in(path) or names.SPLIT_NAMES.get(path.absolute().parent.name.lower())
    classes = _classes(content, f"{path}, categories")
    if content.rel_annotations is not None:
        predicates = _names_by_id(_numbered(content.rel_categories), f"{path}, rel_categories")
        return _File(path, split, content, classes, predicates, {})
    if rel_json is None or split is None:
        raise InputError(
            f"{path}: has no relations. Add rel_annotations and rel_categories to it, "
            "or put a rel.json beside it and name it train.json, val.json or test.json."
        )
    listed, first_id = names.table_and_first_id(
        rel_json.rel_categories, f"{path.parent}/rel.json, rel_categories"
    )
    if (relations := getattr(rel_json, split)) is None:
        raise InputError(
            f"{path.parent}/rel.json: has no key {split!r} for the relations of {path.name}. "
            "Correct its spelling, or add it with {} if there are none."
        )
    return _File(path, split, content, classes, dict(enumerate(listed, first_id)), relations)


def _classes(content: _Content, where: str) -> dict[int, str]:
    """Roboflow gives id 0 to a parent of all classes. It is no class, but often has the name of one."""
    roots = [category for category in content.categories if category.id == 0]
    others = [category for category in content.categories if category.id != 0]
    if len(roots) == 1:
        root = roots[0]
        is_parent = root.supercategory == "none" and any(other.supercategory == root.name for other in others)
        namesake = next((other for other in others if other.name == root.name), None)
        if (is_parent or namesake) and all(entry.category_id != 0 for entry in content.annotations):
            return _names_by_id(others, where)
        if is_parent and namesake:
            by_id = _names_by_id(others, where)
            return {0: by_id[namesake.id], **by_id}
    return _names_by_id(content.categories, where)


def _spell_alike(tables: list[dict[int, str]], known: Sequence[str]) -> None:
    """Gives a name one spelling in all files, unless a file's list or `known` tells the spellings apart."""
    spellings = collections.defaultdict(set)
    apart = set()
    for listed in (set(known), *(set(table.values()) for table in tables)):
        uses = collections.Counter(map(names.key, listed))
        apart |= {key for key, count in uses.items() if count > 1}
    for table in tables:
        for name in table.values():
            spellings[names.key(name)].add(name)
    for table in tables:
        for id_, name in table.items():
            if names.key(name) not in apart:
                table[id_] = names.plainest(spellings[names.key(name)])


def _numbered(entries: list[_Category | str]) -> list[_Category]:
    """Bare names count from 1, not counting a leading background."""
    first_id = 0 if entries and isinstance(entries[0], str) and names.is_background(entries[0]) else 1
    return [
        _Category(id_, entry) if isinstance(entry, str) else entry
        for id_, entry in enumerate(entries, first_id)
    ]


def _names_by_id(categories: list[_Category], where: str) -> dict[int, str]:
    for id_, count in collections.Counter(category.id for category in categories).items():
        if count > 1:
            raise InputError(f"{where}: the id {id_} is used {count} times. Give each name its own id.")
    real = sorted(
        (category.id, category.name)
        for category in categories
        if category.id != BACKGROUND or not names.is_background(category.name)
    )
    return dict(zip((id_ for id_, _ in real), names.table((name for _, name in real), where), strict=True))


def _in_id_order(entries: Iterable[tuple[int, str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for _, name in sorted(entries)))


def _graphs(
    file: _File, needs_prefix: bool, vocabulary: Vocabulary, validator: Validator, faults: Faults
) -> Iterator[SceneGraph]:
    prefix = f"{file.split or file.path.parent.name}/" if needs_prefix else ""
    annotations = _annotations_by_image(file, faults)
    if file.content.rel_annotations is None:
        relations = _relations_by_position(file, annotations, faults)
    else:
        relations = _relations_by_id(file, annotations, faults)
    label_ids = {id_: vocabulary.object_ids[name] for id_, name in file.classes.items()}
    predicate_ids = {id_: vocabulary.predicate_ids[name] for id_, name in file.predicates.items()}
    for position, image in enumerate(file.content.images):
        image_id = str(image.id)
        yield validator.graph(
            f"{file.path}, images[{position}] (id {image_id})",
            prefix + image_id,
            boxes=[entry.bbox for entry in annotations[image_id]],
            labels=[label_ids.get(entry.category_id, BACKGROUND) for entry in annotations[image_id]],
            relations=[
                (*ends, predicate_ids.get(id_, BACKGROUND)) for *ends, id_ in relations.get(image_id, [])
            ],
            size=(image.width, image.height),
            split=file.split,
            photo=image.file_name,
            # The loaders of the form with rel.json ignore EXIF; that of the other form applies it.
            ignore_exif=file.content.rel_annotations is None,
        )


def _annotations_by_image(file: _File, faults: Faults) -> dict[str, list[_Annotation]]:
    by_image: dict[str, list[_Annotation]] = {str(image.id): [] for image in file.content.images}
    for position, entry in enumerate(file.content.annotations):
        if entry.category_id not in file.classes:
            faults.add(
                f"{file.path}, annotations[{position}].category_id", _absent(entry.category_id, "categories")
            )
        if str(entry.image_id) in by_image:
            by_image[str(entry.image_id)].append(entry)
        else:
            faults.add(f"{file.path}, annotations[{position}].image_id", _absent(entry.image_id, "images"))
    return by_image


def _relations_by_position(
    file: _File, annotations: dict[str, list[_Annotation]], faults: Faults
) -> dict[str, list[Triple]]:
    for image_id, rows in file.relations_by_position.items():
        where = f"{file.path.with_name('rel.json')}, {file.split}[{image_id!r}]"
        if image_id not in annotations:
            faults.add(where, _absent(image_id, f"the images of {file.path.name}"))
        for position, (_, _, predicate) in enumerate(rows):
            if predicate not in file.predicates:
                faults.add(f"{where}[{position}][2]", _absent(predicate, "rel_categories"))
    return file.relations_by_position


def _relations_by_id(
    file: _File, annotations: dict[str, list[_Annotation]], faults: Faults
) -> dict[str, list[Triple]]:
    positions: dict[tuple[str, str], int] = {}
    for image_id, entries in annotations.items():
        for position, entry in enumerate(entries):
            if entry.id is not None and positions.setdefault((image_id, str(entry.id)), position) != position:
                faults.add(
                    f"{file.path}, image {image_id}", f"two annotations have the id {entry.id}. Renumber one."
                )
    by_image = collections.defaultdict(list)
    for position, relation in enumerate(file.content.rel_annotations or []):
        where, image_id = f"{file.path}, rel_annotations[{position}]", str(relation.image_id)
        ends = []
        for field, end_id in (("subject_id", relation.subject_id), ("object_id", relation.object_id)):
            if (image_id, str(end_id)) in positions:
                ends.append(positions[image_id, str(end_id)])
            else:
                faults.add(f"{where}.{field}", _absent(end_id, f"the annotations of image {image_id}"))
        if relation.predicate_id not in file.predicates:
            faults.add(f"{where}.predicate_id", _absent(relation.predicate_id, "rel_categories"))
        if len(ends) == 2:
            by_image[image_id].append((ends[0], ends[1], relation.predicate_id))
    return by_image


def _absent(id_: Id, table: str) -> str:
    return f"{id_} is not an id in {table}. Correct it, or remove the record."

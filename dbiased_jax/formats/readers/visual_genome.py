"""Visual Genome as published: free-text names, in lists with one record for each image."""

import codecs
import functools
import json
import string
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import BACKGROUND, GraphSet, SceneGraph, Vocabulary
from dbiased_jax.files import text_files, typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.typed_json import Box, Id, Index
from dbiased_jax.formats import names
from dbiased_jax.formats.omissions import Omissions
from dbiased_jax.formats.readers.base import FORMATS, Format, Source
from dbiased_jax.formats.relabelling import OpenVocabulary
from dbiased_jax.formats.validation import Layout, Validator

_LAYOUT = Layout(box="x, y, w, h of its object {}", size="its size in image_data.json", sized_boxes=True)
_ALIAS_FILES = {
    "object": ("object_alias.txt",),
    "predicate": ("relationship_alias.txt", "predicate_alias.txt"),
}
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_MOST_BYTES_SEARCHED = 50_000_000
"""Placing a fault in the JSON takes ten times the file's size in memory."""


class _Object(msgspec.Struct, gc=False):
    x: float
    y: float
    w: float
    h: float
    object_id: Id | None = None
    id: Id | None = None
    name: str | None = None
    names: list[str] | None = None
    merged_object_ids: list[Id] | None = None

    def label(self) -> str:
        return self.name or (self.names[0] if self.names else "")

    def key(self) -> str:
        id_ = self.id if self.object_id is None else self.object_id
        return str((self.label(), self.x, self.y, self.w, self.h) if id_ is None else id_)


class _Relation(msgspec.Struct, gc=False):
    predicate: str
    subject: _Object | None = None
    object: _Object | None = None
    subject_id: Id | None = None
    object_id: Id | None = None


class _Identified(msgspec.Struct, kw_only=True):
    image_id: Id | None = None
    id: Id | None = None


class _Size(_Identified):
    width: Index
    height: Index


class _Objects(_Identified):
    objects: list[_Object]


class _Scene(_Identified):
    relationships: list[_Relation]
    objects: list[_Object] | None = None


Record = TypeVar("Record", bound=_Identified)


class _RecordFile(Generic[Record]):
    """Records by image id. Each stays text until it is asked for, as all would take many gigabytes."""

    def __init__(self, path: Path, kind: type[Record], faults: Faults) -> None:
        self._path, self._kind, self._faults = path, kind, faults
        self.texts: dict[str, bytes | msgspec.Raw] = {}
        for position, text in enumerate(_record_texts(path)):
            where = f"{path}, record {position}"
            if record := self._decode(text, _Identified, where):
                if (image_id := record.id if record.image_id is None else record.image_id) is None:
                    faults.add(where, f"has no image_id. {text_files.OTHER_FORMATS}")
                elif self.texts.setdefault(str(image_id), text) is not text:
                    faults.add(where, f"the image {image_id} is listed again. List each image once.")

    def where(self, image_id: str) -> str:
        return f"{self._path}, image {image_id}"

    def get(self, image_id: str) -> Record | None:
        text = self.texts.get(image_id)
        return None if text is None else self._decode(text, self._kind, self.where(image_id))

    def _decode(self, text: bytes | msgspec.Raw, kind: type[Any], where: str) -> Any:
        try:
            return msgspec.json.decode(text, type=kind, strict=False)
        except UnicodeDecodeError:
            raise InputError(f"{where}: not UTF-8 text. Save the file as UTF-8.") from None
        except (msgspec.DecodeError, RecursionError):
            with typed_json.bounded_nesting(where):
                value = typed_json.parse(bytes(text).decode(errors="replace"), where)
                return typed_json.convert(value, kind, where, self._faults)


def _record_texts(path: Path) -> list[msgspec.Raw] | list[bytes]:
    with text_files.open_text(path) as file, typed_json.bounded_nesting(path):
        content = file.buffer.read()
        start = len(codecs.BOM_UTF8) * content.startswith(codecs.BOM_UTF8)
        try:
            return msgspec.json.decode(memoryview(content)[start:], type=list[msgspec.Raw])
        except msgspec.DecodeError as error:
            if len(content) > _MOST_BYTES_SEARCHED:
                raise InputError(
                    f"{path}: not a whole JSON list ({error}). Unpack it if it is an archive, "
                    "or download it again."
                ) from None
        return [json.dumps(record).encode() for record in typed_json.load(path, list[Any])]


@FORMATS.register("visual-genome")
class VisualGenome(Format):
    files = ("relationships*.json", "scene_graphs*.json", "objects.json", "image_data.json", "*_alias.txt")

    aliases: bool = True
    """Whether to apply the alias files that lie beside the annotations."""

    def read(self, source: Source) -> GraphSet:
        path, *others = text_files.require(source.path, "relationships.json", *self.files[:2])
        if others:
            raise InputError(f"{source.path}: holds both {path.name} and {others[0].name}. Name one of them.")
        found, known = OpenVocabulary(source.vocabulary), source.vocabulary or Vocabulary((), ())
        label_of, predicate_of = (
            _name_reader(kind, found, listed, _aliases(path.parent, kind) if self.aliases else {})
            for kind, listed in (("object", known.objects), ("predicate", known.predicates))
        )
        graphs = []
        with Omissions() as omissions, Faults() as faults:
            builder = _Builder(label_of, predicate_of, faults, omissions)
            scenes = _RecordFile(path, _Scene, faults)
            sizes = _companion(path.with_name("image_data.json"), _Size, faults)
            # Only relationships.json needs it, for the objects that are in no relation.
            all_objects = functools.cache(
                lambda: _companion(path.with_name("objects.json"), _Objects, faults)
            )
            for image_id in scenes.texts:
                if (scene := scenes.get(image_id)) is None:
                    continue
                if scene.objects is None and (file := all_objects()) and (listed := file.get(image_id)):
                    scene.objects = listed.objects
                size = sizes.get(image_id) if sizes else None
                graphs.append(builder.graph(scenes.where(image_id), image_id, scene, size))
        return found.sorted_set(graphs)


def _companion(path: Path, kind: type[Record], faults: Faults) -> _RecordFile[Record] | None:
    return _RecordFile(path, kind, faults) if path.exists() else None


def _plain(name: str) -> str:
    """As the makers of VG150 spell it."""
    return names.clean(name.lower().translate(_NO_PUNCTUATION))


def _aliases(folder: Path, kind: str) -> dict[str, str]:
    """The terms of a line mean the first, or what that already means. Later lines win."""
    meanings: dict[str, str] = {}
    for path in text_files.find(folder, *_ALIAS_FILES[kind]):
        with text_files.open_text(path) as file:
            for line in text_files.lines(file):
                if terms := list(filter(None, map(_plain, line.split(",")))):
                    meanings |= dict.fromkeys(terms, meanings.get(terms[0], terms[0]))
    return meanings


def _name_reader(
    kind: str, found: OpenVocabulary, known: tuple[str, ...], aliases: dict[str, str]
) -> Callable[[str], int]:
    """Gives a text's id, or background if it is empty. A name that the user lists is no alias of another."""
    listed = {_plain(name): name for name in known}

    @functools.cache
    def id_of(text: str) -> int:
        name = _plain(text)
        name = name if name in listed else aliases.get(name, name)
        return found.id_of(kind, listed.get(name, name)) if name else BACKGROUND

    return id_of


class _Builder:
    def __init__(
        self,
        label_of: Callable[[str], int],
        predicate_of: Callable[[str], int],
        faults: Faults,
        omissions: Omissions,
    ) -> None:
        self._label_of, self._predicate_of = label_of, predicate_of
        self._faults, self._omissions, self._validator = faults, omissions, Validator(faults, _LAYOUT)

    def graph(self, where: str, image_id: str, scene: _Scene, size: _Size | None) -> SceneGraph:
        mentions = list(_mentions(scene))
        survivors = _survivors(mentions)
        objects: dict[str, _Object] = {}
        for key, entry in mentions:
            if key not in survivors:
                objects.setdefault(key, entry)
        positions: dict[str, int] = {}
        boxes: list[Box] = []
        labels: list[int] = []
        for key, entry in objects.items():
            if label := self._label_of(entry.label()):
                positions[key] = len(labels)
                boxes.append((entry.x, entry.y, entry.w, entry.h))
                labels.append(label)
            else:
                self._omissions.add(where, "objects without a name")
        positions |= {key: positions[kept] for key, kept in survivors.items() if kept in positions}
        return self._validator.graph(
            where,
            image_id,
            boxes=boxes,
            labels=labels,
            relations=list(self._relations(where, scene, positions)),
            size=(size.width, size.height) if size else None,
            photo=f"{image_id}.jpg",
            ignore_exif=True,
        )

    def _relations(self, where: str, scene: _Scene, positions: dict[str, int]) -> Iterator[tuple[int, ...]]:
        for row, relation in enumerate(scene.relationships):
            subject = relation.subject.key() if relation.subject else relation.subject_id
            object_ = relation.object.key() if relation.object else relation.object_id
            if subject is None or object_ is None:
                problem = "needs a subject and an object, or a subject_id and an object_id. Add them."
                self._faults.add(f"{where}, relationships[{row}]", problem)
            elif str(subject) not in positions or str(object_) not in positions:
                self._omissions.add(where, "relations with a missing or nameless end")
            elif predicate := self._predicate_of(relation.predicate):
                yield positions[str(subject)], positions[str(object_)], predicate
            else:
                self._omissions.add(where, "relations without a predicate")


def _mentions(scene: _Scene) -> Iterator[tuple[str, _Object]]:
    ends = (end for relation in scene.relationships for end in (relation.subject, relation.object) if end)
    return ((entry.key(), entry) for entry in (*(scene.objects or ()), *ends))


def _survivors(mentions: list[tuple[str, _Object]]) -> dict[str, str]:
    """For each object that was absorbed as a duplicate, the one that stands for it."""
    absorbers: dict[str, str] = {}

    def survivor(key: str) -> str:
        while key in absorbers:
            absorbers[key] = absorbers.get(absorbers[key], absorbers[key])  # Keeps chains short.
            key = absorbers[key]
        return key

    for key, entry in mentions:
        for absorbed in map(str, entry.merged_object_ids or ()):
            if absorbed not in absorbers and absorbed != (kept := survivor(key)):
                absorbers[absorbed] = kept
    return {key: survivor(key) for key in absorbers}

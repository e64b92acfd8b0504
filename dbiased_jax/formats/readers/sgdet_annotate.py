"""The output of SGDET-Annotate: a JSON file for each photo, beside the maps from names to ids."""

import collections
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec
import numpy as np

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import BACKGROUND, GraphSet, SceneGraph, Vocabulary
from dbiased_jax.files import text_files, typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.typed_json import Box, Index, Name
from dbiased_jax.formats import names
from dbiased_jax.formats.omissions import Omissions
from dbiased_jax.formats.readers.base import FORMATS, Format, Source
from dbiased_jax.formats.relabelling import OpenVocabulary
from dbiased_jax.formats.validation import Layout, Validator

_LONG_SIDE = 1024
_MAPS = {"object": "labels.json", "predicate": "relationships.json"}
_NO_RECORDS = (*_MAPS.values(), "attributes.json")
_LAYOUT = Layout(box="boxes_1024[{}]", label="labels[{}]", ends="relationships[{}]")


class _Record(msgspec.Struct):
    image_name: Name = msgspec.field(name="image-name")
    width: Index
    height: Index
    boxes_1024: list[Box]
    labels: list[Index]
    relationships: list[tuple[Index, Index]]
    predicates: list[Index]


class _Image(NamedTuple):
    path: Path
    name: str
    record: _Record


@FORMATS.register("sgdet-annotate")
class SgdetAnnotate(Format):
    files = ("*.json", "*.h5")
    is_general = True

    def read(self, source: Source) -> GraphSet:
        with Omissions() as omissions, Faults() as faults:
            paths = _record_files(source.path, omissions) if source.path.is_dir() else [source.path]
            maps = {
                folder: {kind: _names_by_id(folder / name) for kind, name in _MAPS.items()}
                for folder in dict.fromkeys(path.parent for path in paths)
            }
            # Folders are joined by name, since each annotator may have numbered the names anew.
            first = Vocabulary(*(tuple(table.values()) for table in maps[paths[0].parent].values()))
            found = OpenVocabulary(source.vocabulary or first)
            new_ids = {
                (folder, kind): {id_: found.id_of(kind, name) for id_, name in table.items()}
                for folder, tables in maps.items()
                for kind, table in tables.items()
            }
            images = [image for path in paths if (image := _load(path, faults))]
            uses = collections.Counter(image.name for image in images)
            validator, graphs = Validator(faults, _LAYOUT), []
            for path, name, record in images:
                labels, predicates = (
                    _looked_up(path, kind, ids, new_ids[path.parent, kind], faults)
                    for kind, ids in (("object", record.labels), ("predicate", record.predicates))
                )
                image_id = name if uses[name] == 1 else _with_group(name, path, source.path)
                graphs.append(_graph(validator, str(path), image_id, record, labels, predicates))
        return found.sorted_set(graphs)


def _record_files(source: Path, omissions: Omissions) -> list[Path]:
    """Those of every folder, at any depth, that has the tool's maps."""
    below = text_files.walk(source, skip_hidden_folders=True)
    files = [source / path for path in below if not path.name.startswith(".")]
    folders = {path.parent for path in files if path.name in _MAPS.values()}
    stems = {path.with_suffix("") for path in files if path.suffix.lower() == ".json"}
    records = []
    for path in files:
        if path.suffix.lower() == ".json" and path.name not in _NO_RECORDS:
            if path.parent in folders:
                records.append(path)
            else:
                omissions.add(str(path), "JSON files with no labels.json beside them")
        elif path.suffix.lower() == ".h5" and path.with_suffix("") not in stems:
            omissions.add(str(path), "HDF5 files without their JSON twin")
    if not records:
        raise InputError(
            f"{source}: no folder in it holds labels.json, relationships.json and the photos' JSON files. "
            "Name the tool's output folder, or check --format."
        )
    return records


def _names_by_id(path: Path) -> dict[int, str]:
    ids = typed_json.load(path, dict[str, Index])
    ordered = sorted(ids, key=ids.__getitem__)
    by_id = dict(zip(sorted(ids.values()), names.table(ordered, str(path)), strict=True))
    for id_, count in collections.Counter(ids.values()).items():
        if count > 1:
            raise InputError(f"{path}: {count} names have the id {id_}. Give each name its own.")
    return {id_: name for id_, name in by_id.items() if id_ != BACKGROUND or not names.is_background(name)}


def _load(path: Path, faults: Faults) -> _Image | None:
    try:
        record = typed_json.load(path, _Record)
    except InputError as error:
        faults.add(f"image {path.stem!r}", str(error))
        return None
    if (pairs := len(record.relationships)) != len(record.predicates):
        faults.add(
            f"{path}, predicates", f"{len(record.predicates)} for {pairs} relationships. Give one for each."
        )
        return None
    return _Image(path, PurePosixPath(record.image_name.strip().replace("\\", "/")).name, record)


def _looked_up(path: Path, kind: str, ids: list[int], new_ids: dict[int, int], faults: Faults) -> list[int]:
    for position, id_ in enumerate(ids):
        if id_ not in new_ids:
            faults.add(
                f"{path}, {'labels' if kind == 'object' else 'predicates'}[{position}]",
                f"{id_} is not an id in {_MAPS[kind]}. Check that the map belongs to these annotations.",
            )
    return [new_ids.get(id_, BACKGROUND) for id_ in ids]


def _with_group(name: str, path: Path, source: Path) -> str:
    """Tells apart photos of one name in several folders, as in "group_2/1.jpg"."""
    return "/".join([*(part for part in path.parent.relative_to(source).parts if part != "output"), name])


def _graph(
    validator: Validator, where: str, image_id: str, record: _Record, labels: list[int], predicates: list[int]
) -> SceneGraph:
    with np.errstate(all="ignore"):  # The validation refuses what is not finite.
        scaled = np.reshape(record.boxes_1024, (-1, 4)) * max(record.width, record.height) / _LONG_SIDE
        centres, sides = scaled[:, :2], scaled[:, 2:]
        corners = np.hstack([centres - sides / 2, centres + sides / 2])
    return validator.graph(
        where,
        image_id,
        boxes=corners,
        labels=labels,
        relations=[(*pair, id_) for pair, id_ in zip(record.relationships, predicates, strict=True)],
        size=(record.width, record.height),
    )

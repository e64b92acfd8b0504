"""Open Images: PySGG's JSON files, or else Google's CSV tables."""

import dataclasses
from pathlib import Path

import msgspec

from dbiased_jax.core.graphs import GraphSet, Vocabulary
from dbiased_jax.files import text_files, typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.typed_json import Box, Id, Index, Triple
from dbiased_jax.formats import names, open_images_csv
from dbiased_jax.formats.photo_folder import PhotoFolder
from dbiased_jax.formats.validation import Layout, Validator

_LAYOUT = Layout(
    box="bbox[{}]",
    label="det_labels[{}]",
    ends="rel[{}]",
    predicate="rel[{}][2]",
    size="img_size",
    first_label=0,
    first_predicate=0,
)


class _Categories(msgspec.Struct):
    obj: list[str]
    rel: list[str]


class _Image(msgspec.Struct):
    img_fn: Id
    img_size: tuple[Index, Index]
    bbox: list[Box]
    det_labels: list[Index]
    rel: list[Triple]


def read(source: Path, photos: PhotoFolder | None, known: Vocabulary | None) -> GraphSet:
    # The challenge's table of names is called "challenge-2019-classes-vrd.csv".
    paths = text_files.require(
        source, "annotations/vrd-*-anno.json", "vrd-*-anno.json", "*vrd.csv", unless="class"
    )
    graph_set = (
        _read_json(paths)
        if paths[0].suffix.lower() == ".json"
        else open_images_csv.read(paths, photos, known)
    )
    return dataclasses.replace(graph_set, protocol="open-images")


def _read_json(paths: list[Path]) -> GraphSet:
    names_file = paths[0].with_name("categories_dict.json")
    categories = typed_json.load(names_file, _Categories)
    vocabulary = Vocabulary(
        names.table(categories.obj, f"{names_file}, obj"), names.table(categories.rel, f"{names_file}, rel")
    )
    with Faults() as faults:
        validator = Validator(faults, _LAYOUT, vocabulary)
        graphs = [
            validator.graph(
                f"{path}, record {position} (image {image.img_fn!r})",
                str(image.img_fn),
                boxes=image.bbox,
                labels=image.det_labels,
                relations=image.rel,
                size=image.img_size,
                split=names.split_in(path),
                photo=f"{image.img_fn}.jpg",
                ignore_exif=True,
            )
            for path in paths
            for position, image in enumerate(typed_json.load(path, list[_Image]))
        ]
    return GraphSet(vocabulary, graphs)

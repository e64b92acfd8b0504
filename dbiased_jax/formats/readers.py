"""Reads a source of any format."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from dbiased_jax.errors import InputError
from dbiased_jax.formats import (
    coco,
    custom_prediction,
    gqa,
    graph_lines,
    open_images,
    psg,
    relabelling,
    vg150,
    vocabulary_file,
    vrd,
)
from dbiased_jax.formats.options import ReadOptions
from dbiased_jax.formats.photo_folder import PhotoFolder
from dbiased_jax.formats.validation import refuse_fractions
from dbiased_jax.graphs import GraphSet

# Only formats that do not store original pixels need the photos to read their boxes.
READERS: dict[str, Callable[[Path, PhotoFolder | None], GraphSet]] = {
    "graphs": lambda source, _: graph_lines.read(source),
    "vrd": lambda source, _: vrd.read(source),
    "vg150": vg150.read,
    "open-images": open_images.read,
    "coco": lambda source, _: coco.read(source),
    "psg": lambda source, _: psg.read(source),
    "gqa": lambda source, _: gqa.read(source),
    "custom-prediction": custom_prediction.read,
}
FORMATS = tuple(READERS)


def read(source: Path, format: str = "graphs", options: ReadOptions = ReadOptions()) -> GraphSet:  # noqa: B008
    """The validated content of a file or folder. Sizes and splits stay None where it states none."""
    if format not in READERS:
        raise InputError(f"unknown format {format!r}. Choose from {', '.join(FORMATS)}.")
    if not source.exists():
        raise InputError(f"{source}: no such file or folder.")
    vocabulary = vocabulary_file.read(options.vocabulary) if options.vocabulary else None
    photos = PhotoFolder(options.photos) if options.photos else None

    graph_set = READERS[format](source, photos)
    if not graph_set.graphs:
        raise InputError(f"{source}: holds no images.")
    refuse_fractions(graph_set.graphs, source)
    graph_set = relabelling.narrow(graph_set, options)
    if vocabulary:
        graph_set = relabelling.adopt(graph_set, vocabulary, str(options.vocabulary))
    if photos:
        graph_set = photos.attach(graph_set)
    return dataclasses.replace(graph_set, protocol=options.protocol or graph_set.protocol)

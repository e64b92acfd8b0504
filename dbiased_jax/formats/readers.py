"""Reads a source of any format."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import GraphSet, Vocabulary
from dbiased_jax.formats import (
    coco,
    custom_prediction,
    gqa,
    graph_lines,
    open_images,
    psg,
    relabelling,
    repeats,
    vg150,
    vocabulary_file,
    vrd,
)
from dbiased_jax.formats.options import ReadOptions
from dbiased_jax.formats.photo_folder import PhotoFolder
from dbiased_jax.formats.validation import refuse_fractions

# Only formats that do not store original pixels need the photos to read their boxes,
# and only those without a list of names need the user's vocabulary.
READERS: dict[str, Callable[[Path, PhotoFolder | None, Vocabulary | None], GraphSet]] = {
    "graphs": lambda source, _, known: graph_lines.read(source, known),
    "vrd": lambda source, *_: vrd.read(source),
    "vg150": lambda source, photos, _: vg150.read(source, photos),
    "open-images": open_images.read,
    "coco": lambda source, _, known: coco.read(source, known),
    "psg": lambda source, *_: psg.read(source),
    "gqa": lambda source, _, known: gqa.read(source, known),
    "custom-prediction": lambda source, photos, _: custom_prediction.read(source, photos),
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

    graph_set = READERS[format](source, photos, vocabulary)
    if not graph_set.graphs:
        raise InputError(f"{source}: holds no images.")
    refuse_fractions(graph_set.graphs, source)
    if options.merge_fresh_boxes and format in ("graphs", "coco"):
        graph_set = repeats.merge_fresh_boxes(graph_set)
    graph_set = relabelling.narrow(graph_set, options)
    if vocabulary:
        graph_set = relabelling.adopt(graph_set, vocabulary, str(options.vocabulary))
    if photos:
        graph_set = photos.attach(graph_set)
    return dataclasses.replace(graph_set, protocol=options.protocol or graph_set.protocol)

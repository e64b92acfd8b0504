"""Reads a source of any format. Each module beside `base` holds one format."""

import dataclasses
from pathlib import Path

import msgspec

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import GraphSet
from dbiased_jax.formats import relabelling, repeats, vocabulary_file
from dbiased_jax.formats.options import ReadOptions
from dbiased_jax.formats.photo_folder import PhotoFolder
from dbiased_jax.formats.readers.base import FORMATS, Source
from dbiased_jax.formats.validation import refuse_fractions, refuse_other_scale

DEFAULT = "graphs"


def read(source: Path, format: str = DEFAULT, options: ReadOptions = ReadOptions()) -> GraphSet:  # noqa: B008
    """The validated content of a file or folder. Sizes and splits stay None where it states none."""
    try:
        reader = msgspec.convert(options.settings, FORMATS[format], strict=False)
    except msgspec.ValidationError as error:
        settings = ", ".join(FORMATS[format].__struct_fields__) or "none"
        raise InputError(f"--format-setting: {error}. The settings of {format} are: {settings}.") from None
    if not source.exists():
        raise InputError(f"{source}: no such file or folder.")
    if options.drop_unknown and not options.vocabulary:
        raise InputError("--drop-unknown needs --vocabulary, with the names to keep.")
    vocabulary = vocabulary_file.read(options.vocabulary) if options.vocabulary else None
    photos = PhotoFolder(options.photos) if options.photos else None

    graph_set = reader.read(Source(source, photos, vocabulary))
    if not graph_set.graphs:
        raise InputError(f"{source}: holds no images.")
    refuse_fractions(graph_set.graphs, source)
    if options.merge_fresh_boxes and reader.is_general:
        graph_set = dataclasses.replace(graph_set, graphs=repeats.merge_fresh_boxes(graph_set.graphs))
    graph_set = relabelling.narrow(graph_set, options)
    if vocabulary:
        graph_set = relabelling.adopt(graph_set, vocabulary, str(options.vocabulary), options.drop_unknown)
    if photos and options.attach_photos:
        graph_set = photos.attach(graph_set)
    refuse_other_scale(graph_set.graphs, source)
    return dataclasses.replace(graph_set, protocol=options.protocol or reader.protocol)

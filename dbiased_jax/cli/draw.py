"""`draw`: a picture of each graph on its photo, to check labels or predictions by eye."""

import argparse
import logging
from pathlib import Path

from dbiased_jax.cli import path_checks, source_options
from dbiased_jax.core.errors import InputError
from dbiased_jax.files.input_guard import refuse_inputs
from dbiased_jax.formats.photo_folder import PhotoFolder
from dbiased_jax.runtime.progress import progress_bar

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source_options.add_reading_arguments(parser, "GRAPHS", "graph lines, or annotations of any --format")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="gets a PNG for each image")
    parser.add_argument("--limit", type=int, metavar="N", help="draw only the first N images")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier drawings")


def run(arguments: argparse.Namespace) -> int:
    from dbiased_jax.drawing import picture
    from dbiased_jax.drawing.file_names import drawing_paths

    if arguments.limit is not None and arguments.limit < 1:
        raise InputError(f"--limit takes a count of at least 1, not {arguments.limit}.")
    if arguments.out.exists() and not arguments.out.is_dir():
        raise InputError(f"--out {arguments.out} is a file. Name a folder for the pictures.")
    # One bad photo must not keep the others from being drawn.
    graph_set = source_options.read(arguments, attach_photos=False)
    photos = PhotoFolder(arguments.photos) if arguments.photos else None
    graphs = graph_set.graphs[: arguments.limit]
    paths = drawing_paths([graph.id for graph in graphs], arguments.out, arguments.overwrite)
    refuse_inputs(paths.values(), path_checks.inputs_of(arguments))
    if photos and arguments.out.resolve().is_relative_to(photos.root.resolve()):
        logger.warning("--out lies in --photos, where later commands will take the drawings for photos.")
    failures = 0
    for graph in progress_bar("Drawing", len(graphs), "image", graphs, leave=False):
        try:
            pixels = photos.load(graph) if photos else None
            arguments.out.mkdir(parents=True, exist_ok=True)
            picture.draw(graph, graph_set.vocabulary, pixels, paths[graph.id])
        except InputError as error:
            logger.error("Skipped image %r: %s", graph.id, error)
            failures += 1
    logger.info("%d of %d images are drawn in %s.", len(graphs) - failures, len(graphs), arguments.out)
    return 1 if failures else 0

"""`convert`: annotations of any format into graph lines, or into another output form."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

from dbiased_jax.cli import output_options, source_options
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import SPLITS, SceneGraph
from dbiased_jax.files.output import open_output
from dbiased_jax.formats import completion, graph_lines, vocabulary_file
from dbiased_jax.formats.summary import summarise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source_options.add_arguments(parser)
    output_options.add_arguments(parser)
    parser.add_argument(
        "--split",
        choices=SPLITS,
        help="write only this split, with the sizes and clipped boxes that prepare gives it",
    )
    parser.add_argument(
        "--save-vocabulary", type=Path, metavar="FILE", help="also write all names in id order, used or not"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace existing files")


def run(arguments: argparse.Namespace) -> None:
    if (
        arguments.out
        and arguments.save_vocabulary
        and arguments.out.resolve() == arguments.save_vocabulary.resolve()
    ):
        raise InputError("--out and --save-vocabulary name the same file.")
    with contextlib.ExitStack() as outputs:
        if arguments.save_vocabulary:
            names_file = outputs.enter_context(open_output(arguments.save_vocabulary, arguments.overwrite))
        # Innermost, as a full disk is blamed on the file that was opened last.
        write = outputs.enter_context(output_options.open_writer(arguments))
        graph_set = source_options.read(arguments)
        if arguments.split:
            graph_set = completion.complete(graph_set)
        graphs = [graph for graph in graph_set.graphs if arguments.split in (None, graph.split)]
        lines = (graph_lines.to_record(graph, graph_set.vocabulary) for graph in graphs)
        write(lines, graph_set.vocabulary, _photo_paths(graphs, arguments.photos))
        if arguments.save_vocabulary:
            vocabulary_file.write(graph_set.vocabulary, names_file)
            names_file.flush()  # A full disk must show before the lines replace older ones.
    with open_output(None, overwrite=False) as stdout:
        print(summarise(graph_set), file=stdout if arguments.out else sys.stderr)


def _photo_paths(graphs: list[SceneGraph], folder: Path | None) -> dict[str, Path]:
    paths = {graph.id: folder / (graph.photo or graph.id) for graph in graphs} if folder else {}
    return {id_: path for id_, path in paths.items() if os.path.isfile(path)}  # noqa: PTH113

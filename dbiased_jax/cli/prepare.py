"""`prepare`: annotations, and features where there are any, into a prepared set."""

import argparse
import logging
from pathlib import Path

from dbiased_jax.cli import source_options

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source_options.add_arguments(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: data/<format or source name>")
    parser.add_argument("--overwrite", action="store_true", help="replace a prepared set at --out")
    parser.add_argument("--features", type=Path, metavar="DIR", help="your own arrays: one .npz per image")


def run(arguments: argparse.Namespace) -> None:
    from dbiased_jax.datasets import writer
    from dbiased_jax.datasets.feature_files import FeatureFiles
    from dbiased_jax.formats.completion import complete
    from dbiased_jax.formats.summary import summarise

    is_generic = arguments.format in ("graphs", "coco")
    out = arguments.out or Path("data", arguments.source.resolve().stem if is_generic else arguments.format)
    writer.check_destination(out, arguments.overwrite)
    graph_set = complete(source_options.read(arguments))
    source = FeatureFiles(arguments.features, graph_set.graphs) if arguments.features else None
    print(summarise(graph_set), flush=True)
    writer.write(graph_set, out, source, arguments.overwrite)
    logger.info("The prepared set is in %s.", out)
